import { batched } from '../store/batcher.js';
import { type DetachResult, LEASE_GONE, REVOKED } from '../store/contract.js';
import { randomId } from '../store/random-id.js';
import { abortable, defer, ignore } from '../util/promises.js';
import { Backoff, isFatal } from '../util/retry.js';
import { sleep } from '../util/sleep.js';
import { bestEffort, REQUEST_TIMEOUT_MS, timeUntil } from '../util/timeout.js';
import { performance } from '../util/timers.js';
import type { TrackedClaim } from './claim.js';
import type { ProcessKeepAlive } from './keep-alive.js';
import type { RecoveringLease } from './recovering-lease.js';

/** A store takes one move in each call, so this only bounds the calls in flight. */
const CONCURRENCY = { size: 16, maxInFlight: 2 };

interface MoverListener {
  /** The store has answered an adoption. */
  adopted(claim: TrackedClaim, token: number | undefined): void;
  /** An adoption has been given up, and may still take effect. */
  unanswered(claim: TrackedClaim): void;
  /** The claim may still be on the lease, and nobody wants it. */
  notDetached(claim: TrackedClaim): void;
  detached(claim: TrackedClaim): void;
  failed(error: unknown): void;
}

interface Detachment {
  readonly cancel: AbortController;
  readonly done: Promise<void>;
}

/** Moves a session's claims to and from detached leases, with retries. */
export class ClaimMover {
  readonly #lease: RecoveringLease;
  readonly #keepAlive: ProcessKeepAlive;
  readonly #listener: MoverListener;
  readonly #send = batched(CONCURRENCY, (calls: (() => Promise<unknown>)[]) =>
    Promise.allSettled(calls.map((call) => call())),
  );
  readonly #detaching = new Map<TrackedClaim, Detachment>();
  /** The holders that have a `minHold`, and when it ends on the monotonic clock. */
  readonly #minHolds = new Map<TrackedClaim, { readonly token: number; readonly until: number }>();

  constructor(lease: RecoveringLease, keepAlive: ProcessKeepAlive, listener: MoverListener) {
    this.#lease = lease;
    this.#keepAlive = keepAlive;
    this.#listener = listener;
  }

  /** Gives the id of the detached lease too. It retries until `deadline` (monotonic), or the end of `finish`. */
  async detach(
    claim: TrackedClaim,
    token: number,
    ttlMs: () => number,
    deadline = Infinity,
  ): Promise<[DetachResult, string]> {
    const id = randomId();
    const [cancel, firstTry, done] = [new AbortController(), defer<void>(), defer<void>()];
    claim.state = 'detaching';
    claim.owner = claim.next = undefined;
    claim.lastCall = firstTry.promise;
    this.#detaching.set(claim, { cancel, done: done.promise });
    // The session lets the process go when it ends, and this call's caller would never hear of that.
    this.#keepAlive.ref();
    let result: DetachResult | undefined;
    try {
      const call = (): Promise<DetachResult> => this.#lease.detach({ ...claim.request, token }, { id, ttlMs: ttlMs() });
      const moving = this.#retry(call, () => {
        firstTry.resolve();
        return claim.state === 'detaching' && performance.now() < deadline;
      });
      result = await abortable(moving, cancel.signal);
      return [result, id];
    } catch (error) {
      if (error === REVOKED) return ['revoked', id];
      throw error;
    } finally {
      if (result === 'detached') this.#listener.detached(claim);
      else this.#listener.notDetached(claim);
      this.#detaching.delete(claim);
      this.#keepAlive.unref();
      firstTry.resolve();
      done.resolve();
    }
  }

  /** A store may clear a revocation once it has reported it, and would then accept the next try of a detach. */
  revoked(claim: TrackedClaim): void {
    this.#detaching.get(claim)?.cancel.abort(REVOKED);
  }

  /** A retry keeps the `seq`, because the first try may have spent the ticket. */
  async adopt(claim: TrackedClaim, token: number, from: string): Promise<void> {
    try {
      const memo = await this.#retry(
        () => this.#lease.adopt({ ...claim.request, token }, from),
        (error) => {
          claim.owner?.failed(error);
          return claim.state === 'sent' && claim.owner !== undefined;
        },
      );
      claim.request = { ...claim.request, memo: memo ?? '' };
      this.#listener.adopted(claim, memo === undefined ? undefined : token);
    } catch {
      if (claim.state === 'sent') this.#listener.unanswered(claim);
    }
  }

  setMinHold(claim: TrackedClaim, token: number, ms: number): void {
    this.#minHolds.set(claim, { token, until: performance.now() + ms });
  }

  cancelMinHold(claim: TrackedClaim): void {
    if (this.#minHolds.size > 0) this.#minHolds.delete(claim);
  }

  /** Detaches a holder for what is left of its `minHold`, with a ticket that nobody gets. False if nothing is left. */
  keepForMinHold(claim: TrackedClaim): boolean {
    const minHold = this.#minHolds.size > 0 ? this.#minHolds.get(claim) : undefined;
    if (!minHold) return false;
    this.#minHolds.delete(claim);
    if (minHold.until <= performance.now()) return false;
    // A store that is full may refuse every detach, and still accept the removal that follows.
    this.detach(claim, minHold.token, () => Math.ceil(timeUntil(minHold.until)), minHold.until).catch(ignore);
    return true;
  }

  /** Gives each detach and `minHold` a last few seconds. Call it before the lease is closed, which frees the names. */
  async finish(): Promise<void> {
    for (const claim of [...this.#minHolds.keys()]) this.keepForMinHold(claim);
    await bestEffort(REQUEST_TIMEOUT_MS, Promise.all(Array.from(this.#detaching.values(), ({ done }) => done)));
    for (const { cancel } of this.#detaching.values()) cancel.abort(LEASE_GONE);
  }

  /** Resolves when each detach so far has been answered, or its first try has failed. */
  settled(): Promise<unknown> {
    return Promise.all(Array.from(this.#detaching.keys(), ({ lastCall }) => lastCall));
  }

  async #retry<T>(call: () => Promise<T>, shouldRetry: (error: unknown) => boolean): Promise<T> {
    for (const backoff = new Backoff(); ; ) {
      try {
        const result = await this.#send(call);
        if (result.status === 'rejected') throw result.reason;
        return result.value as T;
      } catch (error) {
        this.#listener.failed(error);
        if (!shouldRetry(error) || isFatal(error)) throw error;
        await sleep(backoff.next(), { keepAlive: false });
        if (!shouldRetry(error)) throw error;
      }
    }
  }
}
