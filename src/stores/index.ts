import type { StoreUrl } from '../clients/url.js';
import { LockUsageError } from '../errors.js';
import type { Store } from '../store/contract.js';

interface StoreModule {
  /** Checks the URL, less the parameters that every store has, and does no I/O on the store. */
  fromUrl(url: StoreUrl): Store;
}

// Loaded on demand, so that nobody pays for a store, or needs a driver, that they do not use.
const MODULES: Record<string, () => Promise<StoreModule>> = {
  memory: () => import('./memory/index.js'),
  redis: () => import('./redis/index.js'),
  rediss: () => import('./redis/index.js'),
  'redis+sentinel': () => import('./redis/index.js'),
  'redis+cluster': () => import('./redis/index.js'),
  redlock: () => import('./redlock/index.js'),
  sqlite: () => import('./sql/sqlite/index.js'),
  mysql: () => import('./sql/mysql/index.js'),
  postgres: () => import('./sql/postgres/index.js'),
  postgresql: () => import('./sql/postgres/index.js'),
  etcd: () => import('./coordination/etcd/index.js'),
  zookeeper: () => import('./coordination/zookeeper/index.js'),
};

export async function storeFromUrl(url: StoreUrl): Promise<Store> {
  const load = Object.hasOwn(MODULES, url.scheme) ? MODULES[url.scheme] : undefined;
  if (load) return (await load()).fromUrl(url);
  const known = Object.keys(MODULES).join(':, ');
  throw new LockUsageError(`No store has the URL scheme "${url.scheme}:". Use one of ${known}:.`);
}
