import { setTimeout } from '../../util/timers.js';
import { Departures } from './departures.js';
import { Predecessors } from './predecessors.js';
import {
  type Claim,
  type Excerpt,
  type HandoffHint,
  isLargeSemaphore,
  LONG_QUEUE,
  type OwnClaim,
  type Queues,
  RETRY_MS,
  type Watch,
  type WatchResult,
} from './queues.js';

/** Watching this few predecessors one by one is quicker than reading a long queue. */
const FEW_PREDECESSORS = 8;

export interface WatcherOwner {
  readonly queues: Pick<Queues, 'readUpTo' | 'readNear' | 'watch' | 'watchQueue' | 'departed'>;
  /** This lease's claim with the key, if it is tracked. Its removal is reported to `drop`, so it needs no watch. */
  own(key: string): OwnClaim | undefined;
  admitted(claim: OwnClaim): void;
  /** One read has shown both that an admitted claim exists, and that nothing blocks it. */
  confirmed(claim: OwnClaim): void;
  vanished(claim: OwnClaim): void;
}

/**
 * A local copy of a queue in which this lease waits. Nobody joins ahead of a claim, so a stale copy can only have too
 * many predecessors. A claim that the copy admits is therefore safe to grant, if it still exists. The queue is FIFO, so
 * only the lease's first waiter watches its blockers. The copy can have gaps. Nothing behind a gap is admitted until a
 * read or a hint has closed it.
 */
export class QueueWatcher {
  readonly #owner: WatcherOwner;
  readonly #watches = new Map<string, Watch>();
  /** What the watches in `#watches` were set with. */
  #whileWaiting = false;
  /** Blockers that will not announce that they hold. Behind one of these, a waiter watches the whole queue. */
  readonly #silent = new WeakSet<Claim>();
  #departures: Departures | undefined;
  /** Removed claims that `#queue` may still list. */
  readonly #removed = new WeakSet<Claim>();
  /** Claims in `#queue` that may have unread claims directly ahead. */
  #afterGap = new WeakSet<Claim>();
  /** The claims before `#queue[#next]`, which is the lease's first waiter if it has one. */
  #predecessors = new Predecessors();
  #queue: readonly Claim[] = [];
  #next = 0;
  #isLong = false;
  #isReading = false;
  #retryTimer: NodeJS.Timeout | undefined;

  constructor(owner: WatcherOwner) {
    this.#owner = owner;
  }

  /** The last known claim, or undefined if the lease has no waiter here. */
  get last(): Claim | undefined {
    return this.#next < this.#queue.length ? this.#queue.at(-1) : undefined;
  }

  /** Starts again from a newer copy of the whole queue. */
  reset(queue: readonly Claim[]): void {
    this.#afterGap = new WeakSet();
    this.#isLong = false;
    this.#predecessors = new Predecessors();
    this.#queue = [];
    this.#next = 0;
    this.extend(queue);
  }

  /** `afterGap` are those of the new claims that may not directly follow the one before. */
  extend(queue: readonly Claim[], afterGap: readonly Claim[] = []): void {
    for (const claim of afterGap) this.#afterGap.add(claim);
    this.#queue = this.#queue.slice(this.#next).concat(queue);
    this.#next = 0;
    this.#isLong ||= this.#predecessors.size + this.#queue.length > LONG_QUEUE;
    this.#advance();
  }

  /** Call once the server has removed claims of this lease, and `own` no longer gives them. */
  drop(claims: readonly OwnClaim[]): void {
    for (const claim of claims) {
      this.#predecessors.delete(claim.key);
      this.#removed.add(claim);
    }
    this.#advance();
  }

  /** Admits what it can, and moves the watches to the blockers of the first waiter. */
  #advance(): void {
    const waiter = this.#admit();
    const blockers = waiter ? this.#blockers(waiter) : [];
    const mayRead = !this.#isReading && !this.#retryTimer;
    if (waiter && mayRead && this.#predecessors.hidesBlockers(waiter)) void this.#readGap();
    const whileWaiting = waiter !== undefined && isLargeSemaphore(waiter) && blockers?.[0]?.mode === 'semaphore';
    const wanted = new Map(blockers?.map((claim) => [claim.key, claim]));
    for (const [key, watch] of this.#watches) {
      if (whileWaiting === this.#whileWaiting && wanted.delete(key)) continue;
      this.#watches.delete(key);
      watch.cancel();
    }
    this.#whileWaiting = whileWaiting;
    for (const blocker of wanted.values()) if (waiter && !this.#owner.own(blocker.key)) this.#watch(waiter, blocker);

    const others = blockers ? [] : this.#predecessors.keys().filter((key) => !this.#owner.own(key));
    if (waiter && others.length > 0) {
      this.#departures ??= this.#watchQueue(waiter);
      this.#departures.cover(waiter, others);
    } else {
      this.#departures?.cancel();
      this.#departures = undefined;
    }
  }

  /** Undefined if the waiter must watch the whole queue. */
  #blockers(waiter: OwnClaim): Claim[] | undefined {
    if (this.#predecessors.hidesBlockers(waiter)) return [];
    const blockers = this.#predecessors.blockers(waiter);
    return isLargeSemaphore(waiter) && blockers?.some((claim) => this.#silent.has(claim)) ? undefined : blockers;
  }

  /** Admits waiters in order, and gives the first that must still wait. */
  #admit(): OwnClaim | undefined {
    for (; this.#next < this.#queue.length; this.#next++) {
      const next = this.#queue[this.#next] as Claim;
      if (this.#afterGap.delete(next)) this.#predecessors.pushGap();
      if (this.#removed.has(next)) continue;
      const claim = this.#owner.own(next.key);
      if (claim?.state === 'waiting') {
        if (!this.#predecessors.admits(claim)) return claim;
        claim.state = 'admitted';
        claim.hint = this.#hintFor(claim);
        this.#owner.admitted(claim);
      }
      this.#predecessors.push(next);
    }
    return undefined;
  }

  /** None if the waiters that will watch the claim are all this lease's own, or if a hint would not save a read. */
  #hintFor(claim: OwnClaim): HandoffHint | undefined {
    if (!this.#isLong || this.#predecessors.size > LONG_QUEUE || claim.mode === 'shared') return undefined;
    const watcherCount = Math.min(claim.limit || 1, LONG_QUEUE);
    const behind = this.#queue.slice(this.#next + 1, this.#next + 1 + watcherCount);
    return behind.filter(({ key }) => this.#owner.own(key)).length === watcherCount
      ? undefined
      : { of: claim.key, ahead: this.#predecessors.keys() };
  }

  #watch(waiter: OwnClaim, blocker: Claim): void {
    const { key } = blocker;
    const watch = this.#owner.queues.watch(waiter, blocker, {
      wantsHint: this.#isLong,
      whileWaiting: this.#whileWaiting,
    });
    this.#watches.set(key, watch);
    const ended = (): boolean => this.#watches.get(key) === watch && this.#watches.delete(key);
    watch.result.then(
      (result) => ended() && this.#blockerChanged(blocker, result),
      () => ended() && this.#retrySoon(),
    );
  }

  #watchQueue(waiter: OwnClaim): Departures {
    return new Departures(this.#owner.queues, waiter, {
      left: (keys) => {
        for (const key of keys) if (!this.#owner.own(key)) this.#predecessors.delete(key);
        this.#advance();
      },
      broke: () => {
        this.#departures = undefined;
        // Read as well, because a server can be set up to refuse this kind of watch.
        this.#retrySoon(true);
      },
    });
  }

  #blockerChanged(blocker: Claim, { isGone, hint }: WatchResult): void {
    const hasHint = hint !== undefined && this.#predecessors.prune(hint);
    if (isGone) this.#predecessors.delete(blocker.key);
    else this.#silent.add(blocker);
    const waiter = this.#admit();
    // Unwatched predecessors may have left too, and one read finds them all.
    const areFew = this.#isLong && this.#predecessors.isComplete && this.#predecessors.size <= FEW_PREDECESSORS;
    const shouldRead = !hasHint && !areFew && !this.#isReading;
    if (waiter && shouldRead && this.#blockers(waiter)?.some(({ key }) => this.#isUnwatched(key))) {
      void this.#reread(waiter);
    } else this.#advance();
  }

  #isUnwatched(key: string): boolean {
    return !this.#watches.has(key) && !this.#owner.own(key);
  }

  async #reread(waiter: OwnClaim): Promise<void> {
    if (!this.#predecessors.isComplete) return this.#readGap();
    this.#isReading = true;
    const earlier = this.#predecessors.keys();
    let isFirst = false;
    try {
      const queue = await this.#owner.queues.readUpTo(waiter);
      const present = new Set(queue.map(({ key }) => key));
      isFirst = queue[0]?.key === waiter.key;
      if (!present.has(waiter.key)) this.#owner.vanished(waiter);
      for (const key of earlier) if (!present.has(key)) this.#predecessors.delete(key);
    } catch {
      // The watches find the same departures, but one at a time.
    }
    this.#isReading = false;
    this.#advance();
    if (isFirst && waiter.state === 'admitted') this.#owner.confirmed(waiter);
  }

  /** If the read fails, the waiters keep their places, and it is tried again. */
  async #readGap(): Promise<void> {
    this.#isReading = true;
    const waiters = this.#queue.slice(this.#next).flatMap(({ key }) => this.#owner.own(key) ?? []);
    const excerpt = await this.#owner.queues.readNear(waiters).catch(() => this.#retrySoon());
    if (excerpt) this.#replaceHead(waiters.slice(0, excerpt.covered), excerpt);
    this.#isReading = false;
    this.#advance();
    const [first] = waiters;
    const isFirst = excerpt && !excerpt.lacksHead && !excerpt.lacksReaders && excerpt.claims[0]?.key === first?.key;
    if (isFirst && first?.state === 'admitted') this.#owner.confirmed(first);
  }

  /** Replaces the copy as far as the last of `waiters`, unless it has moved past that. */
  #replaceHead(waiters: readonly OwnClaim[], { claims, lacksHead, lacksReaders }: Excerpt): void {
    const last = waiters.at(-1) as OwnClaim;
    const index = this.#queue.indexOf(last, this.#next);
    if (index === -1) return;
    const unseen = new Map(waiters.map((waiter) => [waiter.key, waiter]));
    const head = claims.slice(0, claims.findLastIndex(({ key }) => unseen.has(key)) + 1);
    const rest = this.#queue.slice(index + 1);
    this.#queue = [...head.map((claim) => this.#owner.own(claim.key) ?? claim), ...rest];
    this.#next = 0;
    this.#predecessors = new Predecessors(lacksReaders);
    if (lacksHead) this.#predecessors.pushGap();
    this.#isLong ||= lacksHead || head.length > LONG_QUEUE;
    for (const waiter of waiters) this.#afterGap.delete(waiter);
    for (const { key } of head) unseen.delete(key);
    // The head stops at the last waiter that still exists, so claims after that one may be unread.
    if (rest[0] && unseen.has(last.key)) this.#afterGap.add(rest[0]);
    for (const waiter of unseen.values()) this.#owner.vanished(waiter);
  }

  #retrySoon(shouldRead = false): void {
    this.#retryTimer ??= setTimeout(() => {
      this.#retryTimer = undefined;
      const waiter = shouldRead && !this.#isReading && this.#admit();
      if (waiter) void this.#reread(waiter);
      else this.#advance();
    }, RETRY_MS).unref();
  }
}
