import { execFile } from 'node:child_process';
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { offsetClock } from '../../test/support/clock.js';
import { startMariadb } from '../../test/support/servers/mysql.js';
import { startPostgres } from '../../test/support/servers/postgres.js';
import type { SqlOptions, SqlServer } from '../../test/support/servers/sql.js';
import { startSqlite } from '../../test/support/servers/sqlite.js';
import { confirm } from './confirm.js';
import type { Deployment, StaleReplica } from './deployment.js';

export async function deploySqlite(): Promise<Deployment> {
  return { ...startSqlite(), servers: [] };
}

export function deployMysql(): Promise<Deployment> {
  return deploymentOf('MariaDB', startMariadb, 'UNIX_TIMESTAMP()');
}

export function deployPostgres(): Promise<Deployment> {
  return deploymentOf('PostgreSQL', startPostgres, 'extract(epoch FROM now())');
}

async function deploymentOf(
  name: string,
  start: (options: SqlOptions) => Promise<SqlServer>,
  time: string,
): Promise<Deployment> {
  const { env, set } = offsetClock();
  const database = await start({ env });
  const read = async (): Promise<number> => 1000 * (await database.query(`SELECT ${time} AS seconds`))[0].seconds;
  return {
    servers: [{ name, port: database.port, process: database.process, clock: { set, read } }],
    url: database.url,
    staleReplica: () => copyOf(database),
    stop: database.stop,
  };
}

/** Simulates a replica that stops replicating now, by copying the database's files. */
async function copyOf({ folder, process, query }: SqlServer): Promise<StaleReplica> {
  const copy = (from: string, to: string): Promise<unknown> => promisify(execFile)('cp', ['-a', `${from}/.`, to]);
  const replica = `${folder}-replica`;
  await query('CREATE TABLE missed (id int)');
  process.freeze();
  await copy(folder, replica).finally(() => process.thaw());
  await query('INSERT INTO missed VALUES (1)');
  return {
    async takeOver() {
      await process.kill();
      // The folder itself stays, because PostgreSQL finds its old shared memory by it.
      for (const entry of await readdir(folder)) await rm(join(folder, entry), { recursive: true });
      await copy(replica, folder);
      await process.start();
      confirm((await query('SELECT id FROM missed')).length === 0, 'the replica is stale');
    },
  };
}
