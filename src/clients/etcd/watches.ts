import { defer, ignore } from '../../util/promises.js';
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

interface Watched {
  started(revision: number): void;
  changed(event: WatchEvent): void;
  broke(error: unknown): void;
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
    const cancel = this.#start(key, isFinal !== undefined, {
      started: (revision) => (isFinal || revision !== seenAt) && void read().catch(result.reject),
      // A member that is catching up may report events of an earlier key with the same name.
      changed: ({ isDeletion, revision, pair }) => revision > created && saw(isDeletion, pair.value),
      broke: result.reject,
    });
    return { result: result.promise.finally(cancel), cancel };
  }

  /** Gives a function that cancels the watch. */
  watchRange(keys: Keys, { started, deleted, broke }: DeletionListener<KeyValue>): () => void {
    return this.#start(keys, false, {
      started,
      changed: ({ pair }) => (pair.created > 0 ? deleted(pair) : broke()),
      broke,
    });
  }

  close(error = new Error('the watches were closed')): void {
    this.#stream?.then((stream) => stream.close(), ignore);
    this.#stream = undefined;
    const all = [...this.#watched.values()];
    this.#watched.clear();
    for (const watched of all) watched.broke(error);
  }

  #start(keys: Keys, wantsPuts: boolean, watched: Watched): () => void {
    const id = ++this.#lastId;
    this.#watched.set(id, watched);
    this.#stream ??= this.#open();
    this.#stream.then((stream) => stream.send(startWatch(id, keys, wantsPuts)), ignore);
    return () => this.#cancel(id);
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

  #cancel(id: number): void {
    if (this.#watched.delete(id)) this.#stream?.then((stream) => stream.send(cancelWatch(id)), ignore);
  }

  #receive(message: Message): void {
    const { id, revision, isStarted, isCancelled, events } = readWatchResponse(message);
    const watched = this.#watched.get(id);
    // The server compacted events that a watch had yet to send, or rejected a new watch, as for a stale auth token.
    if (isCancelled && (watched || isStarted)) this.close();
    else if (isStarted) watched?.started(revision);
    else for (const event of events) watched?.changed(event);
  }
}
