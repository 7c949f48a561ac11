// Published libraries, each with the renewal and the check for a loss that its own manual shows.

import { setTimeout as sleep } from 'node:timers/promises';
import type { LockStore } from '@verrou/core/types';
import { type Open, redisClients } from './locker.js';

export const redlock: Open = async (url, { run, leaseMs }) => {
  const { default: Redlock } = await import('redlock');
  const client = new Redlock(await redisClients(url));
  return { withLock: (work) => client.using([run], leaseMs, (signal) => work({ isHeld: () => !signal.aborted })) };
};

export const redisSemaphore: Open = async (url, { run, leaseMs }) => {
  const { Mutex, RedlockMutex } = await import('redis-semaphore');
  const clients = await redisClients(url);
  const options = { lockTimeout: leaseMs, onLockLost() {} };
  return {
    async withLock(work) {
      const mutex = clients.length > 1 ? new RedlockMutex(clients, run, options) : new Mutex(clients[0], run, options);
      await mutex.acquire();
      await work({ isHeld: () => mutex.isAcquired }).finally(() => mutex.release());
    },
  };
};

export const verrou: Open = async (url, { run, leaseMs }) => {
  const { LockFactory, E_LOCK_NOT_OWNED } = await import('@verrou/core');
  const factory = new LockFactory(await (url.startsWith('redis') ? verrouOnRedis(url) : verrouOnPostgres(url)));
  return {
    withLock(work) {
      const lock = factory.createLock(run, leaseMs);
      let isOwner = true;
      // verrou leaves renewal to its caller, so this renews as often as fencepost does.
      const renew = async (): Promise<void> => {
        for (await sleep(leaseMs / 4); isOwner; await sleep(leaseMs / 4)) {
          await lock.extend().catch((error) => {
            if (error instanceof E_LOCK_NOT_OWNED) isOwner = false;
          });
        }
      };
      return lock.run(async () => {
        void renew();
        await work({ isHeld: () => isOwner && !lock.isExpired() });
        isOwner = false;
      });
    },
  };
};

async function verrouOnRedis(url: string): Promise<LockStore> {
  const { redisStore } = await import('@verrou/core/drivers/redis');
  const [connection] = await redisClients(url);
  return redisStore({ connection }).factory();
}

async function verrouOnPostgres(url: string): Promise<LockStore> {
  const { kyselyStore } = await import('@verrou/core/drivers/kysely');
  const { Kysely, PostgresDialect } = await import('kysely');
  const { default: pg } = await import('pg');
  const pool = new pg.Pool({ connectionString: url });
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
  const store = kyselyStore({ connection: new Kysely({ dialect: new PostgresDialect({ pool }) }) }).factory();
  // This fails if the table could not be made, and then the client connects again.
  await store.exists('');
  return store;
}
