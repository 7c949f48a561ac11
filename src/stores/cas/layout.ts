// The records of a namespace. Each value is JSON.
//
//   namespace   The format, the store's id and the token floor
//   lock/NAME   A name's queue, and its token counter
//   lease/ID    A lease's heartbeat. It is written before any claim of the lease, and its deletion ends them all.
//   seen/ID     When a contender saw a lease that looked expired
//   mark/NAME   A name's `once` mark
//   sweep       Whose turn it is to sweep

import type { ModeAndLimit } from '../../store/admission.js';

export const FORMAT = 1;

export const NAMESPACE_KEY = 'namespace';
export const SWEEP_KEY = 'sweep';
export const LOCK = 'lock/';
export const LEASE = 'lease/';
export const SEEN = 'seen/';
export const MARK = 'mark/';

export const ALL_MARKER = 'notifyAll';

/** Not the bare id, which each of the lease's claims has. */
export function markerOf(lease: string): string {
  return `notify${lease}`;
}

export interface NamespaceValue {
  readonly format: number;
  readonly id: string;
  /** No queue that has been deleted gave out a higher token. */
  readonly floor: number;
}

export interface QueueValue {
  /** The markers of the leases that need to hear of this write. Only a stream's filter reads it. */
  readonly notify?: string | undefined;
  /** The last token given out. A new record has none, and no claims. */
  readonly counter?: number | undefined;
  readonly claims: readonly QueuedClaim[];
}

export interface QueuedClaim extends ModeAndLimit {
  readonly lease: string;
  readonly seq: number;
  /** Reserved when it joins. Whether it holds follows from the claims ahead of it. */
  readonly token: number;
  readonly label: string;
  readonly memo: string;
  readonly since: number;
  readonly isRevoked: boolean;
  readonly detachedUntil?: number | undefined;
}

export interface LeaseValue {
  /** Counts the renewals. */
  readonly beat: number;
  readonly leaseMs: number;
  /** The owner's wall clock at this beat. */
  readonly stamp: number;
  readonly isDetached?: true;
  // Other clients write the rest, and a renewal clears it.
  /** How old the beat was at the last write, which reset the record's own age. */
  readonly priorAgeMs?: number;
  /** The `seq` of each claim that has been revoked. */
  readonly revoked?: readonly number[];
}

/**
 * It is apart from the lease's record, so that both ages count from one write. A database may stamp writes by one
 * server's clock and time reads by another's, and the gap between the two would otherwise pass for silence.
 */
export interface SeenValue {
  /** Of the lease's record. */
  readonly version: string;
  /** The beat's age and the contender's wall clock at that moment. */
  readonly ageMs: number;
  readonly stamp: number;
}

export interface MarkValue {
  /** 0 in a placeholder. */
  readonly keepMs: number;
  /** By the writer's wall clock. */
  readonly until: number;
  readonly result: string;
}

export interface SweepValue {
  /** The sweeper's lease. */
  readonly lease: string;
  readonly stamp: number;
  /** How many records its last sweep read. */
  readonly count: number;
}
