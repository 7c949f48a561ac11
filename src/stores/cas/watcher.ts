import { pagesOf } from '../../util/collections.js';
import { isFatal } from '../../util/retry.js';
import { sleep } from '../../util/sleep.js';
import { clearTimeout, performance, setTimeout } from '../../util/timers.js';
import { type CasChanged, type CasRecords, type CasWrite, ThrottledError } from './adapter.js';
import { MAX_PAUSE_MS } from './call-limiter.js';
import { ALL_MARKER, markerOf } from './layout.js';

const DEFAULT_LIMITS = { streams: 1, keys: 32 };
/** A key is watched for one to two of these after its last listener, so that a busy name keeps its stream. */
const LINGER_MS = 1000;
/** The least pause before a stream is opened again: after its end, and after an error that no retry can mend. */
const PAUSE_MS = 1000;
const FATAL_PAUSE_MS = 10_000;

type Listener = (written?: CasWrite, hasOpened?: boolean) => void;

/** By default the key `lingers`: it stays in its stream for a while, in case another listener comes. */
export type StopListening = (options?: { lingers: boolean }) => void;

interface Watched {
  readonly listeners: Set<Listener>;
  leftAt: number;
}

interface Stream {
  /** Undefined for all. */
  readonly keys: readonly string[] | undefined;
  /** Of the present try. */
  controller?: AbortController;
}

/** Keeps one lease's streams open for the keys that have listeners, and passes each change on to those. */
export class Watcher {
  readonly #adapter: CasRecords;
  readonly #markers: readonly string[];
  readonly #watched = new Map<string, Watched>();
  /** By their keys, as JSON. */
  #streams = new Map<string | undefined, Stream>();
  #arrangeTimer: NodeJS.Timeout | undefined;
  #lingerTimer: NodeJS.Timeout | undefined;
  #isClosed = false;

  /** Needs an adapter with `watch`. */
  constructor(adapter: CasRecords, lease: string) {
    this.#adapter = adapter;
    this.#markers = [markerOf(lease), ALL_MARKER];
  }

  listen(recordKey: string, listener: Listener): StopListening {
    const key = this.#adapter.watchedAs?.(recordKey) ?? recordKey;
    const watched = this.#watched.get(key) ?? { listeners: new Set(), leftAt: 0 };
    if (!this.#watched.has(key)) this.#arrangeSoon();
    this.#watched.set(key, watched);
    watched.listeners.add(listener);
    return ({ lingers } = { lingers: true }) => {
      if (!watched.listeners.delete(listener) || watched.listeners.size > 0) return;
      watched.leftAt = performance.now();
      if (lingers) return this.#dropIdleSoon();
      this.#watched.delete(key);
      this.#arrangeSoon();
    };
  }

  close(): void {
    this.#isClosed = true;
    this.#arrangeStreams();
  }

  #dropIdleSoon(): void {
    this.#lingerTimer ??= setTimeout(() => {
      this.#lingerTimer = undefined;
      for (const [key, { listeners, leftAt }] of this.#watched) {
        if (listeners.size > 0) continue;
        if (performance.now() - leftAt < LINGER_MS) this.#dropIdleSoon();
        else this.#watched.delete(key);
      }
      this.#arrangeStreams();
    }, LINGER_MS).unref();
  }

  /** The keys of one turn change the streams together. */
  #arrangeSoon(): void {
    this.#arrangeTimer ??= setTimeout(() => this.#arrangeStreams(), 0).unref();
  }

  /** A stream whose keys are still the same stays open. */
  #arrangeStreams(): void {
    clearTimeout(this.#arrangeTimer);
    this.#arrangeTimer = undefined;
    const old = this.#streams;
    this.#streams = new Map();
    for (const keys of this.#keysOfStreams()) {
      const id = JSON.stringify(keys);
      this.#streams.set(id, old.get(id) ?? { keys });
    }
    for (const [id, { controller }] of old) if (!this.#streams.has(id)) controller?.abort();
    for (const [id, stream] of this.#streams) if (!old.has(id)) void this.#follow(id, stream);
  }

  #keysOfStreams(): Stream['keys'][] {
    if (this.#isClosed) return [];
    const { streams, keys } = this.#adapter.watchLimits ?? DEFAULT_LIMITS;
    return this.#watched.size > streams * keys ? [undefined] : pagesOf([...this.#watched.keys()], keys);
  }

  async #follow(id: string | undefined, stream: Stream): Promise<void> {
    const changed: CasChanged = (key, written) => {
      if (key !== undefined) this.#wake(key, written);
      else for (const each of stream.keys ?? [...this.#watched.keys()]) this.#wake(each, undefined, true);
    };
    while (this.#streams.get(id) === stream) {
      let pauseMs = PAUSE_MS;
      stream.controller = new AbortController();
      try {
        await this.#adapter.watch?.(stream.keys, changed, stream.controller.signal, this.#markers);
      } catch (error) {
        // Waiters poll meanwhile, and their reads report the error.
        if (isFatal(error)) pauseMs = FATAL_PAUSE_MS;
        if (error instanceof ThrottledError && error.retryAfterMs > pauseMs) pauseMs = error.retryAfterMs;
      }
      stream.controller.abort();
      await sleep(Math.min(pauseMs, MAX_PAUSE_MS) * (1 + Math.random()), { keepAlive: false });
    }
  }

  #wake(key: string, written?: CasWrite, hasOpened?: boolean): void {
    for (const listener of this.#watched.get(key)?.listeners ?? []) listener(written, hasOpened);
  }
}
