import pg from 'pg';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { postgresStore } from '../../../src/entries/postgres.js';
import { StoreUnavailableError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { type Certificates, makeCertificates } from '../../support/certificates.js';
import { type OffsetClock, offsetClock } from '../../support/clock.js';
import { checksOn, claimRequest } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { startPgbouncer, startPostgres } from '../../support/servers/postgres.js';
import type { SqlServer } from '../../support/servers/sql.js';
import { until } from '../../support/until.js';
import { audits } from '../sql/audits.suite.js';
import { serverFaults } from '../sql/faults.suite.js';
import { fences } from '../sql/fences.suite.js';
import { sqlSession, tablesFor } from '../sql/helpers.js';
import { leases } from '../sql/leases.suite.js';
import { renewals } from '../sql/renewals.suite.js';
import { coexistence, type Dialect, servers } from '../sql/servers.suite.js';
import { notices } from './notices.suite.js';

const dialect: Dialect = {
  name: 'postgres',
  pool(connectionString) {
    const pool = new pg.Pool({ connectionString, max: 1 });
    return { store: postgresStore(pool), query: (sql) => pool.query(sql), end: () => pool.end() };
  },
  createUser: (name) => `CREATE USER ${name} PASSWORD 'open-sesame';
    ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO ${name}`,
  lockBuckets: (fixture) =>
    `SELECT pg_advisory_xact_lock('${tablesFor(fixture).claims}'::regclass::oid::int, n) FROM generate_series(0, 31) n`,
  waitingFor: (text) => `SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%${text}%'`,
};

describeNeeding('PostgreSQL', ['postgres', 'initdb', 'openssl', 'gcc'], () => {
  let server: SqlServer;
  let tls: Certificates;
  let clock: OffsetClock;
  beforeAll(async () => {
    tls = makeCertificates();
    clock = offsetClock();
    // By default this server commits without waiting for the disk, and is slow to write its log.
    const args = ['-c', 'synchronous_commit=off', '-c', 'wal_writer_delay=10s'];
    server = await startPostgres({ tls, env: clock.env, args });
  });
  afterAll(() => server?.stop());
  const check = checksOn(() => server.url());
  const alone = checksOn(() => server.url(), test);

  describe('fences', () => fences(check));
  describe('audits', () => audits(check));
  describe('renewals', () => renewals(alone));
  describe('leases', () => leases(check, (namespace) => server.size(namespace)));
  describe('server', () => servers(check, () => server, dialect));
  describe('notices', () => notices(alone));

  check("TLS checks the server, and a pool's settings and hidden password are used", async (fixture) => {
    const port = server.port;
    await fixture.connect({}, `${server.url()}?sslmode=verify-full&sslrootcert=${tls.ca}&application_name=one`);
    await fixture.connect({}, `${server.url()}?ca=${tls.ca}&application_name=two`);
    await server.query("CREATE USER secure SUPERUSER PASSWORD 'open-sesame'");
    const account = { user: 'secure', password: 'open-sesame', database: 'postgres', application_name: 'three' };
    const pool = new pg.Pool({ ...account, host: '127.0.0.1', port, ssl: { rejectUnauthorized: false } });
    await fixture.connect({}, postgresStore(pool));
    const secured = await server.query(`SELECT DISTINCT application_name AS name, ssl
      FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE application_name <> '' ORDER BY 1`);
    expect(secured).toEqual(['one', 'three', 'two'].map((name) => ({ name, ssl: true })));
    for (const wrong of ['sslmode=verify-full', `ca=${makeCertificates().ca}`]) {
      await expect(fixture.connect({}, `${server.url()}?${wrong}`)).rejects.toThrow(StoreUnavailableError);
    }
  });

  check('a release wakes the leases that now hold, with no poll', async (fixture) => {
    const [holder, ...readers] = [await fixture.bareLease(), await fixture.bareLease(), await fixture.bareLease()];
    await holder.lease.add([claimRequest(1, 'job')]);
    // A lease listens before its first claim queues.
    for (const { lease } of readers) await lease.add([claimRequest(1, 'job', { mode: 'shared' })]);
    await holder.lease.remove([claimRequest(1, 'job')]);
    await until(() => readers.every(({ granted }) => granted.length === 1));
  });

  check('a release of a heavy claim wakes each lease that now fits, and no other', async (fixture) => {
    const [holder, session] = [await fixture.bareLease(), new pg.Client(fixture.url())];
    await session.connect();
    fixture.onEnd(() => session.end());
    const woken: string[] = [];
    session.on('notification', ({ channel }) => woken.push(channel));
    const claim = (weight: number) => claimRequest(1, 'job', { mode: 'semaphore', limit: 6, weight });
    await holder.lease.add([claim(4)]);
    const ids: string[] = [];
    for (const weight of [1, 3, 1, 2, 1]) {
      const { id, lease } = await fixture.bareLease();
      await lease.add([claim(weight)]);
      await session.query(`LISTEN "${id}"`);
      ids.push(id);
    }
    await holder.lease.remove([claim(4)]);
    await until(() => woken.length > 0);
    await session.query('SELECT 1');
    expect(woken.sort()).toEqual(ids.slice(1, 3).sort());
  });

  alone(
    'the rows read for a hand-off do not grow with the queue, though it was planned on an empty table',
    async (fixture) => {
      const [{ id, lease }, session] = [await fixture.bareLease(), await sqlSession(fixture)];
      const { claims, named } = tablesFor(fixture);
      const handOff = async (seq: number) => {
        await session.query(
          `SELECT ${named('append')}('${id}', '{0}', true, '{${9000 + seq}}', '{ff}', '{0}', '{0}', '{1}', '{""}')`,
        );
        await session.query(`SELECT ${named('remove')}('${id}', '{${seq},${9000 + seq}}', 0)`);
        await session.query(`SELECT ${named('probe')}('{6a6f62}', '{0}')`);
      };
      await session.query(`VACUUM ANALYZE ${claims}`);
      for (const seq of range(8)) await handOff(seq + 5000);
      for (const batch of range(24))
        await lease.add(range(128).map((index) => claimRequest(batch * 128 + index + 1, 'job')));
      const reads = async () => {
        const [{ count }] = await session.query(`SELECT sum(pg_stat_get_xact_tuples_returned(oid)) AS count
        FROM pg_class WHERE relname LIKE '${fixture.namespace}%'`);
        return Number(count);
      };
      await session.transaction(async () => {
        const before = await reads();
        await handOff(1);
        expect((await reads()) - before).toSatisfy((count: number) => count > 0 && count < 50);
      });
    },
  );

  alone('after a crash a holder reclaims its lock, and not one that it released', async (fixture) => {
    const locks = await fixture.connect({ lease: '12s' });
    const [kept, released] = [await locks.acquire('kept'), await locks.acquire('released')];
    await released.release();
    await server.process.restart();
    await until(async () => (await locks.inspect('kept')).holders[0]?.token === kept.token);
    expect([kept.held, (await locks.inspect('released')).holders]).toEqual([true, []]);
  });

  alone('a clean restart starts a grace period too, in which a holder keeps its lock', async (fixture) => {
    const locks = await fixture.connect({ lease: '12s' });
    const { id, signal } = await locks.acquire('kept');
    await server.process.kill('SIGINT');
    await server.process.start();
    await until(() => locks.status === 'grace');
    expect([signal.aborted, (await locks.inspect('kept')).holders[0]?.id]).toEqual([false, id]);
  });

  describe('faults', () =>
    serverFaults(
      alone,
      () => server,
      (ms) => clock.set(ms),
    ));
});

describeNeeding('PgBouncer', ['postgres', 'initdb', 'pgbouncer'], () => {
  let server: SqlServer;
  beforeAll(async () => {
    server = await startPgbouncer({ args: ['-c', 'autovacuum=off'] });
  });
  afterAll(() => server?.stop());
  const check = checksOn(() => server.url());

  check('a hand-off leaves no LISTEN on the backends that others share', async (fixture) => {
    const [holder, waiter] = [await fixture.connect(), await fixture.connect()];
    const lock = await holder.acquire('job');
    const waiting = waiter.acquire('job');
    await until(async () => (await holder.inspect('job')).waiters.length === 1);
    await lock.release();
    await waiting;
    const session = await sqlSession(fixture);
    for (const _ of range(25)) expect(await session.query('SELECT pg_listening_channels()')).toEqual([]);
  });

  describe('coexistence', () => coexistence(check, () => server, dialect));

  check('doctor reports that autovacuum is off', async (fixture) => {
    expect((await (await fixture.connect()).diagnose()).findings).toMatchObject([{ mend: 'Turn autovacuum on.' }]);
  });

  // Last, since nobody can log in afterwards.
  checksOn(() => server.url(), test)('credentials that the pooler refuses are reported as such', async (fixture) => {
    const admin = await sqlSession(fixture, fixture.url().replace(/postgres$/, 'pgbouncer'));
    await admin.query("SET auth_type = 'scram-sha-256'");
    await expect(fixture.connect({}, fixture.url().replace('@', ':wrong@'))).rejects.toThrow('refused the credentials');
  });
});
