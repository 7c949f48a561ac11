import { classify, TABLE_OPTIONS } from '../clients/sql/mysql/connection.js';
import { toHex } from '../clients/sql/statements.js';
import { type FencedLock, grantsOf } from './grants.js';
import type { FenceOptions, Queryable } from './sql.js';
import { checkRecorded, ensureTable, fenceTable, noFenceTable, outsideTransaction, query } from './sql.js';

/** A flag in the server's status. */
const IN_TRANSACTION = 1;

export function mysqlFenceSchema(table: string): string {
  return `CREATE TABLE IF NOT EXISTS ${table} (
      name VARBINARY(512) PRIMARY KEY,
      token BIGINT NOT NULL
    ) ${TABLE_OPTIONS}`;
}

/** Makes the fence's table if it is missing. Call it outside any transaction, since DDL commits one. */
export async function createFenceTable(pool: Queryable, options?: FenceOptions): Promise<void> {
  const table = fenceTable(options, '`');
  await ensureTable(withPromises(pool), table, mysqlFenceSchema(table));
}

/**
 * Records the lock's token, and throws `StaleTokenError` if a greater one was recorded. Make it the first statement of
 * your transaction: a newer holder's transaction then waits until yours has ended.
 */
export async function fence(connection: Queryable, lock: FencedLock, options?: FenceOptions): Promise<void> {
  const grants = grantsOf(lock);
  const table = fenceTable(options, '`');
  const client = withPromises(connection);
  const names = grants.map(({ name }) => `x'${toHex(name)}'`);
  const upsert = `
    INSERT INTO ${table} (name, token) VALUES ${grants.map(({ token }, index) => `(${names[index]}, ${token})`)}
    ON DUPLICATE KEY UPDATE token = GREATEST(token, VALUES(token))`;
  const written = await query(client, upsert).catch((error: unknown) => {
    throw classify(error) === 'no table' ? noFenceTable(error) : error;
  });
  // Some query builders do not pass the status on.
  const { serverStatus = IN_TRANSACTION } = (written ?? {}) as { serverStatus?: number };
  if (!(serverStatus & IN_TRANSACTION)) throw outsideTransaction();
  // A locking read sees the latest row at every isolation level. The hint keeps it from locking others.
  const read = `SELECT HEX(name) AS name, token FROM ${table} f FORCE INDEX (PRIMARY) WHERE f.name IN (${names}) FOR UPDATE`;
  checkRecorded(grants, await query(client, read));
}

/** mysql2's callback pools and connections have a wrapper that gives promises. */
function withPromises(connection: Queryable & { promise?: () => Queryable }): Queryable {
  return connection?.promise?.() ?? connection;
}
