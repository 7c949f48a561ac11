import { setTimeout as sleep } from 'node:timers/promises';
import { LockError, StoreUnavailableError } from '../../errors.js';
import { pagesOf } from '../../util/collections.js';
import { type Deferred, defer, ignore } from '../../util/promises.js';
import type { Ensemble } from '../ensemble/dialer.js';
import { ClosedError, Dialer } from '../ensemble/dialer.js';
import type { Address } from '../url.js';
import { ServerConnection, type SessionInfo } from './connection.js';
import { Code, closeSession, ErrorReply, getData, multiRead, type Request, removeWatch } from './requests.js';

export const READ_BATCH_SIZE = 256;
const RETRY_MS = 40;
const ACCESS_DENIED: readonly number[] = [Code.noAuth, Code.invalidAcl, Code.authFailed, Code.closedForSasl];

/** A ZooKeeper session, which moves to another server when its connection fails. The first call opens it. */
export class ZookeeperSession {
  /** When it began to join its present server, on the monotonic clock. */
  connectedAt = 0;
  readonly #ensemble: Ensemble;
  readonly #dialer: Dialer;
  readonly #onEnd: (reason: string) => void;
  readonly #watches = new Map<string, Deferred<void>>();
  #info: SessionInfo;
  /** The latest connection, which takes requests only while `#isJoined`. */
  #connection: ServerConnection | undefined;
  #isConnected = false;
  #connecting: Promise<ServerConnection> | undefined;
  #ended: ClosedError | undefined;

  constructor(ensemble: Ensemble, timeoutMs: number, onEnd: (reason: string) => void) {
    this.#ensemble = ensemble;
    this.#dialer = new Dialer(ensemble.addresses);
    this.#info = { id: 0n, password: Buffer.alloc(16), timeoutMs };
    this.#onEnd = onEnd;
  }

  /** As the server granted it, once a call has been answered. */
  get timeoutMs(): number {
    return this.#info.timeoutMs;
  }

  get hasEnded(): boolean {
    return this.#ended !== undefined;
  }

  /** Calls take effect in the order in which they are made. None is ever sent twice. */
  call<T>(request: Request<T>): Promise<T>;
  /** Gives undefined if the server answers with one of the `expected` codes. */
  call<T>(request: Request<T>, ...expected: number[]): Promise<T | undefined>;
  async call<T>(request: Request<T>, ...expected: number[]): Promise<T | undefined> {
    const connection =
      this.#isConnected && !this.#connecting ? (this.#connection as ServerConnection) : await this.#connect();
    const reply = await connection.call(request);
    if (!(reply instanceof ErrorReply)) return reply;
    if (expected.includes(reply.code)) return undefined;
    throw this.#errorFor(reply.code, connection);
  }

  /** Many reads, in few requests. One is sent at a time, so that no renewal has to wait behind the rest. */
  async readAll<T>(requests: readonly Request<T>[]): Promise<(T | undefined)[]> {
    const results: (T | undefined)[] = [];
    for (const page of pagesOf(requests, READ_BATCH_SIZE)) results.push(...(await this.call(multiRead(page))));
    return results;
  }

  /** Repeats harmless calls until they are answered or the session ends. */
  async retry<T>(calls: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await calls();
      } catch (error) {
        if (this.#ended || error instanceof LockError) throw error;
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
  }

  /** Resolves when the node is gone. Rejects when the server's watch has been used up or lost, and needs setting again. */
  watch(path: string): Promise<void> {
    const watch = defer<void>();
    this.#watches.set(path, watch);
    this.call(getData(path, true), Code.noNode).then((node) => node ?? watch.resolve(), watch.reject);
    return watch.promise.finally(() => this.#watches.get(path) === watch && this.#watches.delete(path));
  }

  unwatch(path: string): void {
    if (this.#watches.delete(path)) this.call(removeWatch(path), Code.noWatcher).catch(ignore);
  }

  /** Ends the session on the server, which removes its ephemeral nodes. */
  async close(): Promise<void> {
    try {
      if (this.#info.id !== 0n && !this.#ended) await this.call(closeSession());
    } finally {
      this.end('its session was closed');
    }
  }

  /** Ends it here only. The server lets it expire. */
  end(reason: string): ClosedError {
    if (!this.#ended) {
      this.#ended = new ClosedError(reason);
      this.#connection?.close(this.#ended);
      this.#onEnd(reason);
    }
    return this.#ended;
  }

  #connect(): Promise<ServerConnection> {
    this.#connecting ??= this.#dialer
      .dial(this.timeoutMs, (address, timeoutMs) => this.#connectTo(address, timeoutMs))
      .finally(() => {
        this.#connecting = undefined;
      });
    return this.#connecting;
  }

  async #connectTo(address: Address, timeoutMs: number): Promise<ServerConnection> {
    if (this.#ended) throw this.#ended;
    const { tls, login } = this.#ensemble;
    const began = performance.now();
    const zxid = this.#connection?.zxid ?? 0n;
    const connection = new ServerConnection(address, tls, timeoutMs, {
      changed: (path, isDeleted) => {
        if (isDeleted) this.#watches.get(path)?.resolve();
        else this.#watches.get(path)?.reject(new Error('the watched node was written'));
      },
      closed: (error) => {
        this.#isConnected = false;
        for (const watch of this.#watches.values()) watch.reject(error);
      },
    });
    this.#connection = connection;
    const info = await connection.handshake(this.#info, zxid);
    if (info.timeoutMs <= 0) throw this.end('its ZooKeeper session expired');
    if (this.#info.id !== 0n && info.timeoutMs < this.timeoutMs) {
      throw this.end('its session moved to a server that allows only a shorter one');
    }
    if (connection.error) throw connection.error;
    this.#info = info;
    this.connectedAt = began;
    this.#isConnected = true;
    connection.stallDetector.allow(this.#dialer.stallTimeoutMs(info.timeoutMs));
    if (login) connection.authenticate(`${login.username}:${login.password}`);
    return connection;
  }

  #errorFor(code: number, connection: ServerConnection): Error {
    if (code === Code.sessionExpired) return this.end('its ZooKeeper session expired');
    if (ACCESS_DENIED.includes(code)) {
      return new StoreUnavailableError('ZooKeeper refused access. Check the user name, the password and the ACLs.');
    }
    const name = Object.entries(Code).find(([, known]) => known === code)?.[0] ?? 'an error';
    const error = new Error(`ZooKeeper answered with ${name} (${code})`);
    // An attempt to join another server was given up, but arrived after all.
    if (code === Code.sessionMoved) connection.close(error);
    return error;
  }
}
