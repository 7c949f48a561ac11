import type { SampledStore } from '../sample.js';
import { etcd, zookeeper } from './consensus.js';
import { redis, redlock } from './redis.js';
import { mysql, postgres, sqlite } from './sql.js';

/** Every store that persists. */
export const STORES: Record<string, SampledStore> = { sqlite, redis, redlock, mysql, postgres, zookeeper, etcd };
