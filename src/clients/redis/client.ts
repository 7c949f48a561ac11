import { LockUsageError } from '../../errors.js';
import type { Deployment } from './deployment.js';
import { type Ioredis, ioredisDeployment } from './ioredis.js';
import { clusterDeployment, clusterEval, type IoredisCluster } from './ioredis-cluster.js';
import { keyPrefixOf, type NodeRedis, nodeRedisDeployment } from './node-redis.js';

/** A client of ioredis or of node-redis (5 or later), for one server, Sentinel or Cluster. */
export type RedisClient =
  | { readonly status: string; call(command: string, ...args: never[]): unknown }
  | { readonly isOpen: boolean; eval(script: string, ...args: never[]): unknown; destroy(): unknown };

/** A caller's client, whichever driver it is from. */
interface Driver {
  /** The prefix that the client adds to `key`. */
  keyPrefix(key: string): Promise<string> | string;
  /** How to open connections with the client's settings. */
  deploy(): Promise<Deployment>;
  /** Runs a script on the client's own connection. The client adds its prefix to the keys. */
  eval(source: string, keys: string[], args: (string | Buffer)[]): Promise<unknown>;
}

/** `caller` names the public function, for the message. */
export function driverOf(client: RedisClient, caller: string): Driver {
  const members = Object(client) as Record<string, unknown>;
  if (typeof members.call === 'function' && typeof members.status === 'string') {
    const ioredis = client as unknown as Ioredis | IoredisCluster;
    return {
      keyPrefix: () => String(ioredis.options.keyPrefix ?? ''),
      deploy: async () => (ioredis.isCluster ? clusterDeployment(ioredis) : ioredisDeployment(ioredis)),
      eval(source, keys, args) {
        const all = [source, String(keys.length), ...keys, ...args];
        return ioredis.isCluster ? clusterEval(ioredis, all) : ioredis.call('eval', all);
      },
    };
  }
  if (typeof members.eval === 'function' && typeof members.destroy === 'function' && 'isOpen' in members) {
    const nodeRedis = client as unknown as NodeRedis;
    return {
      keyPrefix: (key) => keyPrefixOf(nodeRedis, key),
      deploy: () => nodeRedisDeployment(nodeRedis),
      eval: (source, keys, args) => nodeRedis.eval(source, { keys, arguments: args }),
    };
  }
  throw new LockUsageError(
    `${caller} needs a client of ioredis, or of node-redis 5 or later. It cannot use a URL, a promise or a transaction.`,
  );
}
