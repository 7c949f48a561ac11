import { type Deferred, defer, ignore } from '../../util/promises.js';
import type { EtcdClient } from './client.js';
import type { Stream } from './grpc.js';
import type { Message } from './protobuf.js';
import { cancelWatch, get, readWatchResponse, startWatch, txn } from './requests.js';

interface Watched {
  readonly key: string;
  readonly created: number;
  readonly gone: Deferred<string>;
}

/** Waits for keys to be deleted, all on one stream. */
export class Watches {
  readonly #client: EtcdClient;
  readonly #watched = new Map<number, Watched>();
  #stream: Promise<Stream> | undefined;
  #lastId = 0;

  constructor(client: EtcdClient) {
    this.#client = client;
  }

  /** `gone` gives the key's last value, or '' if the deletion was not observed. It rejects if the watch breaks. */
  watch(key: string, created: number): { gone: Promise<string>; cancel(): void } {
    const id = ++this.#lastId;
    const gone = defer<string>();
    this.#watched.set(id, { key, created, gone });
    this.#stream ??= this.#open();
    this.#stream.then((stream) => stream.send(startWatch(id, key)), ignore);
    return { gone: gone.promise, cancel: () => this.#cancel(id) };
  }

  close(error = new Error('the watches were closed')): void {
    this.#stream?.then((stream) => stream.close(), ignore);
    this.#stream = undefined;
    for (const { gone } of this.#watched.values()) gone.reject(error);
    this.#watched.clear();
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
    const { id, isStarted, isCancelled, deletions } = readWatchResponse(message);
    const watched = this.#watched.get(id);
    // The server compacted events that a watch had yet to send, or rejected a new watch, as for a stale auth token.
    if (isCancelled && (watched || isStarted)) this.close();
    else if (watched && isStarted) void this.#checkAlreadyDeleted(id, watched);
    else if (watched) {
      // A member that is catching up may report the deletion of an earlier key with the same name.
      const deletion = deletions.find(({ revision }) => revision > watched.created);
      if (!deletion) return;
      watched.gone.resolve(deletion.value);
      this.#cancel(id);
    }
  }

  /** Watches start at the current revision, as one from the past is up to 100 ms late. This read covers the gap. */
  async #checkAlreadyDeleted(id: number, { key, created, gone }: Watched): Promise<void> {
    try {
      const { results } = await this.#client.call(txn([get(key, { keysOnly: true })]));
      if (results[0]?.found[0]?.created === created) return;
      gone.resolve('');
    } catch (error) {
      gone.reject(error);
    }
    this.#cancel(id);
  }
}
