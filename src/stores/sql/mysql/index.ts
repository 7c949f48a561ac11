import type { StoreUrl } from '../../../clients/url.js';
import { LockUsageError } from '../../../errors.js';
import type { Store } from '../../../store/contract.js';
import { serverStore } from '../server.js';
import { tablesOf } from '../tables.js';
import { Wires } from '../wires.js';
import { MysqlDatabase } from './database.js';
import { settingsOfPool, settingsOfUrl } from './settings.js';
import { mysqlDialer } from './wire.js';

/** A pool from `mysql2` or `mysql2/promise`. */
export interface MysqlPool {
  /** Marks it as a pool. The store never calls it. */
  getConnection(...args: never[]): unknown;
}

interface PoolInsides {
  readonly pool?: PoolInsides;
  readonly config?: { readonly connectionConfig?: Record<string, unknown> };
}

/**
 * Keeps locks in the MySQL or MariaDB database of a pool. The store opens its own few connections with the pool's
 * settings, so the pool's work cannot starve it. It never uses or closes the pool.
 */
export function mysqlStore(pool: MysqlPool): Store {
  const given = pool as PoolInsides | undefined;
  const config = (given?.pool ?? given)?.config?.connectionConfig;
  if (!config)
    throw new LockUsageError("mysqlStore needs a pool from mysql2's createPool. For a URL, use connect(url).");
  return createStore(settingsOfPool(config));
}

export function fromUrl(url: StoreUrl): Store {
  return createStore(settingsOfUrl(url));
}

function createStore(settings: object): Store {
  return serverStore(
    'mysql',
    async (namespace) => new MysqlDatabase(new Wires(await mysqlDialer(settings)), tablesOf(namespace, '`')),
  );
}
