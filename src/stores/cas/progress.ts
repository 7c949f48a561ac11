import { performance } from '../../util/timers.js';

const MIN_POLL_MS = 5;
/** The longest pause between two reads, for the next in line. It is twice that further back, and again with `watch`. */
const MAX_POLL_MS = 500;

/** How far back a lease's first waiter is and how fast it moves up, and so when it should read its queue again. */
export class Progress {
  /** How many leases must release first. 0 while there is no waiter. */
  distance = 0;
  readonly #canWatch: boolean;
  /** When the queue was last seen to move, and how long each lease's turn then took. */
  #movedAt = 0;
  #turnMs = 0;
  /** The shortest such turn. It doubles at each new wait, so that an old one is forgotten. */
  #fastestTurnMs = Infinity;

  constructor(canWatch: boolean) {
    this.#canWatch = canWatch;
  }

  moveTo(distance: number): void {
    if (distance === this.distance) return;
    const now = performance.now();
    if (distance > this.distance) this.#fastestTurnMs *= 2;
    else {
      this.#turnMs = (now - this.#movedAt) / (this.distance - distance);
      this.#fastestTurnMs = clamp(this.#turnMs, 1, this.#fastestTurnMs);
    }
    this.#movedAt = now;
    this.distance = distance;
  }

  /** The pause after a read at `readAt`. */
  pollMs(readAt: number, watchedSince: number | undefined): number {
    const { distance } = this;
    if (distance === 0) return Infinity;
    const maxMs = MAX_POLL_MS * (distance > 1 ? 2 : 1);
    // A new watch can take a while to start, and misses what happens until then.
    if (watchedSince !== undefined) return clamp(readAt - watchedSince, 4 * MIN_POLL_MS * distance, 2 * maxMs);
    // Behind waiters that watch, a turn can be many times shorter than one that waited for a poll.
    const turnMs = this.#canWatch ? Math.min(this.#turnMs, this.#fastestTurnMs) : this.#turnMs;
    // Well under the time until its turn, since one that oversleeps makes the queue look slow to all the others.
    const ms = Math.max((turnMs * (distance - 0.5)) / 3, (readAt - this.#movedAt) / 4);
    return clamp(ms, MIN_POLL_MS * Math.ceil(distance / 2), maxMs);
  }
}

export function clamp(value: number, min: number, max: number): number {
  return Math.min(Math.max(value, min), max);
}
