import { LocksClosedError } from '../errors.js';
import type { Connection, Store, StoreSettings } from '../store/contract.js';
import { ignore } from '../util/promises.js';
import { retryUntil, unavailable } from '../util/retry.js';
import { bestEffort, REQUEST_TIMEOUT_MS, SHORT_TIMEOUT_MS, withTimeout } from '../util/timeout.js';
import { ProcessKeepAlive } from './keep-alive.js';
import { ReadBarrier } from './read-barrier.js';
import { Session } from './session.js';

export function closedError(): LocksClosedError {
  return new LocksClosedError('These locks have been closed.');
}

/** The cheapest call that always reaches the server. */
export function ping(connection: Connection): Promise<unknown> {
  return connection.read('fencepost-ping', 1);
}

/** One `Locks`'s connection to its store. It opens any number of sessions on it, and closes them with it. */
export class StoreClient {
  readonly kind: string;
  readonly connection: Connection;
  readonly keepAlive = new ProcessKeepAlive();
  readonly readBarrier = new ReadBarrier();
  /** Includes those that have ended, until their lease has been closed in the store. */
  readonly #sessions = new Set<Session>();
  #isClosing = false;

  static async connect(store: Store, settings: StoreSettings, ms: number): Promise<StoreClient> {
    const cancel = new AbortController();
    const connecting = store.connect(settings, cancel.signal);
    try {
      return new StoreClient(store.kind, await withTimeout(connecting, { ms, keepAlive: true }));
    } catch (error) {
      cancel.abort();
      connecting.then((late) => late.close()).catch(ignore);
      throw unavailable(store.kind, error);
    }
  }

  private constructor(kind: string, connection: Connection) {
    this.kind = kind;
    this.connection = connection;
  }

  get isClosing(): boolean {
    return this.#isClosing;
  }

  async openSession(): Promise<Session> {
    if (this.#isClosing) throw closedError();
    const session = await Session.open(this);
    this.#sessions.add(session);
    if (!this.#isClosing) return session;
    session.end('its Locks was closed');
    throw closedError();
  }

  sessionClosed(session: Session): void {
    this.#sessions.delete(session);
  }

  /** Makes a call that needs no session, with retries. It sees this client's earlier acquires and releases. */
  async query<T>(call: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.#isClosing) throw closedError();
    this.keepAlive.ref();
    try {
      await this.#awaitEarlierCalls();
      // `close` stops the retries, but not a call that was made before it.
      let tries = 0;
      return await retryUntil(this.kind, async () => {
        if (tries++ > 0 && this.#isClosing) throw closedError();
        return call(this.connection);
      });
    } finally {
      this.keepAlive.unref();
    }
  }

  /** Rejects waiters, gives holders `drainMs` to release, then ends every session and closes the connection. */
  async close(drainMs: number): Promise<void> {
    this.#isClosing = true;
    for (const session of this.#sessions) session.failWaiters(closedError());
    if (drainMs > 0) await (drainMs === Infinity ? this.keepAlive.idle() : bestEffort(drainMs, this.keepAlive.idle()));
    for (const session of this.#sessions) session.end('its Locks was closed');
    await bestEffort(REQUEST_TIMEOUT_MS, Promise.all(Array.from(this.#sessions, (session) => session.close())));
    await bestEffort(REQUEST_TIMEOUT_MS, this.connection.close());
    this.keepAlive.stop();
  }

  async #awaitEarlierCalls(): Promise<void> {
    const settled = this.readBarrier
      .earlierCalls()
      .then(() => Promise.all(Array.from(this.#sessions, (session) => session.removalsSettled())));
    if (await bestEffort(SHORT_TIMEOUT_MS, settled)) return;
    // Wait out this client's own backlog, but only if the store answers at all.
    await retryUntil(this.kind, () => ping(this.connection), REQUEST_TIMEOUT_MS - SHORT_TIMEOUT_MS);
    await settled;
  }
}
