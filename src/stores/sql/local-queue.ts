import type { ClaimRequest, Successor } from '../../store/contract.js';
import { performance } from '../../util/timers.js';
import { msPerToken, type Pace, withStretch } from './pace.js';
import type { Permits } from './permit-count.js';
import { MAX_LIMIT_TO_COUNT } from './permits.js';
import { firstToken, type HeadProbe, type QueueHead } from './queue-head.js';

/** One of the lease's claims in the store. */
export interface LocalClaim {
  readonly seq: number;
  readonly token: number;
  /** Such a claim may stay in the queue after it has left the lease, so it neither has a `Successor` nor is one. */
  readonly isDetachable: boolean;
  /** Its `Successor`. */
  next?: Waiter | undefined;
  /** For a successor: the removal of the claims ahead of it. Until that ends, it is not at the head of its queue. */
  handOver?: Promise<unknown> | undefined;
}

/** A claim that was not taken while its name was free. */
export interface Waiter extends LocalClaim {
  readonly claim: ClaimRequest;
  /** The token of the claim that was directly ahead when it joined, or 0. */
  readonly ahead: number;
  readonly successor: Successor | undefined;
  readonly queue: LocalQueue;
  readonly since: number;
  /** How many claims of the lease had queued before it. Replies can come out of order, so `seq` does not say. */
  readonly arrival: number;
  /** As last read. The core may have let a waiting successor in already. */
  state: 'waiting' | 'held' | 'vanished';
  /** Whether its row may say that it waits. See permits.ts. */
  isPosted: boolean;
}

/** Two replies can come together, and a pace of 0 would never rise. */
const MIN_STRETCH_MS = 1;
const MIN_POLL_MS = 1;
const MAX_POLL_MS = 300;
/** Once notices are known to arrive, polls are only for lost ones and for dead holders. */
const MIN_POLL_WITH_NOTICES_MS = 20;
const MAX_POLL_WITH_NOTICES_MS = 1250;
/** What a hand-off is taken to last, and for at most how many, until the queue has been seen to move. */
const GUESSED_MS_PER_TOKEN = 1;
const MAX_GUESSED_TOKENS = 64;
/** How often the leases that block a queue that is not moving are checked for expiry. */
const BLOCKER_CHECK_MS = 400;
/** Polls come closer together as a detached blocker nears its end, down to this. */
const MIN_EXPIRY_POLL_MS = 10;

/** A listener is woken by every notice in its database, which costs the server a small part of a poll. */
const PLACES_TO_LISTEN = 16;
/** In a slow queue notices are rare, so it listens from further back: this many places for each ms of a hand-off. */
const PLACES_TO_LISTEN_PER_MS = 2;

/** What a wait on a name found out, for the next. From its own first reads alone, a waiter misjudges the pace. */
export interface WaitHistory {
  readonly pace: Pace;
  readonly waitedMs: number;
  readonly wasFarBack: boolean;
  readonly endedAt: number;
}

/** This lease's claims in one name's queue, and how fast it has seen that queue move. */
export class LocalQueue {
  readonly name: string;
  /** In token order, except that a claim whose add timed out may be out of place until it is abandoned. */
  readonly waiting = new Set<Waiter>();
  /** Those of its claims that have yet to post that they wait. */
  readonly toPost = new Set<Waiter>();
  /** The claim that joined last, even if it has left. */
  last: Waiter | undefined;
  /** Includes the claims that now hold. */
  size = 0;
  /** The lowest token at the last read. No lower one can appear. */
  minToken = 0;
  /** Whether its first waiter has been too far back to listen. */
  wasFarBack = false;
  /** The highest token that is taken to hold. Infinity if readers hold, since they may all leave at once. */
  #front = 0;
  /** From the first token to `#front`, at the last count of a semaphore's permits. */
  #permitSpan = 0;
  #lastCount: Permits | undefined;
  /** When the first of the detached leases that block it expires. */
  #blockerExpiresAt = Infinity;
  readonly #joinedAt = performance.now();
  #readAt = this.#joinedAt;
  #movedAt = this.#joinedAt;
  /** When a read first showed `#front`. */
  #frontAt = this.#joinedAt;
  /** Undefined until the queue has been seen to move. */
  #pace: Pace | undefined;
  readonly #lastWaitMs: number;
  #shortestLeaseMs = 0;
  #lastCheckedPeriod = -1;

  constructor(name: string, history?: WaitHistory) {
    this.name = name;
    this.#pace = history?.pace;
    this.#lastWaitMs = history?.waitedMs ?? 0;
  }

  /** Undefined if it has never seen the queue move. */
  history(): WaitHistory | undefined {
    if (this.#pace === undefined) return undefined;
    const waitedMs = this.#readAt - this.#joinedAt;
    return { pace: this.#pace, waitedMs, wasFarBack: this.wasFarBack, endedAt: performance.now() };
  }

  push(waiter: Waiter, shortestLeaseMs: number): void {
    this.waiting.add(waiter);
    if (waiter.claim.limit > MAX_LIMIT_TO_COUNT) this.toPost.add(waiter);
    this.last = waiter;
    this.size++;
    this.#shortestLeaseMs = shortestLeaseMs;
    // Only a store that lost its data hands out a token below one that was seen.
    if (waiter.token < this.minToken) this.minToken = 0;
  }

  /** False if it was no longer waiting. */
  stopWaiting(waiter: Waiter): boolean {
    this.toPost.delete(waiter);
    return this.waiting.delete(waiter);
  }

  /** With `mayTrustPosts`, the read does not count permits if it is plain that the first waiter has none. */
  probe(mayTrustPosts: boolean): HeadProbe {
    const [first] = this.waiting;
    const isLarge = mayTrustPosts && first !== undefined && first.claim.limit > MAX_LIMIT_TO_COUNT;
    return {
      name: this.name,
      minToken: this.minToken,
      waiterToken: isLarge ? first.token : undefined,
      lastCount: this.#lastCount,
    };
  }

  observe(head: QueueHead): void {
    const now = performance.now();
    const token = firstToken(head);
    if (token === Infinity || token < this.minToken) return;
    if (token > this.minToken) [this.#movedAt, this.#blockerExpiresAt] = [now, Infinity];
    this.minToken = token;
    const { first, lastPermitToken, holders } = head;
    if (holders > 0) this.#lastCount = head;
    if (token === first.semaphore && lastPermitToken > 0) this.#permitSpan = lastPermitToken - token;
    const front = token === first.shared ? Infinity : token + (token === first.semaphore ? this.#permitSpan : 0);
    const moved = front - this.#front;
    if (this.#front > 0 && Number.isFinite(moved) && moved > 0)
      this.#pace = withStretch(this.#pace, { tokens: moved, ms: Math.max(now - this.#frontAt, MIN_STRETCH_MS) });
    if (front !== this.#front) this.#frontAt = now;
    this.#front = front;
    this.#readAt = now;
  }

  blockerExpiresIn(ms: number): void {
    this.#blockerExpiresAt = performance.now() + ms;
  }

  /** Whether, by the pace since the last read, its first waiter is now so near the front that notices pay. */
  isNearFront(): boolean {
    const [first] = this.waiting;
    if (first === undefined) return false;
    // Its polls may not count the permits, and so do not know where the front is.
    if (first.claim.limit > MAX_LIMIT_TO_COUNT) return true;
    const tokenMs = this.#pace && msPerToken(this.#pace);
    const movedSinceRead = tokenMs ? (performance.now() - this.#readAt) / tokenMs : 0;
    // Other names draw tokens too.
    const tokensPerPlace = Math.max(1, first.token - first.ahead);
    const places = (this.#distanceOf(first) - movedSinceRead) / tokensPerPlace;
    const handOffMs = Math.max(tokensPerPlace * (tokenMs ?? 0), this.#readAt - this.#movedAt);
    return places <= Math.max(PLACES_TO_LISTEN, handOffMs * PLACES_TO_LISTEN_PER_MS);
  }

  #distanceOf({ claim, ahead }: Waiter): number {
    return claim.mode === 'shared' ? 0 : Math.max(0, ahead - this.#front);
  }

  /** The delay before the next poll. The core may wait half as long again, and an expiry sends no notice. */
  pollMs(waiter: Waiter, hasNotices: boolean): number {
    const untilExpiryMs = waiter.ahead > this.#front ? Infinity : this.#blockerExpiresAt - performance.now();
    return Math.min(this.#usualPollMs(waiter, hasNotices), Math.max(untilExpiryMs / 1.5, MIN_EXPIRY_POLL_MS));
  }

  /**
   * The waiter that is next polls at a quarter of the time since the queue moved. One
   * further back sleeps for half the time that the queue should take to reach it, so late polls do not feed on each
   * other. Distances are in tokens, which other names draw too, but so is the pace.
   */
  #usualPollMs(waiter: Waiter, hasNotices: boolean): number {
    const { claim, since } = waiter;
    const now = performance.now();
    const [waitedMs, stillMs] = [now - since, now - this.#movedAt];
    const distance = this.#distanceOf(waiter);
    if (hasNotices && claim.mode !== 'semaphore') {
      // A release that ran while the claim joined has missed it. Further back, only dead claims can hold it up, and
      // two slow polls take far less than their leases.
      const isMoving = distance > 0 && this.#readAt === this.#movedAt;
      if (isMoving) return clamp(this.#shortestLeaseMs / 8, MAX_POLL_MS, MAX_POLL_WITH_NOTICES_MS);
      return clamp(waitedMs * 3, MIN_POLL_WITH_NOTICES_MS, MAX_POLL_MS);
    }
    const expectedMs = this.#pace
      ? Math.min(
          (distance / 2 + 1 / 8) * msPerToken(this.#pace),
          distance > 0 ? waitedMs * 3 + this.#lastWaitMs : waitedMs / 4,
        )
      : distance && Math.max((Math.min(distance, MAX_GUESSED_TOKENS) * GUESSED_MS_PER_TOKEN) / 2, waitedMs);
    const minMs = hasNotices ? MIN_POLL_WITH_NOTICES_MS : MIN_POLL_MS;
    return clamp(Math.max(expectedMs, Math.min(stillMs, waitedMs) / 4), minMs, MAX_POLL_MS);
  }

  /** True at an expiry, and once a period while the queue is not moving. All queues share the periods, and a query. */
  shouldCheckBlockers(): boolean {
    const now = performance.now();
    if (now >= this.#blockerExpiresAt) return true;
    const period = Math.floor(now / BLOCKER_CHECK_MS);
    if (period === this.#lastCheckedPeriod || now - this.#movedAt < BLOCKER_CHECK_MS / 4) return false;
    this.#lastCheckedPeriod = period;
    return true;
  }
}

function clamp(value: number, min: number, max: number): number {
  return Math.max(min, Math.min(max, value));
}
