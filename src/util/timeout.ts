import { setTimeout as sleep } from 'node:timers/promises';
import { LockError, StoreUnavailableError } from '../errors.js';
import { reasonOf } from './text.js';

/** How long the store has to answer. With `MOMENT_MS` for cleaning up, a caller hears within 5 s. */
export const REQUEST_TIMEOUT_MS = 4600;
/** How long a call that has already failed waits for a last answer, or for its claim to be removed. */
export const SHORT_TIMEOUT_MS = 250;

export function ignore(): void {}

/** Settles like `call`, or rejects when the time is up. Only `keepAlive` holds the process open meanwhile. */
export function withTimeout<T>(call: Promise<T>, { ms = REQUEST_TIMEOUT_MS, keepAlive = false } = {}): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error('no answer in time')), ms);
    if (!keepAlive) timer.unref();
    call.then(
      (value) => {
        clearTimeout(timer);
        resolve(value);
      },
      (error: unknown) => {
        clearTimeout(timer);
        reject(error);
      },
    );
  });
}

/** The result of something that is nice to have, if it comes in time. */
export function bestEffort<T>(ms: number, call: Promise<T>): Promise<T | undefined> {
  return withTimeout(call, { ms, keepAlive: true }).catch(() => undefined);
}

export function unavailable(store: string, cause: unknown): LockError {
  if (cause instanceof LockError) return cause;
  return new StoreUnavailableError(`The ${store} store is unavailable: ${reasonOf(cause)}`, { cause });
}

/** Repeats a call until it is answered, a final error comes, or the time is up. */
export async function retryUntil<T>(store: string, attempt: () => Promise<T>, ms = REQUEST_TIMEOUT_MS): Promise<T> {
  const deadline = performance.now() + ms;
  const backoff = new Backoff();
  for (;;) {
    try {
      return await withTimeout(attempt(), { ms: Math.max(1, deadline - performance.now()), keepAlive: true });
    } catch (error) {
      const pause = backoff.next();
      if (error instanceof LockError || performance.now() + pause + SHORT_TIMEOUT_MS > deadline) {
        throw unavailable(store, error);
      }
      await sleep(pause);
    }
  }
}

const SHORTEST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;

/** Pauses that grow for as long as failures keep coming, with jitter so that clients do not return in step. */
export class Backoff {
  #pause = 0;
  #lastFailure = 0;

  next(): number {
    const now = performance.now();
    if (now - this.#lastFailure > 4 * LONGEST_PAUSE_MS) this.#pause = 0;
    this.#lastFailure = now;
    this.#pause = Math.min(LONGEST_PAUSE_MS, this.#pause * 2 || SHORTEST_PAUSE_MS);
    return this.#pause * (0.5 + Math.random() / 2);
  }
}

export interface Deferred<T> {
  readonly promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function defer<T>(): Deferred<T> {
  let resolve!: Deferred<T>['resolve'];
  let reject!: Deferred<T>['reject'];
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

export const RESOLVED: Promise<void> = Promise.resolve();
