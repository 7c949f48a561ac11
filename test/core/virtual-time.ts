import { vi } from 'vitest';
import { SEED } from '../support/scale.js';

/** Puts timers and both clocks under the test's control, and makes the core's jitter depend only on the seed. */
export function useVirtualTime() {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setImmediate', 'Date', 'performance'], now: 1.8e12 });
  const { random } = Math;
  let draws = SEED - 1;
  Math.random = () => (++draws * 0.618034) % 1;
  return () => {
    Math.random = random;
    vi.useRealTimers();
  };
}

/** Unlike the `setTimeout` of node:timers/promises, it follows virtual time. */
export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

export const advance = (ms: number) => vi.advanceTimersByTimeAsync(ms);
