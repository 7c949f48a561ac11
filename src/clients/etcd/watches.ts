import { defer, ignore } from '../../util/promises.js';
import { clearTimeout, setTimeout } from '../../util/timers.js';
import type { DeletionListener } from '../ensemble/deletions.js';
import type { EtcdClient } from './client.js';
import type { Stream } from './grpc.js';
import type { Message } from './protobuf.js';
import {
  cancelWatch,
  get,
  type Keys,
  type KeyValue,
  readWatchResponse,
  startWatch,
  txn,
  type WatchEvent,
} from './requests.js';

const KEEP_MS = 1000;

interface Watched {
  started(revision: number): void;
  changed(event: WatchEvent): void;
  broke(error: unknown): void;
}

/** A watch that has had no event since the deletion at `deletedAt`, and so will report that of any later key. */
interface Kept {
  readonly deletedAt: number;
  /** Gives its id. */
  reuse(watched: Watched): number;
}

interface LastValue {
  readonly isGone: boolean;
  /** Empty if the deletion was not observed. */
  readonly value: string;
}

/** Watches keys, all on one stream. */
export class Watches {
  readonly #client: EtcdClient;
  readonly #watched = new Map<number, Watched>();
  readonly #kept = new Map<string, Kept>();
  #stream: Promise<Stream> | undefined;
  #lastId = 0;

  constructor(client: EtcdClient) {
    this.#client = client;
  }

  /**
   * `result` comes when the key is deleted, or has a value that is final. It rejects if the watch breaks. `seenAt` is a
   * revision at which the key existed.
   */
  watch(
    key: string,
    { created, seenAt }: { created: number; seenAt: number | undefined },
    isFinal?: (value: string) => boolean,
  ): { result: Promise<LastValue>; cancel(): void } {
    const result = defer<LastValue>();
    const saw = (isGone: boolean, value: string): void => {
      if (isGone || isFinal?.(value)) result.resolve({ isGone, value });
    };
    // Watches start at the current revision, as one from the past is up to 100 ms late. This read covers the gap.
    const read = async (): Promise<void> => {
      const pair = (await this.#client.call(txn([get(key)]))).results[0]?.found[0];
      if (pair?.created === created) saw(false, pair.value);
      else saw(true, '');
    };
    const watched: Watched = {
      started: (revision) => (isFinal || revision !== seenAt) && void read().catch(result.reject),
      changed: ({ isDeletion, revision, pair }) => {
        // A member that is catching up may report events of an earlier key with the same name.
        if (revision <= created) return;
        if (!isFinal) this.#keep(id, key, revision);
        saw(isDeletion, pair.value);
      },
      broke: result.reject,
    };
    const kept = isFinal ? undefined : this.#kept.get(key);
    const id =
      kept && kept.deletedAt < created ? kept.reuse(watched) : this.#start(key, isFinal !== undefined, watched);
    const cancel = (): void => this.#cancel(id, watched);
    return { result: result.promise.finally(cancel), cancel };
  }

  /** Gives a function that cancels the watch. */
  watchRange(keys: Keys, { started, deleted, broke }: DeletionListener<KeyValue>): () => void {
    const watched: Watched = { started, changed: ({ pair }) => (pair.created > 0 ? deleted(pair) : broke()), broke };
    const id = this.#start(keys, false, watched);
    return () => this.#cancel(id, watched);
  }

  close(error = new Error('the watches were closed')): void {
    this.#stream?.then((stream) => stream.close(), ignore);
    this.#stream = undefined;
    const all = [...this.#watched.values()];
    this.#watched.clear();
    for (const watched of all) watched.broke(error);
  }

  #start(keys: Keys, wantsPuts: boolean, watched: Watched): number {
    const id = ++this.#lastId;
    this.#watched.set(id, watched);
    this.#stream ??= this.#open();
    this.#stream.then((stream) => stream.send(startWatch(id, keys, wantsPuts)), ignore);
    return id;
  }

  /**
   * Keeps a watch that has fired, until its next event or `KEEP_MS`. Clients reuse their keys, so among those that take
   * turns, the next wait is often for the same one. That then costs no request.
   */
  #keep(id: number, key: string, deletedAt: number): void {
    const forget = (): void => {
      clearTimeout(timer);
      if (this.#kept.get(key) === kept) this.#kept.delete(key);
    };
    const end = (): void => {
      forget();
      this.#cancel(id, idle);
    };
    const reuse = (watched: Watched): number => {
      forget();
      this.#watched.set(id, watched);
      return id;
    };
    const timer = setTimeout(end, KEEP_MS).unref();
    const kept: Kept = { deletedAt, reuse };
    const idle: Watched = { started: ignore, changed: end, broke: end };
    this.#kept.set(key, kept);
    this.#watched.set(id, idle);
  }

  #open(): Promise<Stream> {
    const opening = this.#client.stream('Watch/Watch', (message) => {
      if (this.#stream === opening) this.#receive(message);
    });
    void opening
      .then((stream) => stream.ended)
      .catch(ignore)
      .then(() => this.#stream === opening && this.close());
    return opening;
  }

  /** Does nothing if the watch has passed to another listener. */
  #cancel(id: number, watched: Watched): void {
    if (this.#watched.get(id) !== watched) return;
    this.#watched.delete(id);
    this.#stream?.then((stream) => stream.send(cancelWatch(id)), ignore);
  }

  #receive(message: Message): void {
    const { id, revision, isStarted, isCancelled, events } = readWatchResponse(message);
    const watched = this.#watched.get(id);
    // The server compacted events that a watch had yet to send, or rejected a new watch, as for a stale auth token.
    if (isCancelled && (watched || isStarted)) this.close();
    else if (isStarted) watched?.started(revision);
    else for (const event of events) this.#watched.get(id)?.changed(event);
  }
}
