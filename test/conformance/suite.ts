import { expect } from 'vitest';
import type { Scene } from './scene.js';
import type { Faults } from './target.js';

export type Check = (title: string, body: (scene: Scene) => Promise<unknown>) => void;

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
    body: (scene: Scene, faults: Faults) => Promise<unknown>,
  ): void;
  exactOrder: boolean;
}

/** For tests about loss. The least that every store grants. */
export const SHORT = { lease: 2000 };
/** For all others. No stall loses it, and it outlasts every wait, so no expiry can hide a claim that was left. */
export const LONG = { lease: 40_000 };

/** What a busy machine may add to a promised time. */
export const NOISE_MS = 1500;
/** Promise 4 allows a second, and the server's tick, beyond the lease. */
export const RECOVERY_MS = 1000 + 500 + NOISE_MS;

/** Milliseconds on the monotonic clock that all processes of this machine share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);

export const aborted = (signal: AbortSignal) =>
  new Promise((resolve) => (signal.aborted ? resolve(null) : signal.addEventListener('abort', resolve)));

/** A promise that the test settles by hand. */
export function gate<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => {
    open = resolve;
  });
  return Object.assign(opened, { open });
}

/** Lets a call run on while the test does something else. `settledAt` is set once it has ended, either way. */
export function background<T>(call: Promise<T>): Promise<T> & { settledAt?: number } {
  const settle = () => Object.assign(call, { settledAt: now() }) && undefined;
  call.then(settle, settle);
  return call;
}

/** The call's own outcome, unless it takes longer than this. */
export function within<T>(ms: number, call: Promise<T>): Promise<T> {
  const late = new Error(`The call took more than ${ms} ms.`);
  return new Promise((resolve, reject) => {
    const timer = setTimeout(reject, ms, late);
    call.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** For what must come without waiting for a long lease to end. */
export const promptly = <T>(call: Promise<T>) => within(5000, call);

export function expectRising(tokens: readonly number[]) {
  expect(tokens.every(Number.isSafeInteger)).toBe(true);
  expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
}
