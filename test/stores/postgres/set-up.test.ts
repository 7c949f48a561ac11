import pg from 'pg';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { LockUsageError } from '../../../src/index.js';
import { postgresStore } from '../../../src/stores/sql/postgres/index.js';
import { describeNeeding } from '../../needs.js';
import { launch, MAIN } from '../../support/launch.js';
import { startPostgres } from '../../support/servers/postgres.js';
import type { SqlServer } from '../../support/servers/sql.js';
import { until } from '../../support/until.js';
import { type Stage, staged } from '../sql/stage.js';

describeNeeding("PostgreSQL's set-up", ['postgres', 'initdb'], () => {
  let server: SqlServer;
  beforeAll(async () => {
    server = await startPostgres();
  });
  afterAll(() => server?.stop());
  const check = staged(() => server.url(), test);
  const as = (role: string) => server.url().replace('//postgres@', `//${role}:secret@`);
  const script = async ({ namespace }: Stage, ...args: string[]) =>
    (await launch(process.execPath, [MAIN, 'schema', '--namespace', namespace, ...args, 'postgres']).result).stdout;

  /** Two roles, each with a schema of its own name. */
  async function twoRoles({ namespace }: Stage) {
    const roles = [`a${namespace}`, `b${namespace}`];
    for (const role of roles)
      await server.query(`CREATE USER ${role} PASSWORD 'secret'; CREATE SCHEMA AUTHORIZATION ${role}`);
    return roles as [string, string];
  }

  check('a role whose own schema would get a second set of tables is refused, and so is its fence', async (stage) => {
    const [a, b] = await twoRoles(stage);
    await stage.connect({}, as(a));
    for (const url of [as(b), stage.url]) await expect(stage.connect({}, url)).rejects.toThrow(`in the schema "${a}"`);
    const table = { table: stage.namespace };
    await (await stage.session(as(a))).createFenceTable(table);
    await expect((await stage.session(as(b))).createFenceTable(table)).rejects.toThrow(`in the schema "${a}"`);
    expect(await server.query(`SELECT 1 FROM pg_tables WHERE schemaname = '${b}'`)).toEqual([]);
  });

  check('of two such roles that race, one is refused', async (stage) => {
    const urls = (await twoRoles(stage)).map(as);
    for (const round of [1, 2, 3, 4, 5]) {
      const results = await Promise.allSettled(
        urls.map((url) => stage.connect({ namespace: `${stage.namespace}_${round}` }, url)),
      );
      expect(results.flatMap((result) => result.reason ?? [])).toEqual([expect.any(LockUsageError)]);
    }
  });

  for (const table of ['marks', 'format']) {
    check(`a role with its own schema makes a missing ${table} table beside the others`, async (stage) => {
      const [role] = await twoRoles(stage);
      await server.query(`ALTER USER ${role} SUPERUSER`);
      await (await stage.connect()).acquire('job');
      await server.query(`DROP TABLE ${stage.tables[table]}`);
      expect(await (await stage.connect({}, as(role))).tryAcquire('job')).toBeNull();
    });
  }

  check('`fencepost schema` makes no second set of tables for a role with its own schema', async (stage) => {
    const [role] = await twoRoles(stage);
    await server.query(`ALTER USER ${role} SUPERUSER`);
    await server.query(await script(stage));
    const session = await stage.session(as(role));
    await session.query(await script(stage));
    expect(await server.query(`SELECT 1 FROM pg_tables WHERE schemaname = '${role}'`)).toEqual([]);
    expect(await session.query('SELECT current_schema')).toEqual([{ current_schema: role }]);
    await server.query('DROP TABLE fencepost_fences');
  });

  check("closing during a connect listener's query leaves no unhandled rejection", async (stage) => {
    const pool = new pg.Pool({ connectionString: stage.url });
    const locks = await stage.connect({}, postgresStore(pool));
    const query = `SELECT pg_sleep(3) AS ${stage.namespace}`;
    pool.on('connect', (client) => void client.query(query));
    for (const name of ['a', 'b', 'c', 'd']) locks.inspect(name).catch(() => {});
    await until(async () => (await server.query(`SELECT 1 FROM pg_stat_activity WHERE query = '${query}'`)).length > 0);
    const unhandled: unknown[] = [];
    const note = (reason: unknown) => unhandled.push(reason);
    process.on('unhandledRejection', note);
    stage.later(() => process.off('unhandledRejection', note));
    await locks.close();
    await server.query('SELECT 1');
    expect(unhandled).toEqual([]);
  });

  check('a role that has chosen a schema shares its locks and fences, or stays apart', async (stage) => {
    const [a, b] = await twoRoles(stage);
    await (await stage.connect({}, as(a))).acquire('job');
    const [first, second] = [await stage.session(as(a)), await stage.session(as(b))];
    await first.createFenceTable({ table: stage.namespace });
    await server.query(`GRANT USAGE ON SCHEMA ${a} TO ${b}; GRANT ALL ON ALL TABLES IN SCHEMA ${a} TO ${b}`);

    for (const apart of [`schema=${b}`, `options=-c%20search_path%3D${b}`]) {
      await using locks = await stage.connect({}, `${as(b)}?${apart}`);
      expect(await locks.tryAcquire('job')).not.toBeNull();
    }
    expect(await (await stage.connect({}, `${as(b)}?schema=${a}`)).tryAcquire('job')).toBeNull();
    // Its own tables are the newer ones, so having them does not let it in.
    await expect(stage.connect({}, as(b))).rejects.toThrow(LockUsageError);

    await first.transaction(() => first.fence({ name: 'job', token: 2 }, { table: stage.namespace }));
    const stale = () => second.fence({ name: 'job', token: 1 }, { table: stage.namespace, schema: a });
    await expect(second.transaction(stale)).rejects.toThrow(/stale/);
  });

  check('`fencepost schema` makes a schema, and one that is missing or badly named is an error', async (stage) => {
    const url = `${stage.url}?schema=My%20Locks`;
    await expect(stage.connect({}, url)).rejects.toThrow(LockUsageError);
    await expect(stage.connect({}, `${stage.url}?schema=a%22;b`)).rejects.toThrow(/schema must be/);
    await server.query(await script(stage, '--schema', 'My Locks'));
    await (await stage.connect({}, url)).acquire('job');
    expect(await server.query(`SELECT 1 FROM "My Locks".${stage.tables.claims}`)).toHaveLength(1);
    await server.query('SELECT 1 FROM "My Locks".fencepost_fences');
  });

  for (const [table, column, setting] of [
    ['claims', 'token', 'CACHE 100'],
    ['claims', 'token', 'CYCLE'],
    ['claims', 'token', 'INCREMENT -1'],
    ['leases', 'beat', 'CACHE 100'],
  ]) {
    check(`a sequence for ${column} with ${setting} is refused, and the advice fixes it`, async (stage) => {
      await (await stage.connect()).close();
      await server.query(`ALTER TABLE ${stage.tables[table]} ALTER ${column} SET ${setting}`);
      const { message } = await stage.connect().catch((error) => error);
      await server.query(/ALTER SEQUENCE .*(?=\.)/.exec(message)![0]);
      await stage.connect();
    });
  }

  check("default privileges reach the application's accounts, and no gateway role or PUBLIC", async (stage) => {
    const app = `app${stage.namespace}`;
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

    const owner = await stage.connect({}, inHosted(stage.url));
    await (await stage.session(inHosted(stage.url))).createFenceTable();
    expect(await open()).toEqual([]);
    await (await stage.connect({}, inHosted(as(app)))).withLock('job', () => {});

    // As an earlier version left them.
    await server.query('GRANT ALL ON ALL TABLES IN SCHEMA hosted TO anon');
    expect((await owner.diagnose()).findings).toMatchObject([
      { level: 'fault', problem: expect.stringContaining('anon') },
    ]);
    await server.query(await script(stage, '--schema', 'hosted'));
    expect([await open(), (await owner.diagnose()).findings]).toEqual([[], []]);
  });
});
