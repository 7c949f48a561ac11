import type { Diagnosis } from '../../store/contract.js';

/** A database with linearizable compare-and-swap. `casStore` builds a whole store on it. */
export interface CasAdapter {
  /** Names the store in messages and events, such as `'mongodb'`. */
  readonly kind: string;
  /** Called once for each `Locks`. It writes nothing. If `signal` aborts meanwhile, close what was opened. */
  connect(namespace: string, signal: AbortSignal): Promise<CasRecords>;
}

/**
 * The records of one namespace. Every call is linearizable, and an acknowledged write is never lost. A call that
 * rejects may still take effect, even much later. A `LockError` reaches callers at once, and any other is retried.
 * A call's `signal` aborts if it is given up: after 4 s with no answer, or at `close`. An adapter may ignore that.
 */
export interface CasRecords {
  get(key: string, signal: AbortSignal): Promise<CasRecord | undefined>;
  /**
   * A quicker `get`, which need not be linearizable: only a `put` over its version follows. Offer it if `get` takes as
   * long as a write, or a client that writes a name without a pause can keep the others from joining its queue.
   * It must soon show the latest write, since that `put` is tried again until it does.
   */
  peek?(key: string, signal: AbortSignal): Promise<CasRecord | undefined>;
  /**
   * Writes only if the record has `ifVersion`, or is missing when that is undefined. Gives the new version, or
   * undefined if the condition failed. `holder` names the lock's holder, in text that is safe for tools to print.
   */
  put(
    key: string,
    value: string,
    ifVersion: string | undefined,
    signal: AbortSignal,
    holder?: string,
  ): Promise<string | undefined>;
  /**
   * Deletes only that version, which is gone for good after either answer. True means that the key had no record at
   * some moment of the call, whoever deleted it.
   */
  delete(key: string, ifVersion: string, signal: AbortSignal): Promise<boolean>;
  /**
   * A page of the records whose key has the prefix, in any order. `cursor` is the last page's `next`. The pages include
   * each record that exists throughout. Repeats, and records without the prefix, are ignored. A prefix has at least a
   * key's kind, such as `lock/`.
   */
  list(prefix: string, cursor: string | undefined, signal: AbortSignal): Promise<CasPage>;
  /**
   * Follows one stream of changes to these keys, or to every key under `lock/` if undefined, until it ends or `signal`
   * aborts. One that settles has its signal aborted, and is opened again after a pause. Without this, waiters poll.
   * A stream that passes every value on may skip those that contain none of the `markers`, which are letters and digits.
   */
  watch?(
    keys: readonly string[] | undefined,
    changed: CasChanged,
    signal: AbortSignal,
    markers: readonly string[],
  ): Promise<void>;
  /** How many streams a client's lease has, and for how many keys each: 1 and 32 by default. Beyond that, one takes all. */
  readonly watchLimits?: { readonly streams: number; readonly keys: number } | undefined;
  /** What `watch` calls a key, in `keys` and to `changed`, if its events have only a name that is made from the key. */
  watchedAs?(key: string): string;
  /** The largest value that a record can have, in bytes of UTF-8. A queue that would be larger is refused. */
  readonly maxValueBytes?: number | undefined;
  /** The most calls that one client has in flight, 256 by default. Renewals come on top, so that they never wait. */
  readonly maxInFlight?: number | undefined;
  diagnose?(signal: AbortSignal): Promise<Diagnosis>;
  /** Closes what `connect` opened. */
  close?(): Promise<void>;
}

export interface CasRecord {
  /** Any well-formed text of up to 1,024 bytes. Keys differ if their bytes do. */
  readonly key: string;
  readonly value: string;
  /** Changes at every write, and never repeats for a key, even after the record has been deleted. */
  readonly version: string;
  /**
   * The time since the last write, at least, by the database's own clock. Without it, a client must watch a dead
   * holder for a whole lease before it can take its lock. A ticket then works until some client has watched it for its
   * whole ttl, and marks expire by the clients' wall clocks.
   */
  readonly ageMs?: number | undefined;
}

export interface CasPage {
  readonly records: readonly CasRecord[];
  /** Any text but the empty one, if there may be more. */
  readonly next?: string | undefined;
}

/**
 * Reports a write. This is only a hint, which may be lost or repeated. Pass what was `written`, if that is at hand and
 * can never be rolled back, and a waiter enters without a read. Pass no key once a stream has opened, if
 * it misses earlier writes.
 */
export type CasChanged = (key?: string, written?: CasWrite) => void;

export type CasWrite = Pick<CasRecord, 'value' | 'version'>;

/**
 * For an adapter to throw when the database asks it to slow down. The call is sent again after the pause, during which
 * the client sends only renewals.
 */
export class ThrottledError extends Error {
  override readonly name = 'ThrottledError';
  readonly retryAfterMs: number;

  constructor(retryAfterMs: number) {
    super('the server is throttling this client');
    this.retryAfterMs = retryAfterMs;
  }
}
