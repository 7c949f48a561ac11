import type { Notices } from './database.js';
import type { LocalQueue } from './local-queue.js';

/**
 * Decides when a lease listens. PostgreSQL wakes every listener for each notice, whatever its channel, so a hand-off
 * would cost as much as there are clients. A lease therefore listens only while it has a waiter near the front of a
 * queue. Those further back poll, as where there are no notices.
 */
export class Subscription {
  readonly #notices: Notices | undefined;
  /** The queues whose waiters rely on notices. */
  readonly #near = new Set<LocalQueue>();

  constructor(notices: Notices | undefined) {
    this.#notices = notices;
  }

  /** Whether the queue's waiters may poll slowly. */
  covers(queue: LocalQueue): boolean {
    return this.#near.has(queue) && this.#notices?.haveArrived === true;
  }

  /** Before an append that is not expected to land far back. */
  beforeJoin(): void {
    this.#notices?.listenWithNextCall();
  }

  beforePoll(queues: readonly LocalQueue[]): void {
    if (this.#notices && queues.some((queue) => queue.isNearFront())) this.#notices.listenWithNextCall();
  }

  /** Only a poll takes notices from a queue that has waiters, since only then is the next poll's time set again. */
  afterRead(queues: Iterable<LocalQueue>, isPoll: boolean): void {
    if (!this.#notices) return;
    let isFarBack = false;
    for (const queue of queues) {
      const isWaiting = queue.waiting.size > 0;
      if (queue.isNearFront()) this.#near.add(queue);
      else if (isPoll || !isWaiting) this.#near.delete(queue);
      if (isWaiting && !this.#near.has(queue)) queue.wasFarBack = true;
      isFarBack ||= queue.wasFarBack;
    }
    // After a wait in a short queue, it stays subscribed for the next.
    if (isFarBack || this.#near.size > 0) this.update();
  }

  /** Call when a queue has no waiters left. */
  leave(queue: LocalQueue): void {
    this.#near.delete(queue);
  }

  /** Call now and then too, since a new connection has no subscription, and an idle lease needs none. */
  update(): void {
    if (this.#near.size > 0) this.#notices?.listen();
    else this.#notices?.unlistenWithNextCall();
  }
}
