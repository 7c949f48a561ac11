// What many separate clients cost a store. No peer runs these.

import { setTimeout as sleep } from 'node:timers/promises';
import { startPostgres } from '../../test/support/servers/postgres.js';
import { startRedis } from '../../test/support/servers/redis.js';
import type { Figures } from '../figures.js';
import { RENEWAL_MS } from '../floors/fleet.js';
import { runBareScripts } from '../floors/scripts.js';
import { freshName, now } from '../meter.js';
import { assertExclusion, sum } from '../statistics.js';
import { fencepost } from '../subjects/fencepost.js';
import { STORES, type StoreName } from '../subjects/index.js';
import type { Claims, Loop } from '../worker/fleet.js';
import { type Fleet, TIMEOUT_MS } from './fleet.js';
import { type Servers, serversOf } from './servers.js';
import { Worker } from './worker.js';

export interface FleetWorkload {
  readonly name: string;
  /** The default is every store. */
  readonly stores?: readonly StoreName[];
  /** Where a floor runs it too, if fencepost has missed a target. */
  readonly floors?: readonly StoreName[];
  sizes(store: StoreName): readonly number[];
  /** How many clients a size needs. By default, the size is that number. */
  clients?(size: number): number;
  /** It gets a server of its own, and so a fleet of its own. */
  startServer?(): Promise<Servers>;
  /** It counts, and mostly waits, so it can run beside others that do. */
  readonly waits?: boolean;
  run(fleet: Fleet, size: number, duration: number): Promise<Figures>;
}

const NETWORKED = STORES.filter((store) => store !== 'sqlite');
const BUSY: Loop = { tasks: 4, holdMs: 1 };
const WARM_UP_MS = 1000;
const JOIN_MS = 200;
const SERVED_WITHIN_MS = 30_000;
const IDLE_WITHIN_MS = 45_000;

/** The PostgreSQL server takes 500 connections. The compare-and-swap stores are for smaller fleets. */
const MOST: Partial<Record<StoreName, number>> = {
  sqlite: 200,
  mysql: 200,
  postgres: 200,
  mongodb: 100,
  kubernetes: 100,
};
const most = (store: StoreName): number => MOST[store] ?? 1000;
const threeSizes = (store: StoreName): number[] => [...new Set([10, 100, most(store)])];

async function loops(fleet: Fleet, loop: Loop, ms: number): Promise<Figures> {
  const start = now();
  await fleet.each('startLoops', () => loop);
  // The window opens once every client has had a grant, and so none is still joining.
  while ((await fleet.unserved()) > 0 && now() < start + SERVED_WITHIN_MS) await sleep(50);
  const servedMs = now() - start;
  await sleep(Math.max(WARM_UP_MS - servedMs, 0));
  const { from, until, requests, serverMs } = await fleet.loadFor(ms);
  const connections = await fleet.connections();
  const starved = await fleet.unserved();
  const outcomes = await fleet.finish();
  const holds = outcomes.flatMap((outcome) => outcome.holds);
  if (loop.name) assertExclusion(holds);
  const grants = holds.filter(({ entered }) => entered >= from && entered < until).length;
  if (grants === 0) throw new Error(`stalled: no grant in ${Math.round(until - from)} ms`);
  return {
    rate: (grants / (until - from)) * 1000,
    ...(fleet.servers.store !== 'sqlite' && {
      requests: requests / grants,
      serverUs: (serverMs / grants) * 1000,
      connections,
    }),
    servedMs,
    ...((!loop.name || starved > 0) && { starved }),
  };
}

/** The connections that are left after a spell of work, once they are down to one each or have had long enough. */
async function idle(fleet: Fleet): Promise<Figures> {
  await loops(fleet, BUSY, 300);
  const start = now();
  while ((await fleet.connections()) > 1 && now() < start + IDLE_WITHIN_MS) await sleep(250);
  return { connections: await fleet.connections(), ms: now() - start };
}

async function waitForPermits(fleet: Fleet, limit: number, waiters: number, ms: number): Promise<Figures> {
  const claims = { name: freshName(), options: { limit } };
  await fleet.one('fill', { ...claims, count: limit });
  const joining = await fleet.load(async () => {
    await fleet.each('startWaiting', (share) => ({ ...claims, count: share(waiters) }));
    await sleep(JOIN_MS);
  });
  // The holder's first renewal checks its new claims, which is no cost of waiting.
  await sleep(RENEWAL_MS);
  const load = await fleet.loadFor(ms);
  const outcomes = await fleet.finish();
  const lost = sum(outcomes.map((outcome) => outcome.lost));
  if (lost === 0 && outcomes.some(({ granted }) => granted > 0)) throw new Error('holders overlapped');
  const seconds = (load.until - load.from) / 1000;
  return { serverLoad: load.serverMs / seconds, requestRate: load.requests / seconds, joinMs: joining.serverMs, lost };
}

async function minute(fleet: Fleet, clients: number, duration: number): Promise<Figures> {
  await fleet.each('takeAll', (share) => ({ count: share(clients) }));
  const { lost, ...cost } = await waitForPermits(fleet, 10_000, clients / 5, 60_000 * duration);
  return { lost, ...cost };
}

async function readers(fleet: Fleet): Promise<Figures> {
  async function time(name?: string): Promise<number> {
    const start = now();
    await fleet.each('takeAll', (share) => ({ name, options: { mode: 'shared' }, count: share(1000) }));
    await fleet.finish();
    return now() - start;
  }
  await time();
  const [ms, apartMs] = [await time(freshName()), await time()];
  return { ms, apartRatio: ms / apartMs };
}

/** A client of its own takes and releases a name on which another holds a claim, through a proxy that counts. */
function roundTrips(options: Claims['options']): FleetWorkload['run'] {
  return async (fleet) => {
    const claims = { name: freshName(), options };
    await fleet.one('fill', { ...claims, count: 1 });
    const trips = await fleet.servers.proxied(async (url, proxy) => {
      const worker = new Worker(fleet.servers.store, fencepost, url);
      try {
        await worker.call('grow', { size: 1 }, TIMEOUT_MS);
        await worker.call('takeAndRelease', { ...claims, count: 3 }, TIMEOUT_MS);
        const trips = (): Promise<number> | number => fleet.servers.requests?.() ?? proxy.traffic.roundTrips;
        const before = await trips();
        await worker.call('takeAndRelease', { ...claims, count: 50 }, TIMEOUT_MS);
        return ((await trips()) - before) / 50;
      } finally {
        await worker.stop();
      }
    });
    await fleet.finish();
    // Rounding drops the odd renewal.
    return { roundTrips: Math.round(trips / (fleet.servers.nodes.length || 1)) };
  };
}

/** The claims queue, are let in all at once, and then die with their process. A writer waits until they are gone. */
async function admitAndEvict(fleet: Fleet, size: number): Promise<void> {
  const { store, url } = fleet.servers;
  const name = freshName();
  const worker = new Worker(store, fencepost, url);
  try {
    await worker.call('grow', { size: 1 }, TIMEOUT_MS);
    await worker.call('admitReaders', { name, size }, TIMEOUT_MS);
  } finally {
    await worker.kill();
  }
  await fleet.one('takeAndRelease', { name, count: 1 });
}

async function longestScript(fleet: Fleet, size: number): Promise<Figures> {
  const { url, call } = fleet.servers;
  await (fleet.pool.subject === fencepost ? admitAndEvict(fleet, size) : runBareScripts(url, size));
  const entries = (await call?.('slowlog', 'get', -1)) as [id: number, time: number, microseconds: number][];
  return { scriptMs: Math.max(0, ...entries.map(([, , microseconds]) => microseconds)) / 1000 };
}

const SLOW_LOG = ['--slowlog-log-slower-than', '200', '--slowlog-max-len', '100000'];

/** A count over `RENEWAL_MS` has one renewal of each lease. */
export const FLEET_WORKLOADS: FleetWorkload[] = [
  { name: 'fleet-busy', sizes: threeSizes, run: (fleet, _, duration) => loops(fleet, BUSY, 1000 * duration) },
  {
    name: 'fleet-hand-off',
    floors: STORES,
    sizes: threeSizes,
    run: (fleet, _, duration) => loops(fleet, { name: freshName(), tasks: 1, holdMs: 1 }, RENEWAL_MS * duration),
  },
  {
    name: 'fleet-turns',
    floors: NETWORKED,
    stores: NETWORKED,
    sizes: () => [30],
    run: (fleet, _, duration) => loops(fleet, { name: freshName(), tasks: 1, holdMs: 50 }, RENEWAL_MS * duration),
  },
  {
    name: 'fleet-semaphore',
    floors: ['redis', 'redlock', 'mysql', 'zookeeper', 'etcd'],
    stores: NETWORKED,
    sizes: () => [100, 10_000],
    // Few enough to leave the server idle at the small limit, or its load could not grow.
    clients: () => 10,
    run: (fleet, limit, duration) => waitForPermits(fleet, limit, fleet.size, RENEWAL_MS * duration),
  },
  { name: 'fleet-readers', floors: ['zookeeper', 'etcd', 'mongodb'], sizes: (store) => [most(store)], run: readers },
  { name: 'fleet-reader', stores: NETWORKED, sizes: () => [2], clients: () => 4, run: roundTrips({ mode: 'shared' }) },
  { name: 'fleet-permit', stores: NETWORKED, sizes: () => [2], clients: () => 4, run: roundTrips({ limit: 4 }) },
  { name: 'fleet-idle', stores: ['mysql', 'postgres'], sizes: () => [10], waits: true, run: idle },
  {
    name: 'fleet-script',
    floors: ['redis'],
    stores: ['redis'],
    sizes: () => [100_000],
    clients: () => 4,
    startServer: async () => serversOf('redis', await startRedis({ args: SLOW_LOG }), true),
    run: longestScript,
  },
  {
    name: 'fleet-default-postgres',
    stores: ['postgres'],
    sizes: () => [45],
    startServer: async () => serversOf('postgres', await startPostgres({ args: ['-c', 'max_connections=100'] })),
    run: (fleet, _, duration) => loops(fleet, BUSY, 3000 * duration),
  },
  {
    name: 'fleet-minute',
    stores: ['redis'],
    sizes: () => [1000],
    startServer: async () => serversOf('redis', await startRedis(), true),
    waits: true,
    run: minute,
  },
];
