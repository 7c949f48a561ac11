import { setTimeout as sleep } from 'node:timers/promises';
import { publishStoreError } from '../events.js';
import { SingleFlight } from '../util/promises.js';
import { Backoff, retryUntil } from '../util/retry.js';
import { withTimeout } from '../util/timeout.js';
import { closedError, type StoreClient } from './client.js';
import type { Session } from './session.js';

/** After a session has failed to open, a new request waits only this long for the next try, not the whole backoff. */
const MIN_REOPEN_MS = 50;

/** A request that needs a session. */
export interface Submission {
  /** Requests that are retried together are sent in this order. */
  readonly order: number;
  sendOn(session: Session): void;
  /** No session could be opened. The request stays in the retry queue unless it cancels. */
  failed(error: unknown): void;
}

/** Keeps one session open for a client's requests, and queues them for a retry while there is none. */
export class SessionManager {
  readonly client: StoreClient;
  readonly #retryQueue = new Set<Submission>();
  readonly #opening = new SingleFlight<Session>();
  readonly #retrying = new SingleFlight();
  readonly #backoff = new Backoff();
  #session: Session | undefined;
  #nextRetry: { readonly at: number; readonly timer: NodeJS.Timeout } | undefined;
  #mayReopenAt = 0;

  constructor(client: StoreClient) {
    this.client = client;
  }

  /** The newest session, which may have ended. */
  get latest(): Session | undefined {
    return this.#session;
  }

  /** A live session, opened if necessary. */
  async session(): Promise<Session> {
    return this.#session?.isValid() ? this.#session : this.#opening.run(() => withTimeout(this.#open()));
  }

  /** Resolves once the store can grant: a session has opened within `ms`, and any grace period has ended. */
  async waitUntilReady(ms?: number): Promise<void> {
    const { kind } = this.client;
    await retryUntil(kind, () => this.session(), ms);
    const graceLeft = (): Promise<number> => retryUntil(kind, async () => (await this.session()).lease.graceLeft());
    let left = await graceLeft();
    if (left <= 0) return;
    process.emitWarning(
      `This namespace is new on the ${kind} store, or the store has restarted or lost data. In case it has forgotten locks, connect waits about ${Math.ceil(left / 1000)} s for its grace period to end. On a throwaway server, set grace=0.`,
      { type: 'FencepostWarning', code: 'FENCEPOST_GRACE' },
    );
    for (; left > 0; left = await graceLeft()) await sleep(Math.min(left, 1000));
  }

  submit(request: Submission): void {
    if (this.client.isClosing) request.failed(closedError());
    // Cheaper than `isValid`. If the session turns out to have expired, the request is submitted again.
    else if (this.#session && !this.#session.loss) request.sendOn(this.#session);
    else this.submitLater(request, Math.max(0, this.#mayReopenAt - performance.now()));
  }

  /** With no delay given, it uses the backoff. */
  submitLater(request: Submission, delayMs?: number): void {
    if (this.#retryQueue.size === 0) this.client.keepAlive.ref();
    this.#retryQueue.add(request);
    this.#scheduleRetry(delayMs);
  }

  /** False if the request was not in the retry queue. */
  cancel(request: Submission): boolean {
    if (this.#retryQueue.size === 0 || !this.#retryQueue.delete(request)) return false;
    if (this.#retryQueue.size === 0) this.client.keepAlive.unref();
    return true;
  }

  /** Rejects the requests in the retry queue, then closes the client. */
  close(drainMs: number): Promise<void> {
    clearTimeout(this.#nextRetry?.timer);
    for (const request of this.#retryQueue) request.failed(closedError());
    return this.client.close(drainMs);
  }

  async #open(): Promise<Session> {
    const session = await this.client.openSession();
    // An attempt that timed out can still succeed, after a later one has.
    if (this.#session?.isValid()) session.end('it is not needed');
    else this.#session = session;
    return this.#session;
  }

  #scheduleRetry(delayMs: number | undefined): void {
    if (delayMs === undefined && this.#nextRetry) return;
    const delay = delayMs ?? this.#backoff.next();
    const at = performance.now() + delay;
    if (this.#nextRetry && this.#nextRetry.at <= at) return;
    clearTimeout(this.#nextRetry?.timer);
    const retry = (): void => {
      this.#nextRetry = undefined;
      if (this.#retryQueue.size > 0) void this.#retrying.run(() => this.#retry());
    };
    this.#nextRetry = { at, timer: setTimeout(retry, delay).unref() };
  }

  async #retry(): Promise<void> {
    try {
      await this.session();
    } catch (error) {
      this.#mayReopenAt = performance.now() + MIN_REOPEN_MS;
      publishStoreError(this.client.kind, error);
      for (const request of this.#retryQueue) request.failed(error);
      this.#scheduleRetry(undefined);
      return;
    }
    for (const request of [...this.#retryQueue].sort((a, b) => a.order - b.order)) {
      if (this.cancel(request)) this.submit(request);
    }
  }
}
