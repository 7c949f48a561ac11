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
const DENIALS: readonly number[] = [Code.noAuth, Code.invalidAcl, Code.authFailed, Code.closedForSasl];

/** A ZooKeeper session, which moves to another server when its connection fails. The first call opens it. */
export class ZookeeperSession {
  /** When it began to join its present server, on the monotonic clock. */
  connectedAt = 0;
  readonly #ensemble: Ensemble;
  readonly #dialer: Dialer;
  readonly #onEnd: (reason: string) => void;
  readonly #watches = new Map<string, Deferred<void>>();
  #ticket: SessionInfo;
  /** The latest link, which takes requests only while `#isJoined`. */
  #link: ServerConnection | undefined;
  #isJoined = false;
  #joining: Promise<ServerConnection> | undefined;
  #ended: ClosedError | undefined;

  constructor(ensemble: Ensemble, timeoutMs: number, onEnd: (reason: string) => void) {
    this.#ensemble = ensemble;
    this.#dialer = new Dialer(ensemble.addresses);
    this.#ticket = { id: 0n, password: Buffer.alloc(16), timeoutMs };
    this.#onEnd = onEnd;
  }

  /** As the server granted it, once a call has been answered. */
  get timeoutMs(): number {
    return this.#ticket.timeoutMs;
  }

  get hasEnded(): boolean {
    return this.#ended !== undefined;
  }

  /** Calls take effect in the order in which they are made. None is ever sent twice. */
  call<T>(request: Request<T>): Promise<T>;
  /** Gives undefined if the server answers with one of the `expected` codes. */
  call<T>(request: Request<T>, ...expected: number[]): Promise<T | undefined>;
  async call<T>(request: Request<T>, ...expected: number[]): Promise<T | undefined> {
    const link = this.#isJoined && !this.#joining ? (this.#link as ServerConnection) : await this.#join();
    const reply = await link.call(request);
    if (!(reply instanceof ErrorReply)) return reply;
    if (expected.includes(reply.code)) return undefined;
    throw this.#errorFor(reply.code, link);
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
      if (this.#ticket.id !== 0n && !this.#ended) await this.call(closeSession());
    } finally {
      this.end('its session was closed');
    }
  }

  /** Ends it here only. The server lets it expire. */
  end(reason: string): ClosedError {
    if (!this.#ended) {
      this.#ended = new ClosedError(reason);
      this.#link?.close(this.#ended);
      this.#onEnd(reason);
    }
    return this.#ended;
  }

  #join(): Promise<ServerConnection> {
    this.#joining ??= this.#dialer
      .dial(this.timeoutMs, (address, limitMs) => this.#joinAt(address, limitMs))
      .finally(() => {
        this.#joining = undefined;
      });
    return this.#joining;
  }

  async #joinAt(address: Address, limitMs: number): Promise<ServerConnection> {
    if (this.#ended) throw this.#ended;
    const { tls, login } = this.#ensemble;
    const began = performance.now();
    const zxid = this.#link?.zxid ?? 0n;
    const link = new ServerConnection(address, tls, limitMs, {
      changed: (path, isDeleted) => {
        if (isDeleted) this.#watches.get(path)?.resolve();
        else this.#watches.get(path)?.reject(new Error('the watched node was written'));
      },
      closed: (error) => {
        this.#isJoined = false;
        for (const watch of this.#watches.values()) watch.reject(error);
      },
    });
    this.#link = link;
    const ticket = await link.greet(this.#ticket, zxid);
    if (ticket.timeoutMs <= 0) throw this.end('its ZooKeeper session expired');
    if (this.#ticket.id !== 0n && ticket.timeoutMs < this.timeoutMs) {
      throw this.end('its session moved to a server that allows only a shorter one');
    }
    if (link.error) throw link.error;
    this.#ticket = ticket;
    this.connectedAt = began;
    this.#isJoined = true;
    link.watchdog.allow(this.#dialer.patienceMs(ticket.timeoutMs));
    if (login) link.signIn(`${login.username}:${login.password}`);
    return link;
  }

  #errorFor(code: number, link: ServerConnection): Error {
    if (code === Code.sessionExpired) return this.end('its ZooKeeper session expired');
    if (DENIALS.includes(code)) {
      return new StoreUnavailableError('ZooKeeper refused access. Check the user name, the password and the ACLs.');
    }
    const name = Object.entries(Code).find(([, known]) => known === code)?.[0] ?? 'an error';
    const error = new Error(`ZooKeeper answered with ${name} (${code})`);
    // An attempt to join another server was given up, but arrived after all.
    if (code === Code.sessionMoved) link.close(error);
    return error;
  }
}
