// ZooKeeper and etcd keep each lock's queue themselves: claims are only ever appended, and vanish with their lease.
// A detachable claim can pass to another lease, but keeps its key, because waiters trust the deletion of a key.
// `Queues` is what the shared code in this folder needs from either server.

import type { DeletionListener } from '../../clients/ensemble/deletions.js';
import type { ModeAndLimit } from '../../store/admission.js';
import type { ClaimRequest, DetachedLease, DetachResult, HeldClaim } from '../../store/contract.js';
import type { Liveness } from '../../store/failure-detector.js';

/** How long to wait before retrying a failed watch or confirmation. */
export const RETRY_MS = 100;

/** With more claims than this, a queue is long: it is worth some work not to read it. */
export const LONG_QUEUE = 64;
/** Up to this limit, a semaphore's waiter watches every claim whose departure could admit it. */
const SMALL_LIMIT = 8;

/** Whether a claim's value says that it waits, until `announce` tells the waiters behind it otherwise. */
export function isLargeSemaphore({ limit }: ModeAndLimit): boolean {
  return limit > SMALL_LIMIT;
}

/** A claim of any lease, or even of another library. */
export interface Claim extends ModeAndLimit {
  /** Unique within its queue, and within its lease. */
  readonly key: string;
  /** Claims with consecutive positions are neighbours in the queue. NaN if unknown. */
  readonly position: number;
  /** On etcd, a revision at which it existed. */
  readonly seenAt?: number;
}

/** A claim of this lease. */
export interface OwnClaim extends Claim {
  readonly request: ClaimRequest;
  readonly token: number;
  /** `'admitted'`: nothing blocks it any more, but no read has yet confirmed that it still exists. */
  state: 'waiting' | 'admitted' | 'held' | 'leaving';
  /** Written for the next waiter by the time that this claim is removed. */
  hint: HandoffHint | undefined;
}

/** Saves the next waiter from reading a long queue. It never goes stale, because claims ahead can only leave. */
export interface HandoffHint {
  /** The key of the claim that left it. */
  readonly of: string;
  /** The keys of all claims that can still be ahead of that one. */
  readonly ahead: readonly string[];
}

export interface WatchResult {
  /** If false, the claim is still there, but will announce nothing more: it holds, or is an older client's. */
  readonly isGone: boolean;
  readonly hint: HandoffHint | undefined;
}

export interface Watch {
  /** Rejects if the watch breaks. */
  readonly result: Promise<WatchResult>;
  cancel(): void;
}

export interface WatchOptions {
  readonly wantsHint: boolean;
  /** Also end the watch once the claim's value does not say that it waits. */
  readonly whileWaiting: boolean;
}

export interface Appended {
  readonly claims: OwnClaim[];
  /** The queue after they joined, if it was read. With `isFirst` and only readers, it may leave out all but `claims`. */
  readonly queue: Claim[] | undefined;
  /** In place of a queue that would have taken a long read: whether the first claim is known to have to wait. */
  readonly isBlocked?: boolean;
}

/** A queue in order, as far as one of the lease's waiters. It leaves out only what these fields say. */
export interface Excerpt {
  readonly claims: Claim[];
  /** How many of the waiters it covers. It has each of those that still exists. */
  readonly covered: number;
  /** There may be more claims before the first. Then `claims` is enough to block the first waiter. */
  readonly lacksHead: boolean;
  /** Other readers may be left out anywhere. Then the waiters that it covers are all readers. */
  readonly lacksReaders: boolean;
}

/** What a queue had at some moment during a call. */
export interface Sample {
  /** In order. All of a short queue, and any part of a long one. */
  readonly claims: Claim[];
  /** The queue had at least this many. */
  readonly count: number;
}

export interface Queues {
  /** Adds a claim for each request that would hold at once, but may skip any request. The names all differ. */
  takeIfFree(requests: readonly ClaimRequest[]): Promise<(OwnClaim | undefined)[]>;
  /** Appends claims to one queue, in order. `isFirst` if the lease has no waiter there, and so must read the queue. */
  append(requests: readonly ClaimRequest[], isFirst: boolean): Promise<Appended>;
  /** Reads enough of a queue to refuse a try-lock. A `count` of `enough` would settle that by itself. */
  sample(name: string, enough: number): Promise<Sample>;
  /** Deletes the detachable claim with `key` if its owner has gone or its ttl is over. `'dead'` if it is gone now. */
  evict(name: string, key: string): Promise<Liveness>;
  /** A claim's queue at least as far as that claim, as it was at some moment after the claim joined. */
  readUpTo(claim: OwnClaim): Promise<Claim[]>;
  /** Reads the claims near the first of these waiters, which are in queue order, and near any others at no more cost. */
  readNear(waiters: readonly OwnClaim[]): Promise<Excerpt>;
  /** The `seq` of the only request of this lease that could have the key. No I/O. */
  seqOf(key: string): number | undefined;
  /** Watches a claim that was ahead of `claim`. It evicts a detachable one when that is due. */
  watch(claim: OwnClaim, blocker: Claim, options: WatchOptions): Watch;
  /** Reports the key of each claim that leaves the queue of `claim`, with one watch. Gives a function that cancels it. */
  watchQueue(claim: OwnClaim, listener: DeletionListener<string>): () => void;
  /** Those of the keys, which were ahead of `claim`, that have gone. Sees every deletion from before the call. */
  departed(claim: OwnClaim, keys: readonly string[]): Promise<string[]>;
  /** Writes an admitted claim's hint now, so that `remove` need not wait for that. */
  writeHintEarly?(claim: OwnClaim): void;
  /** Rewrites the values of claims that hold, with their hints, so that they no longer say that they wait. Idempotent. */
  announce(claims: readonly OwnClaim[]): Promise<void>;
  /** Those of the claims that the server no longer has, or not as this lease's. It reads each one. */
  missing(claims: readonly OwnClaim[]): Promise<OwnClaim[]>;
  /**
   * Lists the lease's keys on the server, and removes those that belong to no current request. Gives the claims that
   * were not listed. Only `missing` can prove that they are gone.
   */
  reconcile(claims: readonly OwnClaim[]): Promise<OwnClaim[]>;
  /** Leaves a detachable claim alone if it is no longer this lease's. A queue in which the lease `hasWaiter` stays in use. */
  remove(claims: readonly OwnClaim[], hasWaiter?: (name: string) => boolean): Promise<void>;
  /** `'gone'` if the claim is not this lease's, even if that is because an earlier try detached it. */
  detach(claim: OwnClaim, to: DetachedLease): Promise<DetachResult>;
  /** Call once a claim has been detached. */
  forget(request: ClaimRequest): void;
  /** The claim's request has the stored memo. */
  adopt(claim: HeldClaim, from: string): Promise<OwnClaim | undefined>;
  /** The lease that now has the detachable holder with this token. */
  ownerOf(claim: HeldClaim): Promise<string | undefined>;
  /** Removes whatever `takeIfFree`, `append` and `adopt` wrote for these requests, and stops writes that arrive late. */
  abandon(requests: readonly ClaimRequest[]): Promise<void>;
}
