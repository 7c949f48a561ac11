// What the dialects with a server have in common.

import type { Host, StoreUrl } from '../../clients/url.js';
import { LockUsageError } from '../../errors.js';
import { clockDifference } from '../../store/clock.js';
import type { Store } from '../../store/contract.js';
import { SqlConnection } from './connection.js';
import type { Database } from './database.js';
import { checkFormat } from './tables.js';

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
  try {
    const [[found] = []] = await database.run('claims', `SELECT MAX(version) FROM ${database.tables.format}`);
    if (found !== null) checkFormat(found, database.tables);
    return found;
  } catch (error) {
    if (error instanceof LockUsageError && error.message.startsWith('A lock table is missing')) return undefined;
    throw error;
  }
}

/** Looks first, so that an account without the right to create tables works once they are there. */
export async function prepareTables(database: Database, create: () => Promise<unknown>): Promise<void> {
  if (await readFormat(database)) return;
  try {
    await create();
  } catch (error) {
    // Another client may have been making them at the same time.
    if (!(await readFormat(database))) throw error;
  }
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
