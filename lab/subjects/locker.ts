import { Redis } from 'ioredis';
import type { Locks } from '../../src/index.js';
import { LOOPBACK } from '../../test/support/ports.js';
import type { Granted } from '../client/hold-monitor.js';
import type { ClientSettings } from '../client/protocol.js';

/** One lock, from any library. */
export interface Locker {
  /** Waits for the lock, runs `work`, and releases. If it rejects before `work` has run, it is called again. */
  withLock(work: (granted: Pick<Granted, 'token' | 'isHeld'>) => Promise<void>): Promise<unknown>;
  /** Set only for fencepost. */
  readonly locks?: Locks;
}

export type Open = (url: string, settings: ClientSettings) => Promise<Locker>;

/** A connected client for each server in the URL. A node that is down fails at once, so a quorum never waits for it. */
export function redisClients(url: string): Promise<[Redis, ...Redis[]]> {
  const clients = Array.from(url.matchAll(/:(\d+)/g), ([, port]) => {
    const client = new Redis(Number(port), LOOPBACK, { enableOfflineQueue: false }).on('error', () => {});
    return new Promise<Redis>((resolve) => client.once('ready', () => resolve(client)));
  });
  return Promise.all(clients) as Promise<[Redis, ...Redis[]]>;
}
