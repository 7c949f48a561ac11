import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { retryWhileBusy, SqliteFile } from '../../src/clients/sql/sqlite/file.js';
import type { Subject } from '../subjects/subject.js';
import { type Claim, type Exchange, FLOOR, newLeaseId, queueLocker, uncontendedLocker } from './client.js';
import { FLEET_FLOOR, fleetClient } from './fleet.js';
import { renewal } from './sql.js';

const LIMITS = { size: 256, maxInFlight: 1 };
const TOKENS_PER_SYNC = 10_000;
const POLL_MS = 1;

// As in fencepost, only an upper bound on the tokens is synced. Claims are in a second file.
const MAIN_PRAGMAS = 'PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON';
const QUEUE_PRAGMAS = 'PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST';
const MAIN_SCHEMA = 'CREATE TABLE IF NOT EXISTS ceiling AS SELECT 0 AS token';
const QUEUE_SCHEMA = `
  CREATE TABLE IF NOT EXISTS counter AS SELECT 0 AS token;
  CREATE TABLE IF NOT EXISTS floor_gates (lease TEXT PRIMARY KEY, min_seq INTEGER, beats INTEGER);
  CREATE TABLE IF NOT EXISTS claims (name TEXT, token INTEGER, lease TEXT, PRIMARY KEY (name, token)) WITHOUT ROWID`;

/** Gives no row if the lease is gone or the add is late. */
const NEXT_TOKEN = 'SELECT token + 1 FROM counter, floor_gates WHERE lease = ? AND min_seq <= ?';
const APPEND = 'INSERT INTO claims SELECT value, ?2 + key, ?3 FROM json_each(?1)';
const APPEND_IF_FREE = `${APPEND} WHERE NOT EXISTS (SELECT 1 FROM claims WHERE name = value)`;
const REMOVE = 'DELETE FROM claims WHERE (name, token) IN (SELECT key, value FROM json_each(?))';
const COUNT_AHEAD = 'SELECT count(*) FROM claims WHERE name = ? AND token < ?';

async function openFile(path: string, pragmas: string, schema: string): Promise<SqliteFile> {
  const { default: Driver } = await import('libsql');
  appendFileSync(path, '');
  const file = SqliteFile.open(Driver, path, pragmas) as SqliteFile;
  await write(file, schema);
  return file;
}

function write(file: SqliteFile, sql: string): Promise<unknown> {
  return retryWhileBusy(() => file.transact('write', () => file.execute(sql)));
}

function readNumber(file: SqliteFile, sql: string, ...args: (string | number)[]): number {
  return (file.prepared(sql).get(args) as [number])[0];
}

/** A batch is one transaction, with one statement for its adds and one for its removals. */
async function connect(url: string, lease: string, insert: string): Promise<{ queue: SqliteFile; exchange: Exchange }> {
  const path = `${decodeURIComponent(new URL(url).pathname)}-floor`;
  const main = await openFile(path, MAIN_PRAGMAS, MAIN_SCHEMA);
  const gate = `INSERT INTO floor_gates VALUES ('${lease}', 0, 0)`;
  const queue = await openFile(`${path}-queue`, QUEUE_PRAGMAS, `${QUEUE_SCHEMA}; ${gate}`);
  let ceiling = 0;

  /** Gives the last token, or 0 if there is none. */
  function edit(adds: Claim[], removes: Claim[]): number {
    if (removes.length > 0) queue.prepared(REMOVE).run([`{${removes.map(({ name, token }) => `"${name}":${token}`)}}`]);
    if (!adds[0]) return 0;
    const first = readNumber(queue, NEXT_TOKEN, lease, adds[0].seq);
    const { changes } = queue.prepared(insert).run([JSON.stringify(adds.map(({ name }) => name)), first, lease]);
    if (changes !== adds.length) return 0;
    for (const [index, claim] of adds.entries()) claim.token = first + index;
    queue.prepared('UPDATE counter SET token = token + ?').run([changes]);
    return first + changes - 1;
  }

  async function exchange(adds: Claim[], removes: Claim[]): Promise<void> {
    const last = await retryWhileBusy(() => queue.transact('write', () => edit(adds, removes)));
    if (last <= ceiling) return;
    ceiling = last + TOKENS_PER_SYNC;
    await write(main, `UPDATE ceiling SET token = ${ceiling} WHERE token < ${ceiling}`);
  }

  return { queue, exchange };
}

export const sqliteFloor: Subject = {
  ...FLOOR,
  open: async (url) => uncontendedLocker(LIMITS, (await connect(url, newLeaseId(), APPEND_IF_FREE)).exchange),
};

/** Only for exclusive locks. SQLite cannot push, and a read blocks writers, so a waiter further back polls less often. */
export const sqliteFleetFloor: Subject = {
  ...FLEET_FLOOR,
  async open(url) {
    const lease = newLeaseId();
    const { queue, exchange } = await connect(url, lease, APPEND);

    async function poll({ name, token, seq }: Claim): Promise<void> {
      const count = (): number => queue.transact('read', () => readNumber(queue, COUNT_AHEAD, name, token));
      for (let ahead = await retryWhileBusy(count); ahead > 0; ahead = await retryWhileBusy(count)) {
        await sleep(ahead * POLL_MS);
      }
      locker.grant(seq);
    }

    const locker = queueLocker(LIMITS, async (adds, removes) => {
      await exchange(adds, removes);
      for (const claim of adds) {
        claim.ahead = -1;
        void poll(claim);
      }
    });
    return fleetClient(locker, () => write(queue, renewal(lease)));
  },
};
