import { randomUUID } from 'node:crypto';
import type { Dialect } from 'kysely';
import type { ResultSetHeader } from 'mysql2';
import type { Pool } from 'pg';
import { lockerOf, RETRY_MS, type Subject } from './subject.js';

const POOL_SIZE = 32;
const CREATE_TABLE = 'CREATE TABLE IF NOT EXISTS table_lock (name varchar(255) PRIMARY KEY, owner char(36) NOT NULL)';
const TABLE_LOCK = { name: 'table-lock', retryMs: RETRY_MS };

async function postgresPool(url: string): Promise<Pool> {
  const { default: pg } = await import('pg');
  return new pg.Pool({ connectionString: url, max: POOL_SIZE });
}

async function mysqlPool(url: string) {
  const { createPool } = await import('mysql2');
  return createPool({ uri: url, connectionLimit: POOL_SIZE, trace: false });
}

// Of verrou's two SQL drivers, Kysely is the lighter.
function verrou(dialect: (kysely: typeof import('kysely'), url: string) => Promise<Dialect>): Subject {
  return {
    name: 'verrou',
    library: '@verrou/core',
    retryMs: 250,
    async open(url) {
      const kysely = await import('kysely');
      const { LockFactory } = await import('@verrou/core');
      const { kyselyStore } = await import('@verrou/core/drivers/kysely');
      const connection = new kysely.Kysely({ dialect: await dialect(kysely, url) });
      const factory = new LockFactory(kyselyStore({ connection }).factory());
      return { withLock: (name, work) => factory.createLock(name).run(async () => work()) };
    },
  };
}

export const verrouOnMysql = verrou(async (kysely, url) => new kysely.MysqlDialect({ pool: await mysqlPool(url) }));

export const verrouOnPostgres = verrou(
  async (kysely, url) => new kysely.PostgresDialect({ pool: await postgresPool(url) }),
);

export const mysqlTableLock: Subject = {
  ...TABLE_LOCK,
  library: 'mysql2',
  async open(url) {
    const pool = (await mysqlPool(url)).promise();
    await pool.query(CREATE_TABLE);
    // Inserts that wait on a deleted row deadlock now and then. The rolled-back statement changed nothing.
    const changes = (sql: string, row: string[]): Promise<boolean> =>
      pool.execute<ResultSetHeader>(sql, row).then(
        ([result]) => result.affectedRows === 1,
        (error) => (error.code === 'ER_LOCK_DEADLOCK' ? false : Promise.reject(error)),
      );
    return lockerOf(async (name) => {
      const row = [name, randomUUID()];
      if (!(await changes('INSERT IGNORE INTO table_lock VALUES (?, ?)', row))) return undefined;
      return async () => {
        while (!(await changes('DELETE FROM table_lock WHERE name = ? AND owner = ?', row)));
      };
    });
  },
};

export const postgresTableLock: Subject = {
  ...TABLE_LOCK,
  library: 'pg',
  async open(url) {
    const pool = await postgresPool(url);
    await pool.query(CREATE_TABLE);
    const insert = { name: 'lock', text: 'INSERT INTO table_lock VALUES ($1, $2) ON CONFLICT DO NOTHING' };
    const remove = { name: 'unlock', text: 'DELETE FROM table_lock WHERE name = $1 AND owner = $2' };
    return lockerOf(async (name) => {
      const values = [name, randomUUID()];
      const { rowCount } = await pool.query({ ...insert, values });
      return rowCount === 1 ? () => pool.query({ ...remove, values }) : undefined;
    });
  },
};

export const advisoryLock: Subject = {
  name: 'advisory-lock',
  library: 'pg',
  async open(url) {
    const pool = await postgresPool(url);
    const lock = { name: 'lock', text: 'SELECT pg_advisory_lock(hashtextextended($1, 0))' };
    const unlock = { name: 'unlock', text: 'SELECT pg_advisory_unlock(hashtextextended($1, 0))' };
    return lockerOf(async (name) => {
      const client = await pool.connect();
      await client.query({ ...lock, values: [name] });
      return async () => {
        await client.query({ ...unlock, values: [name] });
        client.release();
      };
    });
  },
};
