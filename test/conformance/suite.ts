import { expect } from 'vitest';
import type { Check, Fixture } from '../support/fixture.js';
import type { Faults } from './target.js';

/** Ways to add a test, by what it needs. A target that lacks that does not get the test. */
export interface Suite {
  check: Check;
  withNetwork: Check;
  withProcesses: Check;
  withManyProcesses: Check;
  /** For a load that would disturb other tests. Like `withManyProcesses`, it leaves out variants. */
  alone: Check;
  /** For a fault of the whole server. The test has a store of its own, and its clients have default settings. */
  withOwnStore(
    fault: Exclude<keyof Faults, 'start'>,
    title: string,
    body: (fixture: Fixture, faults: Faults) => Promise<unknown>,
  ): void;
  exactOrder: boolean;
}

/** For tests in which a lock is lost. The shortest lease that every store grants. */
export const SHORT = { lease: 2000 };

/** What a busy machine may add to a promised time. */
export const NOISE_MS = 1500;
/** Promise 4 allows a second, and the server's tick, beyond the lease. */
export const RECOVERY_MS = 1000 + 500 + NOISE_MS;

export function expectRising(tokens: readonly number[]) {
  expect(tokens.every(Number.isSafeInteger)).toBe(true);
  expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
}
