import type { SampledStore } from '../sample.js';
import { kubernetes, mongodb } from './cas.js';
import { etcd, zookeeper } from './consensus.js';
import { redis, redlock } from './redis.js';
import { mysql, postgres, sqlite } from './sql.js';

/** The stores of the first release. */
export const FIRST_STORES = { sqlite, redis, redlock, mysql, postgres, zookeeper, etcd };

/** Every store that persists. */
export const STORES: Record<string, SampledStore> = { ...FIRST_STORES, mongodb, kubernetes };
