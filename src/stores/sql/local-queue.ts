import type { ClaimRequest } from '../../store/contract.js';
import { firstToken, type QueueHead } from './queue-head.js';

/** A claim that is in the store, and was not granted as it went in. */
export interface Waiter {
  readonly ask: ClaimRequest;
  readonly token: number;
  readonly line: LocalQueue;
  readonly since: number;
  /** How many claims of the lease had queued before it. Replies can come out of order, so `seq` does not say. */
  readonly arrival: number;
  state: 'waiting' | 'held' | 'vanished';
}

const QUICKEST_POLL_MS = 1;
const SLOWEST_POLL_MS = 300;
/** Once a wake-up has come through, polls are only for lost ones and dead holders. */
const QUICKEST_POLL_WITH_PUSH_MS = 20;
/** How often the leases at the front of a queue that stands still are examined. */
const SUSPICION_MS = 400;

/** One lease's claims on one name, and what it has seen of that queue's progress. */
export class LocalQueue {
  readonly name: string;
  /** In token order, but for a claim whose add timed out, until it is abandoned. */
  readonly waiting = new Set<Waiter>();
  /** Counts those that now hold, too. */
  size = 0;
  /** The lowest token at the last read. No lower one can appear. */
  minToken = 0;
  #readAt = performance.now();
  #movedAt = this.#readAt;
  #msPerToken = 0;
  #suspectedIn = -1;

  constructor(name: string) {
    this.name = name;
  }

  observe(front: QueueHead): void {
    const now = performance.now();
    const head = firstToken(front);
    if (head > this.minToken && head !== Infinity) {
      // The estimate is slow to rise. Else one late poll would slow the queue, and so make the others' polls late too.
      const slowest = Math.max(this.#msPerToken * 1.1, 0.25);
      if (this.minToken > 0) this.#msPerToken = Math.min(slowest, (now - this.#readAt) / (head - this.minToken));
      this.minToken = head;
      this.#movedAt = now;
    }
    this.#readAt = now;
  }

  /**
   * Half the time that the queue should take to reach the waiter, and longer the longer it has stood still. But a late
   * poll adds at most a quarter to the wait so far.
   */
  pollMs({ token, since }: Waiter, hasPush: boolean): number {
    const now = performance.now();
    const expected = Math.max(((token - this.minToken) * this.#msPerToken) / 2, (now - this.#movedAt) / 4);
    const quickest = hasPush ? QUICKEST_POLL_WITH_PUSH_MS : QUICKEST_POLL_MS;
    return Math.max(quickest, Math.min(SLOWEST_POLL_MS, expected, (now - since) / 4));
  }

  /** True now and then while the queue stands still. All lines keep the same time, so that they share one query. */
  shouldCheckBlockers(): boolean {
    const now = performance.now();
    const period = Math.floor(now / SUSPICION_MS);
    if (period === this.#suspectedIn || now - this.#movedAt < SUSPICION_MS / 8) return false;
    this.#suspectedIn = period;
    return true;
  }
}
