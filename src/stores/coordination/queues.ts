// ZooKeeper and etcd keep each lock's queue themselves: claims are only ever appended, and vanish with their lease.
// `Queues` is what the shared code in this folder needs from either server.

import type { ModeAndLimit } from '../../store/admission.js';
import type { ClaimRequest } from '../../store/contract.js';

/** How long to wait before retrying a failed watch or confirmation. */
export const RETRY_MS = 100;

/** A claim of any lease, or even of another library. */
export interface Claim extends ModeAndLimit {
  /** Unique within its queue, and within its lease. */
  readonly key: string;
  /** Claims with consecutive positions are neighbours in the queue. NaN if unknown. */
  readonly position: number;
}

/** A claim of this lease. */
export interface OwnClaim extends Claim {
  readonly request: ClaimRequest;
  readonly token: number;
  /** `'admitted'`: nothing blocks it any more, but no read has yet confirmed that it still exists. */
  state: 'waiting' | 'admitted' | 'held' | 'leaving';
  /** Written for the next waiter when this claim is removed. */
  hint: HandoffHint | undefined;
}

/** Saves the next waiter from reading a long queue. It never goes stale, because claims ahead can only leave. */
export interface HandoffHint {
  /** The key of the claim that left it. */
  readonly of: string;
  /** The keys of all claims that can still be ahead of that one. */
  readonly ahead: readonly string[];
}

export interface Watch {
  /** Resolves when the claim has gone, with a hint if there is one. Rejects if the watch breaks. */
  readonly gone: Promise<HandoffHint | undefined>;
  cancel(): void;
}

export interface Queues {
  /** Adds a claim for each request whose queue is empty, but may skip any request. The names all differ. */
  takeIfFree(requests: readonly ClaimRequest[]): Promise<(OwnClaim | undefined)[]>;
  /** Appends claims to one queue, in order. */
  append(requests: readonly ClaimRequest[]): Promise<OwnClaim[]>;
  /** A queue, as it was at some moment during the call. */
  read(name: string): Promise<Claim[]>;
  /** A claim's queue at least as far as that claim, as it was at some moment after the claim joined. */
  readUpTo(claim: OwnClaim): Promise<Claim[]>;
  /** Watches the claim with `key`, which was ahead of `claim`. */
  watch(claim: OwnClaim, key: string, wantsHint: boolean): Watch;
  /** Those of the claims that the server no longer has. It reads each one. */
  missing(claims: readonly OwnClaim[]): Promise<OwnClaim[]>;
  /**
   * Lists the lease's keys on the server, and removes those that belong to no current request. Gives the claims that
   * were not listed. Only `missing` can prove that they are gone.
   */
  reconcile(claims: readonly OwnClaim[]): Promise<OwnClaim[]>;
  remove(claims: readonly OwnClaim[]): Promise<void>;
  /** Removes whatever `takeIfFree` and `append` wrote for these requests, and stops writes that arrive late. */
  abandon(requests: readonly ClaimRequest[]): Promise<void>;
}

export function newOwnClaim(request: ClaimRequest, key: string, position: number, token: number): OwnClaim {
  return { key, position, mode: request.mode, limit: request.limit, request, token, state: 'waiting', hint: undefined };
}
