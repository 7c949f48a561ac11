import type { EventEmitter } from 'node:events';
import type { StoreUrl } from '../../../clients/url.js';
import type { Store } from '../../../store/contract.js';
import { serverStore } from '../server.js';
import { tablesOf } from '../tables.js';
import { Wires } from '../wires.js';
import { MysqlDatabase } from './database.js';
import { type MysqlSettings, settingsOfPool, settingsOfUrl } from './settings.js';
import { mysqlDialer } from './wire.js';

/** A pool from `mysql2` or `mysql2/promise`. */
export interface MysqlPool {
  /** Marks it as a pool. The store never calls it. */
  getConnection(...args: never[]): unknown;
}

interface PoolInsides extends EventEmitter {
  readonly pool?: PoolInsides;
  readonly config?: { readonly connectionConfig?: MysqlSettings };
}

/**
 * Keeps locks in the MySQL or MariaDB database of a pool. The store opens its own few connections with the pool's
 * settings, so the pool's work cannot starve it. It never uses or closes the pool.
 */
export function mysqlStore(pool: MysqlPool): Store {
  const given = pool as (MysqlPool & PoolInsides) | undefined;
  const core = given?.pool ?? given;
  const read = (): MysqlSettings => settingsOfPool(core?.config?.connectionConfig);
  // Refuses an unusable pool at once.
  read();
  return createStore(read, core);
}

export function fromUrl(url: StoreUrl): Store {
  const settings = settingsOfUrl(url);
  return createStore(() => settings);
}

function createStore(read: () => MysqlSettings, pool?: EventEmitter): Store {
  return serverStore(
    'mysql',
    async (namespace) => new MysqlDatabase(new Wires(await mysqlDialer(read, pool)), tablesOf(namespace, '`')),
  );
}
