import type { Locks } from '../../../src/index.js';
import { until } from '../../support/until.js';

/** Waits until the lock has a waiter. Read through the waiter's client, it follows the replies to its earlier calls. */
export function untilQueued(locks: Locks, name: string) {
  return until(async () => (await locks.inspect(name)).waiters.length > 0, { what: `a waiter for ${name}` });
}
