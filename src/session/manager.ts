import { randomBytes } from 'node:crypto';
import { LockError, LocksClosedError } from '../errors.js';
import { reportTrouble } from '../events.js';
import type { StoreHold } from '../lock/store-request.js';
import type { Connection, LeaseListener } from '../store/contract.js';
import { ignore } from '../util/promises.js';
import { Backoff, retryUntil } from '../util/retry.js';
import { bestEffort, REQUEST_TIMEOUT_MS, SHORT_TIMEOUT_MS, withTimeout } from '../util/timeout.js';
import { Activity } from './keep-alive.js';
import { now } from './lease-monitor.js';
import { ReadBarrier } from './read-barrier.js';
import { Ledger } from './session.js';

/** While leases cannot be opened, new callers cut the backoff short, but to no less than this. */
const REOPEN_GAP_MS = 50;

export function closedError(): LocksClosedError {
  return new LocksClosedError('These locks have been closed.');
}

/** The cheapest call that always reaches the server. */
export function ping(connection: Connection): Promise<unknown> {
  return connection.read('fencepost-ping', 1);
}

/** Gives each hold a live lease to ask on. Holds are parked here while there is none, or the store is not answering. */
export class Broker {
  readonly kind: string;
  readonly connection: Connection;
  readonly activity = new Activity();
  readonly barrier = new ReadBarrier();
  isClosing = false;
  /** The newest ledger, whose lease may be over. */
  latest: Ledger | undefined;
  readonly #unclosed = new Set<Ledger>();
  readonly #parked = new Set<StoreHold>();
  readonly #backoff = new Backoff();
  #opening: Promise<Ledger> | undefined;
  #resumeTimer: NodeJS.Timeout | undefined;
  /** -Infinity while a resume is under way, so that no second one is scheduled. */
  #resumeAt = Infinity;
  #mayReopenAt = 0;

  constructor(kind: string, connection: Connection) {
    this.kind = kind;
    this.connection = connection;
  }

  submit(hold: StoreHold): void {
    if (this.isClosing) hold.fail(closedError());
    // No need to read the clocks: if the lease turns out to be over, the hold comes back here.
    else if (this.latest && !this.latest.tenure.loss) this.latest.add(hold);
    else this.park(hold, hold.trouble, Math.max(0, this.#mayReopenAt - performance.now()));
  }

  park(hold: StoreHold, trouble: unknown, retryMs?: number): void {
    hold.entry = undefined;
    hold.trouble = trouble;
    if (this.#parked.size === 0) this.activity.begin();
    this.#parked.add(hold);
    this.#resumeIn(retryMs);
  }

  unpark(hold: StoreHold): void {
    if (this.#parked.size > 0 && this.#parked.delete(hold) && this.#parked.size === 0) this.activity.end();
  }

  trouble(error: unknown): void {
    reportTrouble(this.kind, error);
  }

  closed(ledger: Ledger): void {
    this.#unclosed.delete(ledger);
  }

  /**
   * Repeats a call that needs no lease until it is answered, the time is up, or closing starts. It sees the effect of
   * this client's earlier acquires and releases.
   */
  async query<T>(call: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.isClosing) throw closedError();
    this.activity.begin();
    try {
      const earlier = this.barrier.earlierCalls().then(() => this.latest?.removals() ?? []);
      if ((await bestEffort(SHORT_TIMEOUT_MS, earlier)) === undefined) {
        // A backlog is worth waiting for, but a silent store must be reported in time.
        await retryUntil(this.kind, () => ping(this.connection), REQUEST_TIMEOUT_MS - SHORT_TIMEOUT_MS);
        await earlier;
      }
      // `close` stops the retries, but not a call that was made before it.
      let tries = 0;
      return await retryUntil(this.kind, () =>
        tries++ > 0 && this.isClosing ? Promise.reject(closedError()) : call(this.connection),
      );
    } finally {
      this.activity.end();
    }
  }

  /** The ledger of a live lease, opened if need be. */
  async ledger(): Promise<Ledger> {
    if (this.latest?.tenure.isValid()) return this.latest;
    if (this.isClosing) throw closedError();
    this.#opening ??= withTimeout(this.#open()).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async close(drainMs: number): Promise<void> {
    this.isClosing = true;
    clearTimeout(this.#resumeTimer);
    for (const hold of [...this.#parked, ...(this.latest?.holds() ?? [])]) {
      if (hold.isWaiting) hold.fail(closedError());
    }
    if (drainMs > 0) await (drainMs === Infinity ? this.activity.idle() : bestEffort(drainMs, this.activity.idle()));
    this.latest?.tenure.end({ reason: 'its Locks was closed' });
    await bestEffort(REQUEST_TIMEOUT_MS, Promise.all([...this.#unclosed].map((ledger) => ledger.close())));
    await bestEffort(REQUEST_TIMEOUT_MS, this.connection.close());
    this.activity.stop();
  }

  async #open(): Promise<Ledger> {
    const id = randomBytes(12).toString('hex');
    let ledger: Ledger | undefined;
    let endedEarly: string | undefined;
    const listener: LeaseListener = {
      granted: (seq, token) => ledger?.granted(seq, token),
      lost: (seq, reason) => ledger?.lost(seq, reason),
      found: (claim) => ledger?.found(claim),
      ended(reason) {
        endedEarly = reason;
        ledger?.ended(reason);
      },
    };
    const asked = now();
    const lease = await this.connection.open(id, listener);
    // An attempt that timed out can still succeed, after another has.
    if (endedEarly !== undefined || this.isClosing || this.latest?.tenure.isValid()) {
      lease.close().catch(ignore);
      throw new Error(endedEarly ?? 'the lease is no longer needed');
    }
    ledger = new Ledger(this, id, lease, asked, this.connection.batching);
    this.latest = ledger;
    this.#unclosed.add(ledger);
    if (!ledger.tenure.isValid()) throw new Error(`it took most of a lease (${lease.leaseMs} ms) to grant one`);
    return ledger;
  }

  /** With no time given, after a pause that grows while the store keeps failing. */
  #resumeIn(ms: number | undefined): void {
    if (ms === undefined && this.#resumeAt !== Infinity) return;
    const delay = ms ?? this.#backoff.next();
    const at = performance.now() + delay;
    if (at >= this.#resumeAt) return;
    clearTimeout(this.#resumeTimer);
    this.#resumeAt = at;
    this.#resumeTimer = setTimeout(() => void this.#resume(), delay).unref();
  }

  async #resume(): Promise<void> {
    this.#resumeAt = -Infinity;
    try {
      if (this.#parked.size > 0) await this.ledger();
    } catch (error) {
      this.#resumeAt = Infinity;
      this.#mayReopenAt = performance.now() + REOPEN_GAP_MS;
      this.trouble(error);
      for (const hold of this.#parked) {
        hold.trouble = error;
        hold.pending.end();
        if (error instanceof LockError) hold.fail(error);
      }
      this.#resumeIn(undefined);
      return;
    }
    this.#resumeAt = Infinity;
    for (const hold of [...this.#parked].sort((a, b) => a.order - b.order)) {
      this.unpark(hold);
      if (hold.isWaiting) this.submit(hold);
    }
  }
}
