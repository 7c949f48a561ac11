import type { StoreSettings } from '../../store/contract.js';
import type { ServerStatus } from './protocol.js';

export const GRACE_REASON = 'it may have forgotten locks, and grants none until its grace period has ended';

/** The longest leases that one client has seen, on any of its servers. */
export class LeaseHistory {
  longestMs = 0;
  /** `longestMs` when the client last saw a new epoch. Leases first seen since then cannot have been forgotten. */
  beforeEpochMs = 0;
}

/**
 * The grace period: a server that may have lost data grants nothing until every lease that it forgot has expired. It
 * starts with the epoch, and is timed on this client's monotonic clock.
 */
export class Grace {
  /** Empty until the server has answered. */
  epoch = '';
  readonly history: LeaseHistory;
  readonly #settings: StoreSettings;
  #startedAt = Infinity;
  #serverGraceMs = 0;
  #serverLongestMs = 0;

  constructor(settings: StoreSettings, history: LeaseHistory) {
    this.#settings = settings;
    this.history = history;
  }

  /** A lease that was in use and that the server did not know of, or 0. */
  get forgottenLeaseMs(): number {
    return this.history.beforeEpochMs > this.#serverLongestMs ? this.history.beforeEpochMs : 0;
  }

  update({ epoch, ageMs, graceMs, longestLeaseMs }: ServerStatus): void {
    this.history.longestMs = Math.max(this.history.longestMs, longestLeaseMs);
    if (epoch !== this.epoch) {
      this.epoch = epoch;
      this.#startedAt = Infinity;
      this.#serverLongestMs = longestLeaseMs;
      this.history.beforeEpochMs = this.history.longestMs;
    }
    this.#startedAt = Math.min(this.#startedAt, performance.now() - ageMs);
    this.#serverGraceMs = graceMs;
  }

  leftMs(): number {
    const { graceMs, leaseMs } = this.#settings;
    if (graceMs === 0) return 0;
    const lengthMs = graceMs ?? Math.max(this.#serverGraceMs, leaseMs, this.forgottenLeaseMs);
    return Math.max(0, Math.ceil(this.#startedAt + lengthMs - performance.now()));
  }
}
