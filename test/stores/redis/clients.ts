import { Cluster, Redis } from 'ioredis';
import { createClient, createCluster, createSentinel } from 'redis';
import { LOOPBACK as host } from '../../support/ports.js';
import { PRIMARY_NAME } from '../../support/servers/redis-replicated.js';

export interface Settings {
  keyPrefix?: string;
  db?: number;
  username?: string;
  password?: string;
  sentinelPassword?: string;
  tls?: object;
}

/** A caller's client, and the way to end it. */
export interface Owned {
  client: any;
  close(): unknown;
}

export function fromIoredis(client: Redis | Cluster): Owned {
  client.on('error', () => {});
  return { client, close: () => client.disconnect() };
}

export async function fromNodeRedis(client: any): Promise<Owned> {
  client.on('error', () => {});
  await client.connect();
  return { client, close: () => client.destroy() };
}

/** Clients as an application makes them, with the drivers' own defaults. */
export const DRIVERS = [
  {
    driver: 'ioredis',
    single: async (port: number, settings: Settings = {}) => fromIoredis(new Redis({ host, port, ...settings })),
    sentinel: async (ports: number[], settings: Settings = {}) =>
      fromIoredis(new Redis({ name: PRIMARY_NAME, sentinels: ports.map((port) => ({ host, port })), ...settings })),
    cluster: async (port: number, { keyPrefix }: Settings = {}) =>
      fromIoredis(new Cluster([{ host, port }], { keyPrefix })),
  },
  {
    driver: 'node-redis',
    single: (port: number, { db, tls, ...rest }: Settings = {}) =>
      fromNodeRedis(
        createClient({ url: `redis${tls ? 's' : ''}://${host}:${port}`, database: db, socket: { ...tls }, ...rest }),
      ),
    sentinel: (ports: number[], { keyPrefix, db, password, sentinelPassword }: Settings = {}) =>
      fromNodeRedis(
        createSentinel({
          name: PRIMARY_NAME,
          sentinelRootNodes: ports.map((port) => ({ host, port })),
          keyPrefix,
          nodeClientOptions: { database: db, password },
          sentinelClientOptions: { password: sentinelPassword },
        }),
      ),
    cluster: (port: number, { keyPrefix }: Settings = {}) =>
      fromNodeRedis(createCluster({ rootNodes: [{ url: `redis://${host}:${port}` }], keyPrefix })),
  },
];
