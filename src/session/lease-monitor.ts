import type { ClaimRequest, Lease } from '../store/contract.js';
import { LEASE_GONE } from '../store/contract.js';

/** Why a lock was lost. `reason` completes "The lock was lost: ". */
export interface Loss {
  readonly reason: string;
  readonly cause?: unknown;
}

/** A reading of both clocks. The monotonic one stops while the machine sleeps, and the wall one can be set back. */
export interface Instant {
  readonly monotonic: number;
  readonly wall: number;
}

export function now(): Instant {
  return { monotonic: performance.now(), wall: Date.now() };
}

/** How long before the store may evict a holder it is told, so that it has time to stop. */
export function stopMargin(leaseMs: number): number {
  return Math.min(leaseMs / 5, 1000);
}

const CLOCK_DRIFT = 0.01;
const RENEWALS_PER_LEASE = 4;

interface TenureListener {
  /** The claims that the store should have now. */
  expected(): ClaimRequest[];
  ended(loss: Loss): void;
  trouble(error: unknown): void;
}

/** Keeps one lease renewed, and knows without any I/O when it can no longer be trusted. It never starts again. */
export class Tenure {
  /** Set once it has ended. */
  loss: Loss | undefined;
  readonly #lease: Lease;
  readonly #listener: TenureListener;
  readonly #validMs: number;
  /** When the last acknowledged renewal was sent. The store cannot have started its count any sooner. */
  #renewed: Instant;
  #lastFailure: unknown;
  #renewTimer: NodeJS.Timeout | undefined;
  #deadlineTimer: NodeJS.Timeout | undefined;

  constructor(lease: Lease, asked: Instant, listener: TenureListener) {
    this.#lease = lease;
    this.#listener = listener;
    this.#validMs = lease.leaseMs * (1 - CLOCK_DRIFT) - stopMargin(lease.leaseMs);
    this.#renewed = asked;
    this.#armDeadline();
    this.#renewIn(asked.monotonic + lease.leaseMs / RENEWALS_PER_LEASE - performance.now());
  }

  timeLeft(): number {
    if (this.loss) return 0;
    const { monotonic, wall } = this.#renewed;
    return Math.max(0, this.#validMs - Math.max(performance.now() - monotonic, Date.now() - wall));
  }

  /** Reads the clocks, because after a pause the deadline's timer has not yet had its turn. */
  isValid(): boolean {
    if (this.timeLeft() > 0) return true;
    this.#expire();
    return false;
  }

  end(loss: Loss): void {
    if (this.loss) return;
    this.loss = loss;
    clearTimeout(this.#renewTimer);
    clearTimeout(this.#deadlineTimer);
    this.#listener.ended(loss);
  }

  #expire(): void {
    this.end({ reason: 'its lease ran out before a renewal was acknowledged', cause: this.#lastFailure });
  }

  #armDeadline(): void {
    clearTimeout(this.#deadlineTimer);
    this.#deadlineTimer = setTimeout(() => this.#expire(), this.timeLeft()).unref();
  }

  #renewIn(ms: number): void {
    clearTimeout(this.#renewTimer);
    this.#renewTimer = setTimeout(() => void this.#renew(), Math.max(0, ms)).unref();
  }

  async #renew(): Promise<void> {
    if (!this.isValid()) return;
    const interval = this.#lease.leaseMs / RENEWALS_PER_LEASE;
    // The next renewal does not wait for this one, whose reply may never come.
    this.#renewIn(interval);
    const sent = now();
    try {
      if (!(await this.#lease.renew(this.#listener.expected()))) this.end({ reason: LEASE_GONE });
    } catch (error) {
      if (this.loss) return;
      this.#lastFailure = error;
      this.#renewIn(Math.min(interval / 4, 500));
      this.#listener.trouble(error);
      return;
    }
    // A reply after the deadline revives nothing: the holder may already have been told.
    if (!this.isValid() || sent.monotonic < this.#renewed.monotonic) return;
    this.#renewed = sent;
    this.#lastFailure = undefined;
    this.#armDeadline();
  }
}
