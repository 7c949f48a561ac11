import type { CasRecord, CasRecords } from '../../../src/entries/store.js';
import { CallLimiter } from '../../../src/stores/cas/call-limiter.js';
import { Watcher } from '../../../src/stores/cas/watcher.js';
import type { Fixture } from '../../support/fixture.js';

/** An adapter's calls as `casStore` makes them, but on plain text. It opens at the first call. */
export function plainRecords(fixture: Fixture, open: () => CasRecords | Promise<CasRecords>) {
  let opened: Promise<CasRecords> | undefined;
  const adapter = () => (opened ??= Promise.resolve(open()));
  const calls = new CallLimiter({ maxInFlight: Infinity, maxPauseMs: 60_000, takesTurns: true });
  const run = <T>(call: (records: CasRecords, signal: AbortSignal) => Promise<T>) =>
    calls.run(async (signal) => call(await adapter(), signal));
  return {
    adapter,
    get: (key: string) => run((records, signal) => records.get(key, signal)),
    put: (key: string, value: string, ifVersion: string | undefined) =>
      run((records, signal) => records.put(key, value, ifVersion, signal)),
    delete: (key: string, ifVersion: string) => run((records, signal) => records.delete(key, ifVersion, signal)),
    async list(prefix: string) {
      const all: CasRecord[] = [];
      let cursor: string | undefined;
      do {
        const page = await run((records, signal) => records.list(prefix, cursor, signal));
        all.push(...page.records);
        cursor = page.next;
      } while (cursor);
      return all;
    },
    /** Of the lease `Mine`. */
    async watcher() {
      const watcher = new Watcher(await adapter(), 'Mine');
      fixture.onEnd(() => watcher.close());
      return watcher;
    },
  };
}
