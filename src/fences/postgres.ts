import { conflictingSchema, conflictingSchemaError, revokePublicGrants } from '../clients/sql/postgres/catalog.js';
import { codeOf, toHex } from '../clients/sql/statements.js';
import { type FencedLock, grantsOf } from './grants.js';
import type { FenceOptions, Queryable } from './sql.js';
import { checkRecorded, ensureTable, fenceTable, noFenceTable, outsideTransaction, query } from './sql.js';

const NO_TRANSACTION = '25P01';
const NO_SUCH_TABLE = '42P01';

export function postgresFenceSchema(table: string): string {
  return `CREATE TABLE IF NOT EXISTS ${table} (
      name bytea PRIMARY KEY,
      token bigint NOT NULL
    )`;
}

/** Makes the fence's table if it is missing. Call it outside any transaction. */
export async function createFenceTable(pool: Queryable, options?: FenceOptions): Promise<void> {
  const table = fenceTable(options, '"');
  if (!table.includes('.')) {
    const rows = await query(pool, `SELECT ${conflictingSchema(table)} AS conflict`);
    const conflict = (rows as { conflict?: string }[] | undefined)?.[0]?.conflict;
    if (conflict) throw conflictingSchemaError(table, conflict);
  }
  // An existing table's grants are its owner's choice.
  const create = ` IF to_regclass('${table}') IS NOT NULL THEN RETURN; END IF; ${postgresFenceSchema(table)};`;
  await ensureTable(pool, table, revokePublicGrants([table], create));
}

/**
 * Records the lock's token, and throws `StaleTokenError` if a greater one was recorded. Make it the first statement of
 * your transaction: a newer holder's transaction then waits until yours has ended.
 */
export async function fence(connection: Queryable, lock: FencedLock, options?: FenceOptions): Promise<void> {
  const grants = grantsOf(lock);
  const table = fenceTable(options, '"');
  // The INSERT would take this lock anyway. LOCK TABLE fails outside a transaction, which detects that mistake.
  await query(connection, `LOCK TABLE ${table} IN ROW EXCLUSIVE MODE`).catch((error: unknown) => {
    if (codeOf(error) === NO_TRANSACTION) throw outsideTransaction(error);
    throw codeOf(error) === NO_SUCH_TABLE ? noFenceTable(error) : error;
  });
  const upsert = `
    INSERT INTO ${table} AS f (name, token)
    VALUES ${grants.map(({ name, token }) => `(decode('${toHex(name)}', 'hex'), ${token})`)}
    ON CONFLICT (name) DO UPDATE SET token = GREATEST(f.token, excluded.token)
    RETURNING encode(name, 'hex') AS name, token::text`;
  checkRecorded(grants, await query(connection, upsert));
}
