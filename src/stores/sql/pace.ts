/** How far the front of a queue has moved, in how long. */
export interface Pace {
  readonly tokens: number;
  readonly ms: number;
}

const OLD_WEIGHT = 0.6;
const MAX_RATIO = 2;

/**
 * Averages a new stretch in. It leans to the faster: a waiter that expects too slow a queue oversleeps and so slows it,
 * and the others learn that. So one stall counts for little, and a slow past is soon forgotten.
 */
export function withStretch(pace: Pace | undefined, stretch: Pace): Pace {
  if (pace === undefined) return stretch;
  const cappedMs = (slow: Pace, fast: Pace): number => Math.min(slow.ms, slow.tokens * MAX_RATIO * msPerToken(fast));
  return {
    tokens: pace.tokens * OLD_WEIGHT + stretch.tokens,
    ms: cappedMs(pace, stretch) * OLD_WEIGHT + cappedMs(stretch, pace),
  };
}

export function msPerToken({ tokens, ms }: Pace): number {
  return ms / tokens;
}
