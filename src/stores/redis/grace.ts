import type { StoreSettings } from '../../store/contract.js';
import type { Status } from './protocol.js';

export const GRACE_REASON = 'it may have forgotten locks, and grants none until its grace period has ended';

/** The longest leases that one client has seen, on any of its servers. */
export class LeaseMemory {
  longestMs = 0;
  /** `longestMs` when the client last met a new epoch. Leases first seen since then cannot have been forgotten. */
  beforeEpochMs = 0;
}

/** How much longer one server must grant nothing, on this client's monotonic clock. */
export class Grace {
  /** Empty until the server has answered. */
  epoch = '';
  readonly memory: LeaseMemory;
  readonly #settings: StoreSettings;
  #startedBy = Infinity;
  #serverGraceMs = 0;
  #foundLongestMs = 0;

  constructor(settings: StoreSettings, memory: LeaseMemory) {
    this.#settings = settings;
    this.memory = memory;
  }

  /** A lease that was in use and that the server did not know of, or 0. */
  get forgottenLeaseMs(): number {
    return this.memory.beforeEpochMs > this.#foundLongestMs ? this.memory.beforeEpochMs : 0;
  }

  update({ epoch, ageMs, graceMs, longestLeaseMs }: Status): void {
    this.memory.longestMs = Math.max(this.memory.longestMs, longestLeaseMs);
    if (epoch !== this.epoch) {
      this.epoch = epoch;
      this.#startedBy = Infinity;
      this.#foundLongestMs = longestLeaseMs;
      this.memory.beforeEpochMs = this.memory.longestMs;
    }
    this.#startedBy = Math.min(this.#startedBy, performance.now() - ageMs);
    this.#serverGraceMs = graceMs;
  }

  leftMs(): number {
    const { graceMs, leaseMs } = this.#settings;
    if (graceMs === 0) return 0;
    const lengthMs = graceMs ?? Math.max(this.#serverGraceMs, leaseMs, this.forgottenLeaseMs);
    return Math.max(0, Math.ceil(this.#startedBy + lengthMs - performance.now()));
  }
}
