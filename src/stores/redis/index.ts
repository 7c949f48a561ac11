import { driverOf, type RedisClient } from '../../clients/redis/client.js';
import { type OpenPrimary, primaryOpener } from '../../clients/redis/primary.js';
import { deploymentsOf } from '../../clients/redis/url.js';
import type { StoreUrl } from '../../clients/url.js';
import type { Store } from '../../store/contract.js';
import { openClient, RedisConnection } from './connection.js';

/**
 * Keeps locks on the Redis or Valkey primary that `client` talks to. The store opens connections of its own with the
 * client's settings, so the application's commands cannot delay a renewal. It never closes or changes the client.
 */
export function redisStore(client: RedisClient): Store {
  return createStore(primaryOpener(driverOf(client, 'redisStore').deploy));
}

export function fromUrl(url: StoreUrl): Store {
  return createStore(deploymentsOf(url).map(primaryOpener)[0] as OpenPrimary);
}

function createStore(open: OpenPrimary): Store {
  return {
    kind: 'redis',
    connect: async (settings) => new RedisConnection(await openClient(open, settings), settings),
  };
}
