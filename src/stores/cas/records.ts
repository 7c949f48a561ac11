import { StoreUnavailableError } from '../../errors.js';
import type { Diagnosis } from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { sleep } from '../../util/sleep.js';
import { quote } from '../../util/text.js';
import { performance } from '../../util/timers.js';
import type { CasRecord, CasRecords } from './adapter.js';
import { CallLimiter, type CallLimits, MAX_PAUSE_MS } from './call-limiter.js';

const DEFAULT_MAX_IN_FLIGHT = 256;
/** Renewals wait behind no other call, not even a renewal. Throttled for longer, they would lose every lock. */
const RENEWAL_LIMITS = { maxInFlight: Infinity, maxPauseMs: 500, takesTurns: false };
const PAGE_SIZE = 256;
const MAX_BACKOFF_MS = 1000;
/** Longer, and a client that has been unlucky would miss whole turns of a busy lock. */
const MAX_BACKOFF_ROUND_TRIPS = 64;

/** A record with its value parsed. */
export interface Stored<Value> extends Omit<CasRecord, 'value'> {
  readonly value: Value;
}

/** An adapter's records, with JSON values, and limits on the calls. */
export class Records {
  readonly adapter: CasRecords;
  readonly maxInFlight: number;
  /** The same records, for this client's own heartbeat. */
  readonly renewals: Records;
  readonly #calls: CallLimiter;

  static open(adapter: CasRecords): Records {
    const maxInFlight = adapter.maxInFlight ?? DEFAULT_MAX_IN_FLIGHT;
    const limits = { maxInFlight, maxPauseMs: MAX_PAUSE_MS, takesTurns: true };
    return new Records(adapter, limits, new Records(adapter, RENEWAL_LIMITS));
  }

  private constructor(adapter: CasRecords, limits: CallLimits, renewals?: Records) {
    this.adapter = adapter;
    this.maxInFlight = limits.maxInFlight;
    this.renewals = renewals ?? this;
    this.#calls = new CallLimiter(limits);
  }

  async get<Value>(key: string): Promise<Stored<Value> | undefined> {
    const record = await this.#calls.run((signal) => this.adapter.get(key, signal));
    return record && parse(record);
  }

  /** Needs an adapter with `peek`. */
  async peek<Value>(key: string): Promise<Stored<Value> | undefined> {
    const record = await this.#calls.run(async (signal) => this.adapter.peek?.(key, signal));
    return record && parse(record);
  }

  /** Undefined if the record is no longer `over`, or if it exists and `over` is undefined. */
  async put<Value>(
    key: string,
    value: Value,
    over: Stored<Value> | undefined,
    holder?: string,
  ): Promise<Stored<Value> | undefined> {
    const text = JSON.stringify(value);
    const version = await this.#calls.run((signal) => this.adapter.put(key, text, over?.version, signal, holder));
    return version === undefined ? undefined : { key, value, version };
  }

  delete({ key, version }: Stored<unknown>): Promise<boolean> {
    return this.#calls.run((signal) => this.adapter.delete(key, version, signal));
  }

  /**
   * Writes what `change` makes of the record, unless that is undefined, and starts again after a conflict. Gives the
   * record as it then is. `known` saves the first read.
   */
  async update<Value>(
    key: string,
    change: (record: Stored<Value> | undefined) => Value | undefined,
    known?: Stored<Value>,
  ): Promise<Stored<Value> | undefined> {
    for (let conflicts = 0; ; conflicts++) {
      const record = (conflicts === 0 && known) || (await this.get<Value>(key));
      const value = change(record);
      if (value === undefined) return record;
      const sentAt = performance.now();
      const written = await this.put(key, value, record);
      if (written) return written;
      await backOff(conflicts, sentAt);
    }
  }

  /** Deletes the record whatever its version. */
  async remove(key: string, known?: Stored<unknown>): Promise<void> {
    let record = known ?? (await this.get(key));
    while (record && !(await this.delete(record))) record = await this.get(key);
  }

  /** The records with the prefix, once each. */
  async *pages<Value>(prefix: string): AsyncIterable<Stored<Value>[]> {
    const seen = new Set<string>();
    const isNew = ({ key }: CasRecord): boolean => key.startsWith(prefix) && seen.size < seen.add(key).size;
    let cursor: string | undefined;
    do {
      const { records, next } = await this.#calls.run((signal) => this.adapter.list(prefix, cursor, signal));
      yield* pagesOf(records.filter(isNew).map(parse<Value>), PAGE_SIZE);
      cursor = next;
    } while (cursor);
  }

  diagnose(): Promise<Diagnosis | undefined> {
    return this.#calls.run(async (signal) => this.adapter.diagnose?.(signal));
  }

  /** Maps a few items at a time, so that background work leaves room for callers. */
  async mapGently<Item, Result>(items: readonly Item[], task: (item: Item) => Promise<Result>): Promise<Result[]> {
    const results: Result[] = [];
    for (const page of pagesOf(items, Math.ceil(this.maxInFlight / 2))) {
      results.push(...(await Promise.all(page.map(task))));
    }
    return results;
  }

  async close(): Promise<void> {
    this.#calls.close();
    this.renewals.#calls.close();
    await this.adapter.close?.();
  }
}

/**
 * Waits after a write that lost a race, for a random number of round trips that grows with `conflicts`. The first retry
 * is at once, because the version was probably only out of date.
 */
export async function backOff(conflicts: number, sentAt: number): Promise<void> {
  if (conflicts === 0) return;
  const roundTripMs = Math.max(1, performance.now() - sentAt);
  const roundTrips = Math.min(1.5 ** conflicts, MAX_BACKOFF_ROUND_TRIPS);
  const ms = Math.random() * Math.min(roundTrips * roundTripMs, MAX_BACKOFF_MS);
  if (ms >= 1) await sleep(ms, { keepAlive: false });
}

function parse<Value>({ key, value, version, ageMs }: CasRecord): Stored<Value> {
  try {
    return { key, value: JSON.parse(value), version, ageMs };
  } catch (cause) {
    throw new StoreUnavailableError(`The store's record ${quote(key)} was not written by fencepost.`, { cause });
  }
}
