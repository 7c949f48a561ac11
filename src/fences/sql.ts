// What the SQL fences share. A fence keeps the greatest token of each lock name in a row, and locks that row until the
// caller's transaction ends. So a newer holder's transaction waits for an older one, and an older one is then rejected.

import { fromHex, quoteSchema } from '../clients/sql/statements.js';
import { LockUsageError } from '../errors.js';
import { checkOptions } from '../util/input.js';
import { show } from '../util/text.js';
import { type Grant, staleToken } from './grants.js';

/** Options of `fence` and `createFenceTable`. */
export interface FenceOptions {
  /** Default `'fencepost_fences'`. Tokens of different stores or namespaces are not comparable: give each a table. */
  readonly table?: string;
  /** The schema that has the table. The default is the connection's own. */
  readonly schema?: string | undefined;
}

/** A connection, or an adapter that runs SQL in a query builder's transaction. */
export interface Queryable {
  /** Runs one statement, and gives the driver's own result. */
  query(sql: string): unknown;
}

export function fenceTable(options: FenceOptions | undefined, quoteMark: '"' | '`'): string {
  const { table = 'fencepost_fences', schema } = checkOptions(options ?? undefined, ['table', 'schema']);
  if (typeof table !== 'string' || !/^\w{1,63}(\.\w{1,63})?$/.test(table)) {
    throw new LockUsageError(
      `A fence's table is "name" or "schema.name", in letters, digits and _, not ${show(table)}.`,
    );
  }
  if (schema !== undefined && table.includes('.')) {
    throw new LockUsageError("Give a fence's schema once: as schema, or in table.");
  }
  const quoted = `${schema === undefined ? '' : `${quoteSchema(schema)}.`}${table.replace(/\w+/g, '"$&"')}`;
  return quoted.replaceAll('"', quoteMark);
}

/** Gives the rows of a result from mysql2 (`[rows]`), or from pg or Kysely (`{ rows }`). */
export async function query(connection: Queryable, sql: string): Promise<unknown> {
  if (typeof connection?.query !== 'function') {
    throw new LockUsageError('A fence needs a connection, or an object whose query(sql) runs in your transaction.');
  }
  const result = await connection.query(sql);
  return Array.isArray(result) ? result[0] : (result as { rows?: unknown } | undefined)?.rows;
}

/** A failure counts only if the table is still missing: another client or an administrator may have created it. */
export async function ensureTable(pool: Queryable, table: string, create: string): Promise<void> {
  await query(pool, create).catch((failure: unknown) =>
    query(pool, `SELECT 1 FROM ${table} LIMIT 0`).catch(() => Promise.reject(failure)),
  );
}

export function outsideTransaction(cause?: unknown): LockUsageError {
  return new LockUsageError(
    'A fence protects nothing outside a transaction. Take one connection, not the pool, and begin a transaction first.',
    { cause },
  );
}

export function noFenceTable(cause: unknown): LockUsageError {
  return new LockUsageError('The fence table is missing. Call createFenceTable once, outside any transaction.', {
    cause,
  });
}

/** Passes only if `rows`, each a name in hex and its recorded token, have every grant's own token. */
export function checkRecorded(grants: readonly Grant[], rows: unknown): void {
  const columns = Array.isArray(rows) ? rows.map((row) => Object.values(row)) : [];
  const recorded = new Map(columns.map(([name, token]) => [fromHex(name), Number(token)]));
  for (const grant of grants) {
    const token = recorded.get(grant.name) ?? Number.NaN;
    if (token > grant.token) throw staleToken(grant, token);
    if (token !== grant.token) {
      throw new LockUsageError("The fence cannot read what its query gave. It must give the driver's own result.");
    }
  }
}
