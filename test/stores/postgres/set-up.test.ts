import pg from 'pg';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { LockUsageError } from '../../../src/index.js';
import { postgresStore } from '../../../src/stores/sql/postgres/index.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, type Fixture } from '../../support/fixture.js';
import { launch, MAIN } from '../../support/launch.js';
import { startPostgres } from '../../support/servers/postgres.js';
import type { SqlServer } from '../../support/servers/sql.js';
import { until } from '../../support/until.js';
import { sqlSession, tablesFor } from '../sql/helpers.js';

describeNeeding("PostgreSQL's set-up", ['postgres', 'initdb'], () => {
  let server: SqlServer;
  beforeAll(async () => {
    server = await startPostgres();
  });
  afterAll(() => server?.stop());
  const check = checksOn(() => server.url(), test);
  const as = (role: string) => server.url().replace('//postgres@', `//${role}:secret@`);
  const script = async ({ namespace }: Fixture, ...args: string[]) =>
    (await launch(process.execPath, [MAIN, 'schema', '--namespace', namespace, ...args, 'postgres']).result).stdout;

  /** Two roles, each with a schema of its own name. */
  async function twoRoles({ namespace }: Fixture) {
    const roles = [`a${namespace}`, `b${namespace}`];
    for (const role of roles)
      await server.query(`CREATE USER ${role} PASSWORD 'secret'; CREATE SCHEMA AUTHORIZATION ${role}`);
    return roles as [string, string];
  }

  check('a role whose own schema would get a second set of tables is refused, and so is its fence', async (fixture) => {
    const [a, b] = await twoRoles(fixture);
    await fixture.connect({}, as(a));
    for (const url of [as(b), fixture.url()])
      await expect(fixture.connect({}, url)).rejects.toThrow(`in the schema "${a}"`);
    const table = { table: fixture.namespace };
    await (await sqlSession(fixture, as(a))).createFenceTable(table);
    await expect((await sqlSession(fixture, as(b))).createFenceTable(table)).rejects.toThrow(`in the schema "${a}"`);
    expect(await server.query(`SELECT 1 FROM pg_tables WHERE schemaname = '${b}'`)).toEqual([]);
  });

  check('of two such roles that race, one is refused', async (fixture) => {
    const urls = (await twoRoles(fixture)).map(as);
    for (const round of [1, 2, 3, 4, 5]) {
      const results = await Promise.allSettled(
        urls.map((url) => fixture.connect({ namespace: `${fixture.namespace}_${round}` }, url)),
      );
      expect(results.flatMap((result) => result.reason ?? [])).toEqual([expect.any(LockUsageError)]);
    }
  });

  for (const table of ['marks', 'format']) {
    check(`a role with its own schema makes a missing ${table} table beside the others`, async (fixture) => {
      const [role] = await twoRoles(fixture);
      await server.query(`ALTER USER ${role} SUPERUSER`);
      await (await fixture.connect()).acquire('job');
      await server.query(`DROP TABLE ${tablesFor(fixture)[table]}`);
      expect(await (await fixture.connect({}, as(role))).tryAcquire('job')).toBeNull();
    });
  }

  check('`fencepost schema` makes no second set of tables for a role with its own schema', async (fixture) => {
    const [role] = await twoRoles(fixture);
    await server.query(`ALTER USER ${role} SUPERUSER`);
    await server.query(await script(fixture));
    const session = await sqlSession(fixture, as(role));
    await session.query(await script(fixture));
    expect(await server.query(`SELECT 1 FROM pg_tables WHERE schemaname = '${role}'`)).toEqual([]);
    expect(await session.query('SELECT current_schema')).toEqual([{ current_schema: role }]);
    await server.query('DROP TABLE fencepost_fences');
  });

  check("closing during a connect listener's query leaves no unhandled rejection", async (fixture) => {
    const pool = new pg.Pool({ connectionString: fixture.url() });
    const locks = await fixture.connect({}, postgresStore(pool));
    const query = `SELECT pg_sleep(3) AS ${fixture.namespace}`;
    pool.on('connect', (client) => void client.query(query));
    for (const name of ['a', 'b', 'c', 'd']) locks.inspect(name).catch(() => {});
    await until(async () => (await server.query(`SELECT 1 FROM pg_stat_activity WHERE query = '${query}'`)).length > 0);
    const unhandled: unknown[] = [];
    const note = (reason: unknown) => unhandled.push(reason);
    process.on('unhandledRejection', note);
    fixture.onEnd(() => process.off('unhandledRejection', note));
    await locks.close();
    await server.query('SELECT 1');
    expect(unhandled).toEqual([]);
  });

  check('a role that has chosen a schema shares its locks and fences, or stays apart', async (fixture) => {
    const [a, b] = await twoRoles(fixture);
    await (await fixture.connect({}, as(a))).acquire('job');
    const [first, second] = [await sqlSession(fixture, as(a)), await sqlSession(fixture, as(b))];
    await first.createFenceTable({ table: fixture.namespace });
    await server.query(`GRANT USAGE ON SCHEMA ${a} TO ${b}; GRANT ALL ON ALL TABLES IN SCHEMA ${a} TO ${b}`);

    for (const apart of [`schema=${b}`, `options=-c%20search_path%3D${b}`]) {
      await using locks = await fixture.connect({}, `${as(b)}?${apart}`);
      expect(await locks.tryAcquire('job')).not.toBeNull();
    }
    expect(await (await fixture.connect({}, `${as(b)}?schema=${a}`)).tryAcquire('job')).toBeNull();
    // Its own tables are the newer ones, so having them does not let it in.
    await expect(fixture.connect({}, as(b))).rejects.toThrow(LockUsageError);

    await first.transaction(() => first.fence({ name: 'job', token: 2 }, { table: fixture.namespace }));
    const stale = () => second.fence({ name: 'job', token: 1 }, { table: fixture.namespace, schema: a });
    await expect(second.transaction(stale)).rejects.toThrow(/stale/);
  });

  check('`fencepost schema` makes a schema, and one that is missing or badly named is an error', async (fixture) => {
    const url = `${fixture.url()}?schema=My%20Locks`;
    await expect(fixture.connect({}, url)).rejects.toThrow(LockUsageError);
    await expect(fixture.connect({}, `${fixture.url()}?schema=a%22;b`)).rejects.toThrow(/schema must be/);
    await server.query(await script(fixture, '--schema', 'My Locks'));
    await (await fixture.connect({}, url)).acquire('job');
    expect(await server.query(`SELECT 1 FROM "My Locks".${tablesFor(fixture).claims}`)).toHaveLength(1);
    await server.query('SELECT 1 FROM "My Locks".fencepost_fences');
  });

  for (const [table, column, setting] of [
    ['claims', 'token', 'CACHE 100'],
    ['claims', 'token', 'CYCLE'],
    ['claims', 'token', 'INCREMENT -1'],
    ['leases', 'beat', 'CACHE 100'],
  ]) {
    check(`a sequence for ${column} with ${setting} is refused, and the advice fixes it`, async (fixture) => {
      await (await fixture.connect()).close();
      await server.query(`ALTER TABLE ${tablesFor(fixture)[table]} ALTER ${column} SET ${setting}`);
      const { message } = await fixture.connect().catch((error) => error);
      await server.query(/ALTER SEQUENCE .*(?=\.)/.exec(message)![0]);
      await fixture.connect();
    });
  }

  check("default privileges reach the application's accounts, and no gateway role or PUBLIC", async (fixture) => {
    const app = `app${fixture.namespace}`;
    await server.query(`
      CREATE ROLE anon; CREATE ROLE web_visitor; CREATE USER gateway NOINHERIT IN ROLE anon, web_visitor;
      CREATE ROLE writers; CREATE USER ${app} PASSWORD 'secret' IN ROLE writers;
      CREATE SCHEMA hosted; GRANT USAGE ON SCHEMA hosted TO PUBLIC;
      ALTER DEFAULT PRIVILEGES IN SCHEMA hosted GRANT ALL ON TABLES TO anon, web_visitor, writers, PUBLIC;
      ALTER DEFAULT PRIVILEGES IN SCHEMA hosted GRANT ALL ON SEQUENCES TO anon`);
    const inHosted = (url: string) => `${url}?options=-c%20search_path%3Dhosted`;
    const open = () =>
      server.query(`SELECT relname FROM pg_class, unnest(ARRAY['anon', 'web_visitor']) role
        WHERE relnamespace = 'hosted'::regnamespace AND has_table_privilege(role, oid, 'SELECT, INSERT, UPDATE, DELETE')`);

    const owner = await fixture.connect({}, inHosted(fixture.url()));
    await (await sqlSession(fixture, inHosted(fixture.url()))).createFenceTable();
    expect(await open()).toEqual([]);
    await (await fixture.connect({}, inHosted(as(app)))).withLock('job', () => {});

    // As an earlier version left them.
    await server.query('GRANT ALL ON ALL TABLES IN SCHEMA hosted TO anon');
    expect((await owner.diagnose()).findings).toMatchObject([
      { level: 'fault', problem: expect.stringContaining('anon') },
    ]);
    await server.query(await script(fixture, '--schema', 'hosted'));
    expect([await open(), (await owner.diagnose()).findings]).toEqual([[], []]);
  });
});
