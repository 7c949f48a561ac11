import mysql from 'mysql2/promise';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { mysqlStore } from '../../../src/entries/mysql.js';
import { StoreUnavailableError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { type Certificates, makeCertificates } from '../../support/certificates.js';
import { type OffsetClock, offsetClock } from '../../support/clock.js';
import { checksOn, claimRequest } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { startMariadb } from '../../support/servers/mysql.js';
import type { SqlServer } from '../../support/servers/sql.js';
import { audits } from '../sql/audits.suite.js';
import { serverFaults } from '../sql/faults.suite.js';
import { fences } from '../sql/fences.suite.js';
import { startScript, tablesFor } from '../sql/helpers.js';
import { leases } from '../sql/leases.suite.js';
import { renewals } from '../sql/renewals.suite.js';
import { type Dialect, servers } from '../sql/servers.suite.js';
import { batches } from './batches.suite.js';

const dialect: Dialect = {
  name: 'mysql',
  pool(uri) {
    const pool = mysql.createPool({ uri, connectionLimit: 1 });
    return { store: mysqlStore(pool), query: (sql) => pool.query(sql), end: () => pool.end() };
  },
  createUser: (name) => `CREATE USER ${name} IDENTIFIED BY 'open-sesame';
    GRANT SELECT, INSERT, UPDATE, DELETE ON locks.* TO ${name}`,
  lockBuckets: (fixture) => `SELECT * FROM ${tablesFor(fixture).named('buckets')} FOR UPDATE`,
  waitingFor: (text) => `SELECT 1 FROM information_schema.innodb_trx
    WHERE trx_state = 'LOCK WAIT' AND trx_query LIKE '%${text}%'`,
};

describeNeeding('MySQL', ['mysqld', 'openssl', 'gcc'], () => {
  let server: SqlServer;
  let tls: Certificates;
  let clock: OffsetClock;
  beforeAll(async () => {
    tls = makeCertificates();
    clock = offsetClock();
    server = await startMariadb({ tls, env: clock.env });
  });
  afterAll(() => server?.stop());
  const check = checksOn(() => server.url());
  const alone = checksOn(() => server.url(), test);

  describe('fences', () => fences(check));
  describe('audits', () => audits(check));
  describe('renewals', () => renewals(alone));
  describe('leases', () => leases(check, (namespace) => server.size(namespace)));
  // One at a time, since the list of waiting transactions is refreshed only when nobody has read it for 0.1 s.
  describe('server', () => servers(alone, () => server, dialect));
  describe('batches', () => batches(alone, () => server, dialect.waitingFor));

  alone('TLS checks the server, and can show a client certificate', async (fixture) => {
    await server.query(`CREATE USER secure REQUIRE X509; GRANT ALL ON locks.* TO secure`);
    const url = server.url().replace('root@', 'secure@');
    const identity = `cert=${tls.client.cert}&key=${tls.client.key}`;
    expect(await (await fixture.connect({}, `${url}?ca=${tls.ca}&${identity}`)).tryAcquire('job')).not.toBeNull();
    await fixture.connect({}, `${server.url()}?ssl-mode=required`);
    await fixture.connect({}, `${server.url()}?ssl={"rejectUnauthorized":false}`);
    for (const wrong of [url, `${url}?ca=${makeCertificates().ca}&${identity}`, `${server.url()}?ssl=true`]) {
      await expect(fixture.connect({}, wrong)).rejects.toThrow(StoreUnavailableError);
    }
    const args = ['run', '--store', `${url}?ca=${tls.ca}&${identity}`, 'job', 'true'];
    expect((await startScript(fixture, 'dist/bin/fencepost.cjs', args).result).status).toBe(0);
  });

  alone("the outcome depends on neither the server's defaults nor the pool's flags and casts", async (fixture) => {
    const hostile = { autocommit: 0, sql_mode: "'ANSI,NO_BACKSLASH_ESCAPES'", sql_select_limit: 1, completion_type: 1 };
    const set = (value: (name: string, hostile: unknown) => unknown) =>
      server.query(`SET ${Object.entries(hostile).map(([name, bad]) => `GLOBAL ${name} = ${value(name, bad)}`)}`);
    await set((_, bad) => bad);
    await server.query('SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE');
    fixture.onEnd(() => set((name) => (name === 'autocommit' ? 1 : 'DEFAULT')));
    fixture.onEnd(() => server.query('SET GLOBAL TRANSACTION ISOLATION LEVEL REPEATABLE READ'));
    const clients = [];
    for (const flags of [['FOUND_ROWS'], ['-FOUND_ROWS']]) {
      const pool = mysql.createPool({
        uri: fixture.url(),
        flags,
        charset: 'latin1',
        nestTables: true,
        typeCast: () => 0,
      });
      clients.push(await fixture.connect({}, mysqlStore(pool)));
    }
    for (const [holder, rival] of [clients, clients.toReversed()]) {
      const lock = await holder!.acquire(['é\\', '😀']);
      expect(await rival!.tryAcquire('😀')).toBeNull();
      expect((await rival!.list()).map(({ name }) => name)).toEqual(['é\\', '😀']);
      await lock.release();
    }
  });

  alone('the rows read for a hand-off do not grow with the queue', async (fixture) => {
    const { lease } = await fixture.bareLease();
    const reads = async () => {
      const rows = await server.query("SHOW GLOBAL STATUS LIKE 'Handler_read%'");
      return rows.reduce((sum, row) => sum + Number(row.Value), 0);
    };
    const modes = ['exclusive', 'shared', 'semaphore'] as const;
    const claim = (seq: number) => claimRequest(seq, 'job', { mode: modes[seq % 3], limit: seq % 3 === 2 ? 2 : 0 });
    for (const batch of range(24)) await lease.add(range(128).map((index) => claim(batch * 128 + index + 1)));
    const other = (await fixture.bareLease()).lease;
    const before = await reads();
    await other.add([claimRequest(1, 'job'), claimRequest(2, 'free')]);
    await other.add([claimRequest(3, 'free too')]);
    await other.add([claimRequest(4, 'job', { mayQueue: false }), claimRequest(5, 'free', { mayQueue: false })]);
    await lease.remove([claim(1), claim(2)]);
    expect(await lease.check([claim(3)])).toMatchObject([{ state: 'held' }]);
    const after = await reads();
    const forCounting = (await reads()) - after;
    expect(after - before - forCounting).toBeLessThan(200);
  });

  alone('doctor reports a log that is not flushed', async (fixture) => {
    await server.query('SET GLOBAL innodb_flush_log_at_trx_commit = 0');
    fixture.onEnd(() => server.query('SET GLOBAL innodb_flush_log_at_trx_commit = 1'));
    const { findings } = await (await fixture.connect()).diagnose();
    expect(findings).toContainEqual(expect.objectContaining({ level: 'fault', mend: expect.stringContaining('to 1') }));
  });

  describe('faults', () =>
    serverFaults(
      alone,
      () => server,
      (ms) => clock.set(ms),
    ));
});
