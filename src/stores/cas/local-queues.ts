import { awaitAll } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import { bestEffort, SHORT_TIMEOUT_MS } from '../../util/timeout.js';
import { clearTimeout, setTimeout } from '../../util/timers.js';
import type { QueueValue } from './layout.js';
import { LocalQueue, type QueueHost } from './local-queue.js';
import type { TokenFloor } from './namespace.js';
import type { Stored } from './records.js';
import { Watcher } from './watcher.js';

/** A name is kept for one to two of these after its last use. Until then, taking it again is one write. */
const LINGER_MS = 1000;

/** The names that a lease uses. It drops each a while after its last use, and deletes its record if that is empty. */
export class LocalQueues {
  readonly #host: QueueHost;
  readonly #floor: TokenFloor;
  readonly #byName = new Map<string, LocalQueue>();
  /** The names that became unused in this period, and those that have been unused since the one before. */
  #recent = new Set<string>();
  #old = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(host: Omit<QueueHost, 'watcher' | 'unused'>, floor: TokenFloor) {
    const { adapter } = host.records;
    this.#host = {
      ...host,
      watcher: adapter.watch && new Watcher(adapter, host.id),
      unused: (name) => this.#unused(name),
    };
    this.#floor = floor;
  }

  peek(name: string): LocalQueue | undefined {
    return this.#byName.get(name);
  }

  /** The caller must use its writer at once, or it would never be dropped. */
  of(name: string): LocalQueue {
    let queue = this.#byName.get(name);
    if (!queue) {
      queue = new LocalQueue(name, this.#host);
      this.#byName.set(name, queue);
    }
    return queue;
  }

  /** Removes all the lease's claims. It keeps the stopped queues, or a call in flight would follow one again. */
  async close(): Promise<void> {
    const { id, watcher } = this.#host;
    const queues = [...this.#byName.values()];
    clearTimeout(this.#timer);
    for (const queue of queues) queue.stop();
    watcher?.close();
    const inUse = queues.filter(({ hasClaims, writer }) => hasClaims || writer.isBusy);
    await awaitAll(inUse.map(({ writer }) => writer.apply((queue) => queue.remove(({ lease }) => lease === id))));
    // An empty record is in nobody's way, so the sweep can have those that would delay the close.
    await bestEffort(SHORT_TIMEOUT_MS, this.#floor.deleteQueues(emptyRecords(queues)));
  }

  #unused(name: string): void {
    this.#old.delete(name);
    this.#recent.add(name);
    this.#timer ??= setTimeout(() => this.#dropOld(), LINGER_MS).unref();
  }

  #dropOld(): void {
    const dropped: LocalQueue[] = [];
    for (const name of this.#old) {
      const queue = this.#byName.get(name);
      if (!queue || queue.hasClaims || queue.writer.isBusy) continue;
      this.#byName.delete(name);
      queue.stop();
      dropped.push(queue);
    }
    [this.#old, this.#recent] = [this.#recent, new Set()];
    this.#timer = this.#old.size > 0 ? setTimeout(() => this.#dropOld(), LINGER_MS).unref() : undefined;
    // What fails is left to the sweep.
    this.#floor.deleteQueues(emptyRecords(dropped)).catch(ignore);
  }
}

function emptyRecords(queues: readonly LocalQueue[]): Stored<QueueValue>[] {
  return queues.flatMap(({ writer: { record } }) => (record?.value.claims.length === 0 ? record : []));
}
