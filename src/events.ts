import { channel } from 'node:diagnostics_channel';
import type { Mode } from './store/admission.js';

/** What every event about a lock carries. */
export interface LockEvent {
  /** The same object in all the events of one call, for use as a `WeakMap` key. */
  readonly call: object;
  /** The kind of store, such as `'redis'`. */
  readonly store: string;
  /** The names that the call asked for. */
  readonly names: readonly string[];
  /** The mode that it asked for. */
  readonly mode: Mode;
}

/** The message that each `node:diagnostics_channel` channel carries. */
export interface LockEvents {
  /** A call has started. */
  'fencepost:wait': LockEvent;
  /** It has the lock. There is a token for each name. */
  'fencepost:grant': LockEvent & { readonly waitMs: number; readonly tokens: readonly number[] };
  /** It ended without the lock. There is no `error` if the lock was just busy. */
  'fencepost:miss': LockEvent & { readonly waitMs: number; readonly error: unknown };
  /** The holder lost the lock. Its release still follows. */
  'fencepost:loss': LockEvent & { readonly heldMs: number; readonly error: Error };
  /** The holder released the lock. */
  'fencepost:release': LockEvent & { readonly heldMs: number };
  /** A call to the store failed, and will be retried if it still matters. */
  'fencepost:trouble': { readonly store: string; readonly error: unknown };
}

const wait = channel('fencepost:wait');
const grant = channel('fencepost:grant');
const miss = channel('fencepost:miss');
const loss = channel('fencepost:loss');
const release = channel('fencepost:release');
const trouble = channel('fencepost:trouble');
const CALL_CHANNELS = [wait, grant, miss, loss, release];

export function publishStoreError(store: string, error: unknown): void {
  trouble.publish({ store, error } satisfies LockEvents['fencepost:trouble']);
}

/** Publishes the events of one call. */
export class CallEvents {
  readonly #event: LockEvent;
  #since = performance.now();

  /** Undefined when nobody subscribes, so that events then cost nothing. */
  static start(store: string, names: readonly string[], mode: Mode): CallEvents | undefined {
    const isSubscribed = CALL_CHANNELS.some(({ hasSubscribers }) => hasSubscribers);
    return isSubscribed ? new CallEvents({ call: {}, store, names, mode }) : undefined;
  }

  private constructor(event: LockEvent) {
    this.#event = event;
    wait.publish(event);
  }

  granted(tokens: readonly number[]): void {
    const waitMs = this.#elapsed();
    this.#since += waitMs;
    grant.publish({ ...this.#event, waitMs, tokens } satisfies LockEvents['fencepost:grant']);
  }

  missed(error: unknown): void {
    miss.publish({ ...this.#event, waitMs: this.#elapsed(), error } satisfies LockEvents['fencepost:miss']);
  }

  lost(error: Error): void {
    loss.publish({ ...this.#event, heldMs: this.#elapsed(), error } satisfies LockEvents['fencepost:loss']);
  }

  released(): void {
    release.publish({ ...this.#event, heldMs: this.#elapsed() } satisfies LockEvents['fencepost:release']);
  }

  #elapsed(): number {
    return performance.now() - this.#since;
  }
}
