/** How a lock is held: alone, with other readers, or as one of up to `limit`. */
export type Mode = 'exclusive' | 'shared' | 'semaphore';

/** What a claim asks for. `limit` is 0 unless the mode is `'semaphore'`. */
export interface ModeAndLimit {
  readonly mode: Mode;
  readonly limit: number;
}

/**
 * The one rule behind every kind of lock: may the first waiter in a queue join its holders?
 * Nobody passes a waiter, so the holders are always the front of the queue, and all of one mode.
 */
export function admits(holderMode: Mode | undefined, holderCount: number, next: ModeAndLimit): boolean {
  if (holderCount === 0) return true;
  if (next.mode !== holderMode) return false;
  return next.mode === 'shared' || holderCount < next.limit;
}

/** How many claims at the front of a queue hold the lock. */
export function countHolders(queue: readonly ModeAndLimit[]): number {
  const firstWaiter = queue.findIndex((claim, ahead) => !admits(queue[0]?.mode, ahead, claim));
  return firstWaiter === -1 ? queue.length : firstWaiter;
}
