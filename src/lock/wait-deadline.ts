import { REQUEST_TIMEOUT_MS, SHORT_TIMEOUT_MS } from '../util/timeout.js';
import { type SelfWait, selfWaitError } from './nesting.js';
import type { AcquireOptions } from './options.js';
import type { Hold } from './request.js';

const abortListeners = new WeakMap<AbortSignal, Set<() => void>>();

/** Adds one listener to a signal however many calls share it. Node warns at ten, and scans them all to add one. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = abortListeners.get(signal) ?? new Set();
  if (listeners.size === 0) {
    abortListeners.set(signal, listeners);
    signal.addEventListener('abort', tellListeners);
  }
  listeners.add(listener);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) signal.removeEventListener('abort', tellListeners);
  };
}

function tellListeners(this: AbortSignal): void {
  for (const listener of abortListeners.get(this) ?? []) listener();
}

/** Applies one call's `wait` and `signal` to the holds that it is asking for. */
export class Patience {
  /** Once true, each ask is the last. */
  isSpent: boolean;
  readonly #signal: AbortSignal | undefined;
  readonly #stopListening: (() => void) | undefined;
  readonly #stopWatchingUntil: (() => void) | undefined;
  #holds: readonly Hold[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor({ waitMs, hasOwnWait, signal, until }: AcquireOptions, selfWait: SelfWait | undefined) {
    this.isSpent = waitMs === 0;
    this.#signal = signal;
    if (waitMs === 0) this.#timer = setTimeout(() => this.#giveUp(), REQUEST_TIMEOUT_MS);
    else if (waitMs !== Infinity) this.#hurryAt(performance.now() + waitMs);
    else if (selfWait && !hasOwnWait) this.#failSelfWaitLater(selfWait);
    if (until?.aborted) this.#hurryAt(0);
    this.#stopWatchingUntil = until && onAbort(until, () => this.#hurryAt(0));
    this.#stopListening =
      signal &&
      onAbort(signal, () => {
        for (const hold of this.#holds) hold.fail(signal.reason);
      });
  }

  /** Call before the holds ask. */
  watch(holds: readonly Hold[]): void {
    this.#signal?.throwIfAborted();
    this.#holds = holds;
    for (const hold of holds) hold.hurried = this.isSpent;
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#stopListening?.();
    this.#stopWatchingUntil?.();
  }

  /** Repeats, because an array may be between two of its names at that moment. */
  #failSelfWaitLater(selfWait: SelfWait): void {
    this.#timer = setTimeout(() => {
      this.#failSelfWaitLater(selfWait);
      const waiting = this.#holds.find(({ isWaiting }) => isWaiting);
      const blocker = waiting && selfWait.blocker(waiting.name);
      if (blocker) for (const hold of this.#holds) hold.fail(selfWaitError(blocker));
    }, selfWait.limitMs);
  }

  /** A queued hold is busy now. One that awaits an answer gets a moment more, since that says which error is true. */
  #hurryAt(deadline: number): void {
    clearTimeout(this.#timer);
    // Node's timers count from the start of the turn, so they can fire early.
    const left = deadline - performance.now();
    if (left > 0) {
      this.#timer = setTimeout(() => this.#hurryAt(deadline), Math.ceil(left));
      return;
    }
    this.isSpent = true;
    this.#timer = setTimeout(() => this.#giveUp(), SHORT_TIMEOUT_MS);
    for (const hold of this.#holds) hold.hurry();
  }

  #giveUp(): void {
    this.#timer = setTimeout(() => this.#giveUp(), SHORT_TIMEOUT_MS);
    for (const hold of this.#holds) {
      const error = hold.isWaiting && hold.overdue();
      if (error) hold.fail(error);
    }
  }
}
