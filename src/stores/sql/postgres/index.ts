import type { StoreUrl } from '../../../clients/url.js';
import { LockUsageError } from '../../../errors.js';
import type { Store } from '../../../store/contract.js';
import { serverStore } from '../server.js';
import { tablesOf } from '../tables.js';
import { Wires } from '../wires.js';
import { PostgresDatabase } from './database.js';
import { settingsOfUrl } from './settings.js';
import { type PostgresSource, postgresDialer } from './wire.js';

/** A `Pool` from `pg`. */
export interface PostgresPool {
  /** The settings for the store's own connections. */
  readonly options: object;
  /** Tells a pool from a single client. */
  readonly totalCount: number;
}

/**
 * Keeps locks in the PostgreSQL database of a pool. The store opens its own few connections with the pool's settings,
 * so the pool's work cannot starve it. It never uses or closes the pool.
 */
export function postgresStore(pool: PostgresPool): Store {
  if (typeof pool?.options !== 'object' || typeof pool.totalCount !== 'number') {
    throw new LockUsageError('postgresStore needs a Pool from pg. For a URL, use connect(url).');
  }
  return createStore(pool);
}

export function fromUrl(url: StoreUrl): Store {
  return createStore({ options: settingsOfUrl(url) });
}

function createStore(source: PostgresSource): Store {
  return serverStore(
    'postgres',
    async (namespace) =>
      new PostgresDatabase(
        new Wires(await postgresDialer(source, tablesOf(namespace, '"').format)),
        tablesOf(namespace, '"'),
      ),
  );
}
