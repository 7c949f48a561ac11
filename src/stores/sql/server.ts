// What the dialects with a server have in common.

import type { Host, StoreUrl } from '../../clients/url.js';
import { LockUsageError } from '../../errors.js';
import { clockDifference } from '../../store/clock.js';
import type { Store } from '../../store/contract.js';
import { ignore } from '../../util/promises.js';
import { SqlConnection } from './connection.js';
import { type Database, MissingTableError, unlessMissing } from './database.js';
import { checkFormat } from './layout.js';

export function serverStore(kind: string, open: (namespace: string) => Promise<Database>): Store {
  return {
    kind,
    async connect(settings, signal) {
      const database = await open(settings.namespace);
      try {
        signal.throwIfAborted();
        signal.addEventListener('abort', () => database.close());
        const connection = new SqlConnection(database, settings);
        await connection.isUsed();
        return connection;
      } catch (error) {
        database.close();
        throw error;
      }
    },
  };
}

/** What the format table says: undefined if it is missing, and null if it is empty. Refuses an unknown format. */
export async function readFormat(database: Database): Promise<unknown> {
  const rows = await unlessMissing(database.run('claims', `SELECT MAX(version) FROM ${database.tables.format}`));
  const found = rows?.[0]?.[0];
  if (found !== undefined && found !== null) checkFormat(found, database.tables);
  return found;
}

/** A dialect's steps of `prepareTables`. */
export interface TableSetup {
  /** Refuses a set-up that is unsafe. Gives false if a row that the dialect needs is missing. */
  verify(): Promise<boolean>;
  create(hasFormatTable: boolean): Promise<unknown>;
  /** Inserts the rows that `create` does, which a test cleaner or a schema-only dump leaves out. */
  refill(): Promise<unknown>;
}

/** Looks first, so that an account without the right to create tables works once they are there. */
export async function prepareTables(database: Database, setup: TableSetup): Promise<void> {
  const { claims, leases, gates, marks } = database.tables;
  const verify = async (): Promise<boolean> => {
    await database.run('claims', `SELECT 1 FROM ${claims}, ${leases}, ${gates}, ${marks} LIMIT 0`);
    return setup.verify();
  };
  const format = await readFormat(database);
  const hasRows = format === undefined ? undefined : await unlessMissing(verify());
  if (hasRows === undefined) {
    // Another client may be creating them at the same time, so a failure counts only if something is still missing.
    const failure = await setup.create(format !== undefined).then(ignore, (error: unknown) => error);
    await readFormat(database);
    await verify().catch((error: unknown) =>
      Promise.reject(error instanceof MissingTableError ? (failure ?? error) : error),
    );
  } else if (!hasRows || format === null) await setup.refill();
}

/** The one host of a URL. There is no default, or an unset variable would give each machine its own locks. */
export function onlyHost({ scheme, hosts }: StoreUrl, hasSocket: boolean): Host | undefined {
  if (hosts.length === 1 || (hosts.length === 0 && hasSocket)) return hosts[0];
  throw new LockUsageError(`A ${scheme}: URL names one host, the primary: ${scheme}://user:password@host/database.`);
}

export async function clockAhead(database: Database): Promise<number> {
  const sentAt = Date.now();
  const [row] = await database.run('claims', `SELECT ${database.syntax.now()}`);
  return clockDifference(Number(row?.[0]), sentAt);
}
