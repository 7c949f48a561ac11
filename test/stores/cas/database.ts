import type { CasAdapter, CasChanged, CasRecord, CasRecords, CasWrite } from '../../../src/entries/store.js';

export interface Features {
  watch?: boolean;
  ageMs?: boolean;
  /** Gives it `peek`, which is one write behind every other time, and values with its hints. */
  shortcuts?: boolean;
  /** Its streams pass values on, and only those with a marker. */
  filters?: boolean;
  maxValueBytes?: number;
  maxInFlight?: number;
  watchLimits?: CasRecords['watchLimits'];
  pageSize?: number;
}

export interface Call {
  readonly method: 'get' | 'put' | 'delete' | 'list' | 'watch' | 'hint';
  readonly key: string;
  readonly value?: string;
}

/** Carries a call to the database and its reply back. It may run `execute` late, twice or never. */
export type Network = <T>(call: Call, execute: () => T) => Promise<T>;

const nextTurn = () => new Promise((resolve) => setImmediate(resolve));

export const SOUND: Network = (_, execute) => nextTurn().then(execute);

/** One namespace of a compare-and-swap database, in memory. */
export class Database {
  readonly records = new Map<string, { value: string; version: string; at: number; holder?: string }>();
  clockOffsetMs = 0;
  /** Called before each write, with the old value and the new. */
  onWrite = (_key: string, _before: any, _after: any) => {};
  readonly #watchers = new Set<{ keys: readonly string[] | undefined; changed: CasChanged; end(): void }>();
  readonly #previous = new Map<string, CasRecord | undefined>();
  #writes = 0;
  #peeks = 0;

  /** The keys of each open stream. */
  get streams() {
    return [...this.#watchers].map(({ keys }) => keys);
  }

  endStreams() {
    for (const { end } of this.#watchers) end();
  }

  value(key: string) {
    return JSON.parse(this.records.get(key)?.value ?? 'null') ?? undefined;
  }

  keys(prefix = '') {
    return [...this.records.keys()].filter((key) => key.startsWith(prefix));
  }

  nextVersion(_old: string | undefined) {
    return `${++this.#writes}`;
  }

  matches(key: string, version: string | undefined) {
    return this.records.get(key)?.version === version;
  }

  /** One client's view. */
  connect(
    { watch = true, ageMs = true, shortcuts = false, filters = false, pageSize = 256, ...limits }: Features = {},
    network = SOUND,
  ): CasRecords {
    const read = (key: string): CasRecord | undefined => {
      const record = this.records.get(key);
      if (!record) return undefined;
      const { value, version, at } = record;
      return { key, value, version, ageMs: ageMs ? Math.max(0, this.#now() - at) : undefined };
    };
    const readPage = (prefix: string, from = '') => {
      const keys = this.keys(prefix).filter((key) => key >= from);
      keys.sort();
      return { records: keys.slice(0, pageSize).map((key) => read(key)!), next: keys[pageSize] };
    };
    const follow: CasRecords['watch'] = async (keys, changed, signal, markers) => {
      const send: CasChanged = (key, written) => {
        if (filters && key !== undefined && !markers.some((marker) => written?.value.includes(marker))) return;
        const hint = () => signal.aborted || changed(key, shortcuts || filters ? written : undefined);
        network({ method: 'hint', key: key ?? '' }, hint).catch(() => {});
      };
      let end = () => {};
      const ended = new Promise<void>((resolve) => (end = resolve));
      const watcher = { keys, changed: send, end };
      signal.addEventListener('abort', () => [this.#watchers.delete(watcher), end()]);
      await network({ method: 'watch', key: '' }, () => signal.aborted || (this.#watchers.add(watcher) && send()));
      await ended;
    };
    return {
      ...limits,
      get: (key) => network({ method: 'get', key }, () => read(key)),
      peek: shortcuts
        ? (key) => network({ method: 'get', key }, () => (++this.#peeks % 2 ? read(key) : this.#previous.get(key)))
        : undefined,
      put: (key, value, ifVersion, _signal, holder) =>
        network({ method: 'put', key, value }, () => {
          if (Buffer.byteLength(value) > (limits.maxValueBytes ?? Infinity)) throw new Error('too large');
          if (!this.matches(key, ifVersion)) return undefined;
          const version = this.nextVersion(ifVersion);
          this.#changing(key, { value, version });
          this.records.set(key, { value, version, at: this.#now(), holder });
          return version;
        }),
      delete: (key, ifVersion) =>
        network({ method: 'delete', key }, () => {
          if (!this.matches(key, ifVersion)) return false;
          this.#changing(key, undefined);
          return this.records.delete(key);
        }),
      list: (prefix, cursor) => network({ method: 'list', key: prefix }, () => readPage(prefix, cursor)),
      watch: watch ? follow : undefined,
    };
  }

  adapter(features?: Features, network?: Network): CasAdapter {
    return { kind: 'cas', connect: async () => this.connect(features, network) };
  }

  #now() {
    return Date.now() + this.clockOffsetMs;
  }

  #changing(key: string, written: CasWrite | undefined) {
    const old = this.records.get(key);
    this.#previous.set(key, old && { key, value: old.value, version: old.version });
    this.onWrite(key, this.value(key), written && JSON.parse(written.value));
    for (const { keys, changed } of this.#watchers) if (keys?.includes(key) ?? true) changed(key, written);
  }
}
