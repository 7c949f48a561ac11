import type { ClaimRequest, LeaseListener } from '../../store/contract.js';
import { ignore, SingleFlight } from '../../util/promises.js';
import { clearTimeout, performance, setTimeout } from '../../util/timers.js';
import { type Evictor, isOfDeadLease } from './evictor.js';
import type { QueuedClaim } from './layout.js';
import { clamp, Progress } from './progress.js';
import { distanceOf, holdsBehind, Queue } from './queue.js';
import { QueueWriter } from './queue-writer.js';
import type { Records } from './records.js';
import type { StopListening, Watcher } from './watcher.js';

/** How often a waiter considers reading its queue, or the leases ahead of it. Most ticks need no I/O. */
const TICK_MS = 250;
/** Each write costs the server something for every client that watches, so a waiter further back than this polls. */
const MAX_WATCH_DISTANCE = 32;
/** How long after the last hint a waiter reads those that it skipped, for each lease ahead of it, and at most. */
const QUIET_MS = 125;
const MAX_QUIET_MS = 750;

export interface QueueHost {
  readonly id: string;
  readonly records: Records;
  readonly watcher: Watcher | undefined;
  readonly evictor: Evictor;
  readonly listener: LeaseListener;
  /** The lease has no claim in this queue, as far as is known. */
  unused(name: string): void;
}

/** One lease's view of one name. It follows the queue while the lease has waiters, and tells them of their grants. */
export class LocalQueue {
  readonly writer: QueueWriter;
  readonly #name: string;
  readonly #host: QueueHost;
  readonly #evicting = new SingleFlight();
  readonly #progress: Progress;
  #queue = new Queue(undefined);
  /** The `seq` of each of the lease's waiters, and the index of the first. */
  #waiting = new Set<number>();
  #firstWaiter = -1;
  /** How many hints with no value are worth a read. 0 for none. */
  #hintsNeeded = 0;
  #readAt = 0;
  #hintAt = 0;
  #watch: { readonly since: number; readonly stop: StopListening } | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(name: string, host: QueueHost) {
    this.#name = name;
    this.#host = host;
    this.#progress = new Progress(host.watcher !== undefined);
    this.writer = new QueueWriter(host.records, name, { lease: host.id, settled: (queue) => this.#settled(queue) });
  }

  get hasClaims(): boolean {
    return this.#queue.claims.some(({ lease }) => lease === this.#host.id);
  }

  get holdsAlone(): boolean {
    const [first] = this.#queue.claims;
    return first?.lease === this.#host.id && first.mode === 'exclusive';
  }

  /** Evicts the dead leases that block the lease's first waiter. */
  evictBlockers(): Promise<void> {
    return this.#evicting.run(async () => {
      if (this.#firstWaiter >= 0) await this.#evict(this.#queue, this.#firstWaiter);
    });
  }

  /** The outcomes of try-locks that found the queue in their way. */
  async refuse(queue: Queue, requests: readonly ClaimRequest[]): Promise<('retry' | 'suspect' | 'busy')[]> {
    const { alive, hasEvicted } = await this.#evict(queue, queue.claims.length);
    const hasSuspects = alive.length < queue.claims.length;
    return requests.map((request) => {
      if (hasEvicted) return 'retry';
      return hasSuspects && holdsBehind(alive, request) ? 'suspect' : 'busy';
    });
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
    this.#unwatch();
  }

  async #evict(queue: Queue, count: number): Promise<{ alive: QueuedClaim[]; hasEvicted: boolean }> {
    const leases = await this.#host.evictor.evictAhead(queue, count, this.#host.id);
    const hasEvicted = [...leases.values()].includes('dead');
    if (hasEvicted) await this.writer.apply((latest) => latest.remove(isOfDeadLease(leases)));
    return { alive: queue.claims.filter(({ lease }) => (leases.get(lease) ?? 'alive') === 'alive'), hasEvicted };
  }

  #settled(queue: Queue | undefined): void {
    if (this.#isStopped) return;
    if (queue) this.#update(queue);
    if (!this.hasClaims) this.#host.unused(this.#name);
    if (this.#waiting.size === 0 && !this.#watch) return;
    this.#readAt = performance.now();
    this.#schedule();
    // After a failure, the timer paces the next try.
    if (queue) this.#readIfDue();
  }

  #update(queue: Queue): void {
    const { id, listener } = this.#host;
    const { claims, holderCount } = queue;
    const waited = this.#waiting;
    this.#queue = queue;
    this.#waiting = new Set();
    this.#firstWaiter = -1;
    const granted: QueuedClaim[] = [];
    for (const [index, claim] of claims.entries()) {
      if (claim.lease !== id) continue;
      if (index >= holderCount) {
        if (this.#waiting.add(claim.seq).size === 1) this.#firstWaiter = index;
      } else if (waited.has(claim.seq)) granted.push(claim);
    }

    const distance = distanceOf(claims, this.#firstWaiter);
    this.#progress.moveTo(distance);
    this.#hintsNeeded = this.holdsAlone ? 1 : distance;
    for (const { seq, token } of granted) listener.granted(seq, token);
    if (distance > MAX_WATCH_DISTANCE) this.#unwatch({ lingers: false });
    else if (distance > 0) this.#startWatch();
    else if (this.#watch && claims.length > 0 && claims.every(({ lease }) => lease === id)) this.#unwatch();
  }

  #startWatch(): void {
    const { watcher } = this.#host;
    if (this.#watch || !watcher) return;
    const stop = watcher.listen(this.writer.key, (written, hasOpened) => {
      this.writer.hint(written);
      // Any number of writes may have been missed.
      if (hasOpened) this.#hintsNeeded = Math.min(this.#hintsNeeded, 1);
      this.#hintAt = performance.now();
      if (!this.#isStopped) this.#readIfDue();
    });
    this.#watch = { since: performance.now(), stop };
  }

  #unwatch(options?: { lingers: boolean }): void {
    this.#watch?.stop(options);
    this.#watch = undefined;
  }

  /**
   * Each lease ahead leaves by a write of its own, so a waiter far back can skip that many hints that have no value. A
   * lone holder reads at each, so that its release is one write.
   */
  #readIfDue(): void {
    const { unreadHints } = this.writer;
    if (this.#hintsNeeded === 0 || unreadHints === 0) return;
    if (!this.#grantFromHint() && unreadHints >= this.#hintsNeeded) this.writer.refresh();
  }

  /**
   * False if the last hint had no value. A claim that has once held its lock holds it until it is removed, so an old
   * value will do.
   */
  #grantFromHint(): boolean {
    const announced = this.writer.announced();
    if (!announced) return false;
    const { claims, holderCount } = new Queue(announced.value);
    const granted = claims.slice(0, holderCount).filter(({ lease }) => lease === this.#host.id);
    for (const { seq, token } of granted) if (this.#waiting.has(seq)) this.#host.listener.granted(seq, token);
    const index = claims.findIndex(({ lease }, at) => at >= holderCount && lease === this.#host.id);
    const distance = Math.max(1, distanceOf(claims, index));
    if (index >= 0 && distance < this.#progress.distance) this.#progress.moveTo(distance);
    return true;
  }

  #schedule(): void {
    clearTimeout(this.#timer);
    if (this.#waiting.size === 0) return;
    const pollMs = this.#progress.pollMs(this.#readAt, this.#watch?.since);
    this.#tickIn(pollMs, this.#readAt + pollMs);
  }

  #tickIn(ms: number, pollAt: number): void {
    this.#timer = setTimeout(() => this.#tick(pollAt), clamp(ms, 0, TICK_MS)).unref();
  }

  #tick(pollAt: number): void {
    const now = performance.now();
    // One write can let many in, as an eviction does. So skipped hints are read once no more are coming. A waiter far
    // back allows longer for that, or all would read at every hand-off.
    const isQuiet =
      this.writer.unreadHints > 0 && now - this.#hintAt >= Math.min(QUIET_MS * this.#progress.distance, MAX_QUIET_MS);
    const isDue = now + 1 >= pollAt || (isQuiet && !this.#grantFromHint());
    if (isDue && !this.writer.isBusy) this.writer.refresh();
    this.#tickIn(isDue ? TICK_MS : pollAt - now, pollAt);
    this.evictBlockers().catch(ignore);
  }
}
