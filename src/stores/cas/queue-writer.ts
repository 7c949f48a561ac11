import { ignore } from '../../util/promises.js';
import { performance, queueMicrotask } from '../../util/timers.js';
import type { CasWrite } from './adapter.js';
import { LOCK, type QueueValue } from './layout.js';
import { isLater, Queue } from './queue.js';
import { backOff, type Records, type Stored } from './records.js';

/** Releases let everyone else go on, so they back off less than adds. */
const MAX_RELEASE_CONFLICTS = 3;
/** Hints lag, so a client that went only by them could lose every race. */
const MAX_TRIES_BY_HINT = 2;

/** Changes a copy of the queue. It runs again on a new copy after each conflict, and only the last result counts. */
export type Change<Result> = (queue: Queue) => Result;

type ReadFloor = (maxAgeMs?: number) => Promise<number>;

/** A name that is always in use keeps up with the floor too, or pruning a fence table would reject all its holders. */
const RECENT_FLOOR_MS = 60_000;

const READ: Change<Queue> = (queue) => queue;

export interface WriterOwner {
  readonly lease: string;
  /** Gets the queue after each read or write, or undefined after a failure. */
  settled(queue: Queue | undefined): void;
}

interface PendingChange {
  readonly change: Change<unknown>;
  readonly readFloor: ReadFloor | undefined;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * Carries out one client's changes to one name's record, in order. Those that wait together go into one write. It
 * remembers the record, so that a write needs no read unless another client has written since.
 */
export class QueueWriter {
  readonly key: string;
  /** As last read or written. Undefined if it is missing, which is also the first guess. */
  record: Stored<QueueValue> | undefined;
  /** How many changes the database has announced since the last read or write began. */
  unreadHints = 0;
  /** What came with the last of them. It may be older than `record`. */
  #announced: CasWrite | undefined;
  readonly #records: Records;
  readonly #owner: WriterOwner | undefined;
  #pending: PendingChange[] = [];
  #isBusy = false;
  #isStale = false;

  constructor(records: Records, name: string, owner?: WriterOwner) {
    this.key = LOCK + name;
    this.#records = records;
    this.#owner = owner;
  }

  get isBusy(): boolean {
    return this.#isBusy;
  }

  hint(written: CasWrite | undefined): void {
    this.unreadHints++;
    this.#announced = written;
  }

  /** The record that came with the last hint. */
  announced(): Stored<QueueValue> | undefined {
    if (!this.#announced) return undefined;
    try {
      const { counter, claims } = JSON.parse(this.#announced.value);
      return { key: this.key, version: this.#announced.version, value: { counter, claims: [...claims] } };
    } catch {
      // A read reports a record that is not ours.
      return undefined;
    }
  }

  /**
   * Takes effect at one moment during the call, even if it changes nothing. With `readFloor`, the queue that it gets
   * has a counter.
   */
  apply<Result>(change: Change<Result>, readFloor?: ReadFloor): Promise<Result> {
    if (!this.#isBusy) queueMicrotask(() => void this.#drain());
    this.#isBusy = true;
    return new Promise((resolve, reject) => this.#pending.push({ change, readFloor, resolve, reject }));
  }

  read(): Promise<Queue> {
    return this.apply(READ);
  }

  /** Reads the queue in the background, unless a call that will do so is waiting. */
  refresh(): void {
    if (this.#pending.length === 0) this.read().catch(ignore);
  }

  async #drain(): Promise<void> {
    while (this.#pending.length > 0) {
      const batch: PendingChange[] = [];
      try {
        await this.#commit(batch);
      } catch (error) {
        this.#isStale = true;
        for (const { reject } of batch) reject(error);
        this.#owner?.settled(undefined);
      }
    }
    this.#isBusy = false;
  }

  /** Saves the read before a write, which checks the version anyway. */
  #takeAnnounced(): void {
    const announced = this.unreadHints > 0 && this.announced();
    if (!announced || !this.record) return;
    this.unreadHints = 0;
    if (!isLater(announced.value, this.record.value)) return;
    this.record = announced;
    this.#isStale = false;
  }

  /** Takes the pending changes into `batch`, at each attempt. */
  async #commit(batch: PendingChange[]): Promise<void> {
    for (let conflicts = 0, mustRead = false; ; ) {
      for (const pending of this.#pending.splice(0)) batch.push(pending);
      const isReadOnly = batch.every(({ change }) => change === READ);
      if (!isReadOnly && !mustRead && conflicts < MAX_TRIES_BY_HINT) this.#takeAnnounced();
      const isOld = this.#isStale || this.unreadHints > 0;
      // A write checks the version that it is based on, so only an answer without one needs a linearizable read.
      mustRead ||= !this.#records.adapter.peek || isReadOnly;
      const isFresh = isOld && mustRead;
      this.unreadHints = 0;
      if (isFresh) this.record = await this.#records.get(this.key);
      else if (isOld) this.record = await this.#records.peek(this.key);
      this.#isStale = true;

      const readFloor = batch.find((pending) => pending.readFloor)?.readFloor;
      if (readFloor && !this.record) {
        // A create can arrive at any later time, and no version stops it. So it carries no claim and no counter.
        this.record = await this.#records.put<QueueValue>(this.key, { claims: [] }, undefined);
        if (!this.record) continue;
      }
      const queue = new Queue(this.record?.value);
      if (readFloor) {
        const { counter } = queue;
        queue.counter = counter === undefined ? await readFloor() : Math.max(counter, await readFloor(RECENT_FLOOR_MS));
      }
      const results = batch.map(({ change }) => change(queue));

      if (queue.isChanged && this.record) {
        const sentAt = performance.now();
        const written = await this.#records.put(
          this.key,
          queue.toValue(this.#owner?.lease),
          this.record,
          queue.holderText,
        );
        if (!written) {
          mustRead = false;
          await backOff(readFloor ? conflicts++ : Math.min(conflicts++, MAX_RELEASE_CONFLICTS), sentAt);
          continue;
        }
        this.record = written;
      } else if (!isFresh) {
        mustRead = true;
        continue;
      }

      this.#isStale = false;
      for (const [index, { resolve }] of batch.entries()) resolve(results[index]);
      return this.#owner?.settled(queue);
    }
  }
}
