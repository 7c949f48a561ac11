/** How a lock is held: alone, with other readers, or as one of up to `limit`. */
export type Mode = 'exclusive' | 'shared' | 'semaphore';

/** What a claim asks for. `limit` is 0 unless the mode is `'semaphore'`. */
export interface ModeAndLimit {
  readonly mode: Mode;
  readonly limit: number;
}

/** Why a request may not join a queue. */
export type Refusal = { readonly state: 'busy' } | { readonly state: 'mismatch'; readonly limit: number };

/** Whether claims of these two modes can ever hold a lock together. */
export function canShare(mode: Mode | undefined, other: Mode): boolean {
  return mode === other && mode !== 'exclusive';
}

/**
 * The admission rule, behind every kind of lock: may the first waiter in a queue join its holders?
 * Queues are FIFO, so the holders are always at the head, and all of one mode.
 */
export function admits(holderMode: Mode | undefined, holderCount: number, next: ModeAndLimit): boolean {
  if (holderCount === 0) return true;
  return canShare(holderMode, next.mode) && (next.mode === 'shared' || holderCount < next.limit);
}

/**
 * A queue refuses a semaphore claim whose limit differs from `queueLimit` (0 if it has no semaphore claims), and a
 * try-lock that would have to wait.
 */
export function refusalOf(
  { limit, mayQueue }: { readonly limit: number; readonly mayQueue: boolean },
  queueLimit: number,
  isAdmitted: boolean,
): Refusal | undefined {
  if (limit > 0 && queueLimit > 0 && limit !== queueLimit) return { state: 'mismatch', limit: queueLimit };
  return mayQueue || isAdmitted ? undefined : { state: 'busy' };
}

/** How many claims at the front of a queue hold the lock. */
export function countHolders(queue: readonly ModeAndLimit[]): number {
  const firstWaiter = queue.findIndex((claim, ahead) => !admits(queue[0]?.mode, ahead, claim));
  return firstWaiter === -1 ? queue.length : firstWaiter;
}
