// A store on one SQL table, with a version in each row. docs/writing-a-store.md explains it.

import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { type CasRecord, casStore, type Store } from 'fencepost/store';
import Database from 'libsql';

const NOW = "CAST(unixepoch('subsec') * 1000 AS INTEGER)";
const SELECT = `SELECT key, value, version, ${NOW} - written AS ageMs FROM records WHERE namespace = ?`;

/** SQL text cannot have NUL, which a key can. Hex keeps every byte, and a prefix stays a prefix. */
const toHex = (key: string): string => Buffer.from(key).toString('hex');
const toRecord = (row: CasRecord): CasRecord => ({ ...row, key: Buffer.from(row.key, 'hex').toString() });

export function tableStore(path: string): Store {
  return casStore({
    kind: 'table',
    async connect(namespace) {
      const db = new Database(path, { timeout: 5000 });
      db.exec(`PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS records (
        namespace TEXT, key TEXT, value TEXT, version TEXT, written INTEGER, PRIMARY KEY (namespace, key))`);
      const ifUnchanged = 'WHERE namespace = :namespace AND key = :key AND version = :ifVersion';
      const insert = db.prepare(`INSERT OR IGNORE INTO records VALUES (:namespace, :key, :value, :version, ${NOW})`);
      const update = db.prepare(
        `UPDATE records SET value = :value, version = :version, written = ${NOW} ${ifUnchanged}`,
      );
      const remove = db.prepare(`DELETE FROM records ${ifUnchanged}`);
      const select = db.prepare(`${SELECT} AND key BETWEEN ? AND ?`);

      // The driver is synchronous. Each call first waits for a turn, so that a burst does not hold up renewals.
      async function read(from: string, to: string): Promise<CasRecord[]> {
        await setImmediate();
        return (select.all(namespace, from, to) as CasRecord[]).map(toRecord);
      }
      async function write(statement: typeof insert, key: string, args: object): Promise<boolean> {
        await setImmediate();
        return statement.run({ namespace, key: toHex(key), ...args }).changes === 1;
      }

      return {
        get: async (key) => (await read(toHex(key), toHex(key)))[0],
        async put(key, value, ifVersion) {
          // Random, because a counter would start again after a deletion.
          const version = randomUUID();
          return (await write(ifVersion ? update : insert, key, { value, version, ifVersion })) ? version : undefined;
        },
        delete: (key, ifVersion) => write(remove, key, { ifVersion }),
        list: async (prefix) => ({ records: await read(toHex(prefix), `${toHex(prefix)}g`) }),
        maxInFlight: 16,
        close: async () => void db.close(),
      };
    },
  });
}
