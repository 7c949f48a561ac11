// ZooKeeper and etcd keep each lock's queue themselves: claims are only ever appended, and vanish with their lease.
// This is what the logic in this folder needs from either.

import type { ModeAndLimit } from '../../store/admission.js';
import type { ClaimRequest } from '../../store/contract.js';

/** A place in a queue: anyone's, even another library's. */
export interface Claim extends ModeAndLimit {
  /** Never the same for two entries of one queue, or of one lease. */
  readonly key: string;
  /** Nothing has joined between entries with consecutive places. NaN where that cannot be told. */
  readonly position: number;
}

/** An entry of this lease. */
export interface OwnClaim extends Claim {
  readonly request: ClaimRequest;
  readonly token: number;
  /** `'admitted'`: nothing blocks it any more, but the server has yet to confirm that it is still there. */
  state: 'waiting' | 'admitted' | 'held' | 'leaving';
  /** Left for the next in line when the claim is removed. */
  hint: HandoffHint | undefined;
}

/** Saves the next in a long line from reading the line. Once true, it stays true. */
export interface HandoffHint {
  /** The key of the claim that left it. */
  readonly of: string;
  /** The keys of all that can still be ahead of that claim. */
  readonly ahead: readonly string[];
}

export interface Watch {
  /** Resolves when the entry has gone, with a note if one is at hand. Rejects if the watch breaks. */
  readonly gone: Promise<HandoffHint | undefined>;
  cancel(): void;
}

export interface Queues {
  /** Adds a claim for each ask whose queue is empty, and may pass over any ask. The names all differ. */
  takeIfFree(requests: readonly ClaimRequest[]): Promise<(OwnClaim | undefined)[]>;
  /** Appends claims to one queue, in order. */
  append(requests: readonly ClaimRequest[]): Promise<OwnClaim[]>;
  /** A queue, as it was at some moment during the call. */
  read(name: string): Promise<Claim[]>;
  /** A claim's queue at least as far as that claim, as it was at some moment after the claim joined. */
  readUpTo(claim: OwnClaim): Promise<Claim[]>;
  /** Watches an entry that was ahead of the claim. */
  watch(claim: OwnClaim, key: string, wantsHint: boolean): Watch;
  /** Those of the claims that the server no longer has. It reads each one. */
  missing(claims: readonly OwnClaim[]): Promise<OwnClaim[]>;
  /**
   * Lists all that the lease has on the server, and removes what belongs to no current ask. Gives those of the claims
   * that were not listed, which only `missing` can prove to be gone.
   */
  reconcile(claims: readonly OwnClaim[]): Promise<OwnClaim[]>;
  remove(claims: readonly OwnClaim[]): Promise<void>;
  /** Removes whatever `take` and `join` have left of these asks, or could yet leave. */
  abandon(requests: readonly ClaimRequest[]): Promise<void>;
}

export function newOwnClaim(request: ClaimRequest, key: string, position: number, token: number): OwnClaim {
  return { key, position, mode: request.mode, limit: request.limit, request, token, state: 'waiting', hint: undefined };
}

/** The part of a key that says whose claim it is and of what kind, so that a list of keys is enough to judge a queue. */
export function tagOf(leaseId: string, number: number, { mode, limit }: ModeAndLimit): string {
  return `${leaseId}-${number}-${mode === 'semaphore' ? `s${limit}` : mode === 'shared' ? 'r' : 'x'}`;
}

interface Tag extends ModeAndLimit {
  readonly leaseId: string;
  readonly number: number;
}

const TAG = /^(?:_c_)?([\da-f]{24})-(\d+)-(?:(x)|r|s(\d+))(?:$|@|-lock-)/;

/** Undefined for another library's key. */
export function parseTag(key: string): Tag | undefined {
  const [, leaseId, number, exclusive, limit] = TAG.exec(key) ?? [];
  if (leaseId === undefined) return undefined;
  const mode = exclusive ? 'exclusive' : limit ? 'semaphore' : 'shared';
  return { leaseId, number: Number(number), mode, limit: Number(limit ?? 0) };
}

/** The tag in the last part of a path, if it is one of this lease's claims. */
export function ownTag(leaseId: string, path: string): Tag | undefined {
  const tag = parseTag(path.slice(path.lastIndexOf('/') + 1));
  return tag?.leaseId === leaseId ? tag : undefined;
}

/** Another library's entry counts as exclusive, which is safe whatever it means to its owner. */
export function claimOf(key: string, position: number): Claim {
  const { mode = 'exclusive', limit = 0 } = parseTag(key) ?? {};
  return { key, position, mode, limit };
}
