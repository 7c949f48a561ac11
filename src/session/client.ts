import { LocksClosedError } from '../errors.js';
import type { Connection, Store, StoreSettings } from '../store/contract.js';
import { ignore, SingleFlight } from '../util/promises.js';
import { retryUntil } from '../util/retry.js';
import { bestEffort, REQUEST_TIMEOUT_MS, SHORT_TIMEOUT_MS, withTimeout } from '../util/timeout.js';
import type { Waiter } from './claim.js';
import { ProcessKeepAlive } from './keep-alive.js';
import type { Loss } from './lease-monitor.js';
import { ReadBarrier } from './read-barrier.js';
import { Session } from './session.js';

export const CLOSED: Loss = { reason: 'closed', detail: 'its Locks was closed' };

export function closedError(): LocksClosedError {
  return new LocksClosedError('These locks have been closed.');
}

/** The cheapest call that always reaches the server. */
export function ping(connection: Connection): Promise<unknown> {
  return connection.read('fencepost-ping', 1);
}

/** One `Locks`'s connection to its store, made on demand. It opens any number of sessions, and closes them with it. */
export class StoreClient {
  readonly kind: string;
  readonly settings: StoreSettings;
  readonly keepAlive = new ProcessKeepAlive();
  readonly readBarrier = new ReadBarrier();
  readonly #store: Store;
  readonly #connecting = new SingleFlight<Connection>();
  readonly #draining = new AbortController();
  /** Includes those that have ended, until their lease has been closed in the store. */
  readonly #sessions = new Set<Session>();
  #connection: Connection | undefined;
  #attempt: AbortController | undefined;
  #state: 'open' | 'draining' | 'closed' = 'open';

  constructor(store: Store, settings: StoreSettings) {
    this.kind = store.kind;
    this.settings = settings;
    this.#store = store;
  }

  /** True from the call of `close`. */
  get isClosing(): boolean {
    return this.#state !== 'open';
  }

  /** Aborts if `close` gives holders time to finish. */
  get draining(): AbortSignal {
    return this.#draining.signal;
  }

  /** Whether a call may wait for a lock. */
  accepts(waiter: Waiter): boolean {
    return this.#state === 'open' || (this.#state === 'draining' && waiter.isForHolder);
  }

  /** Makes one attempt, unless one has succeeded. From then on the store reconnects by itself. */
  async connect(): Promise<Connection> {
    return this.#connection ?? this.#connecting.run(() => this.#connect());
  }

  async openSession(): Promise<Session> {
    this.#throwIfClosed();
    const { kind, keepAlive } = this;
    const sessionClosed = (closed: Session): void => void this.#sessions.delete(closed);
    const session = await Session.open({ kind, connection: await this.connect(), keepAlive, sessionClosed });
    this.#sessions.add(session);
    if (this.#state === 'closed') session.end(CLOSED);
    this.#throwIfClosed();
    return session;
  }

  /** Makes a call that needs no session, with retries. It sees this client's earlier acquires and releases. */
  async query<T>(call: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.isClosing) throw closedError();
    this.keepAlive.ref();
    try {
      await this.earlierCalls();
      // `close` stops the retries, but not a call that was made before it.
      let tries = 0;
      return await retryUntil(this.kind, async () => {
        if (tries++ > 0 && this.isClosing) throw closedError();
        return call(await this.connect());
      });
    } finally {
      this.keepAlive.unref();
    }
  }

  /**
   * Rejects waiters, gives holders `drainMs` to release, then ends every session and closes the connection. `unsent`
   * gives the waiters that no session has.
   */
  async close(drainMs: number, unsent: () => Waiter[]): Promise<void> {
    const enter = (state: 'draining' | 'closed'): void => {
      this.#state = state;
      const waiters = [...unsent(), ...[...this.#sessions].flatMap((session) => session.waiters())];
      for (const waiter of waiters) if (!this.accepts(waiter)) waiter.failed(closedError());
    };
    if (drainMs > 0) {
      enter('draining');
      this.#draining.abort(closedError());
      await (drainMs === Infinity ? this.keepAlive.idle() : bestEffort(drainMs, this.keepAlive.idle()));
    }
    enter('closed');
    this.#attempt?.abort();
    for (const session of this.#sessions) session.end(CLOSED);
    // A session has one timeout to finish its detaches, and another to close its lease.
    await bestEffort(2 * REQUEST_TIMEOUT_MS, Promise.all(Array.from(this.#sessions, (session) => session.close())));
    if (this.#connection) await bestEffort(REQUEST_TIMEOUT_MS, this.#connection.close());
    this.keepAlive.stop();
  }

  async #connect(): Promise<Connection> {
    this.#throwIfClosed();
    const attempt = new AbortController();
    this.#attempt = attempt;
    const connecting = this.#store.connect(this.settings, attempt.signal);
    try {
      const connection = await withTimeout(connecting);
      this.#throwIfClosed();
      this.#connection = connection;
      return connection;
    } catch (error) {
      attempt.abort();
      connecting.then((late) => late.close()).catch(ignore);
      throw error;
    } finally {
      this.#attempt = undefined;
    }
  }

  #throwIfClosed(): void {
    if (this.#state === 'closed') throw closedError();
  }

  /** Resolves once the store has answered this client's earlier acquires and releases. */
  async earlierCalls(): Promise<void> {
    const settled = this.readBarrier
      .earlierCalls()
      .then(() => Promise.all(Array.from(this.#sessions, (session) => session.removalsSettled())));
    if (await bestEffort(SHORT_TIMEOUT_MS, settled)) return;
    // Wait out this client's own backlog, but only if the store answers at all.
    await retryUntil(this.kind, () => this.connect().then(ping), REQUEST_TIMEOUT_MS - SHORT_TIMEOUT_MS);
    await settled;
  }
}
