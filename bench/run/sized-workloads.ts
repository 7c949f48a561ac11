// The workloads that only fencepost runs, each at a small size and at ten times that.

import type { Figures } from '../figures.js';
import { STORES, type StoreName } from '../subjects/index.js';
import type * as features from '../worker/features.js';
import type * as scale from '../worker/scale.js';
import { COMMANDS, timeCommand, timeLocalFloor, timeLocalRun } from './commands.js';
import type { Servers } from './servers.js';
import type { WorkerPool } from './worker-pool.js';
import { hot } from './workloads.js';

export interface SizedWorkload {
  readonly name: string;
  readonly sizes: readonly number[];
  readonly rounds: number;
  /** The default is every store. */
  readonly stores?: readonly StoreName[];
  readonly delayMs?: number;
  /** For a workload that leaves locks, waiters or garbage which would distort its next run. */
  readonly freshProcesses?: boolean;
  /** It counts, and mostly waits, so it can run beside others that do. */
  readonly waits?: boolean;
  run(pool: WorkerPool, size: number, servers: Servers): Promise<Figures>;
  /** It runs at the smaller size, if fencepost has missed a target. */
  readonly floor?: Pick<SizedWorkload, 'stores' | 'run'>;
}

type Job = keyof typeof features | Exclude<keyof typeof scale, 'hold'> | 'fence';

const TIMEOUT_MS = 150_000;
const NETWORKED = STORES.filter((store) => store !== 'sqlite');

async function runJob(pool: WorkerPool, job: Job, size: number): Promise<Figures> {
  return (await pool.first()).call(job, { size }, TIMEOUT_MS);
}

function sized(name: string, job: Job, small: number, rounds: number): SizedWorkload {
  return { name, sizes: [small, small * 10], rounds, run: (pool, size) => runJob(pool, job, size) };
}

/** Warms up first. The target limits growth, which a slow small run on cold code would understate. */
async function drain(pool: WorkerPool, size: number): Promise<Figures> {
  if (size === 1000) await runJob(pool, 'drain', size);
  return runJob(pool, 'drain', size);
}

async function frozen(pool: WorkerPool, size: number, { nodes }: Servers): Promise<Figures> {
  const { ms: healthyMs = 0 } = await runJob(pool, 'serial', size);
  const minority = nodes.slice(0, 2);
  for (const node of minority) node.freeze();
  try {
    const figures = await runJob(pool, 'serial', size);
    return { ...figures, slowdown: (figures.ms ?? 0) / healthyMs };
  } finally {
    for (const node of minority) node.thaw();
  }
}

/** Those with a target. */
export const SCALE_WORKLOADS: SizedWorkload[] = [
  {
    ...sized('held', 'held', 10_000, 1),
    freshProcesses: true,
    waits: true,
    floor: {
      stores: ['redis', 'redlock', 'zookeeper', 'etcd', 'mongodb'],
      run: (pool, size) => runJob(pool, 'heap', size),
    },
  },
  { name: 'drain', sizes: [1000, 10_000], rounds: 1, run: drain },
  { ...sized('idle', 'idle', 100, 1), waits: true },
  sized('flood', 'flood', 10_000, 1),
  { name: 'frozen', sizes: [200, 2000], rounds: 3, stores: ['redlock'], freshProcesses: true, run: frozen },
  { name: 'cli-local', sizes: [1], rounds: 15, stores: ['sqlite'], run: timeLocalRun, floor: { run: timeLocalFloor } },
];

export const FEATURE_WORKLOADS: SizedWorkload[] = [
  sized('list', 'list', 2000, 1),
  sized('shared', 'shared', 100, 3),
  sized('semaphore', 'semaphore', 50, 3),
  sized('weight', 'weight', 20, 3),
  sized('hand-over', 'handOver', 20, 3),
  sized('min-hold', 'minHold', 20, 3),
  sized('watch', 'watch', 20, 1),
  sized('pairs', 'pairs', 100, 3),
  sized('array', 'array', 100, 3),
  sized('once', 'once', 100, 3),
  sized('share', 'share', 100, 3),
  sized('forget', 'forget', 20, 3),
  sized('nested', 'nested', 1000, 3),
  sized('long-names', 'longNames', 51, 3),
  { ...sized('fence', 'fence', 20, 3), stores: ['sqlite', 'redis', 'mysql', 'postgres'] },
  { ...sized('wide-delayed', 'wide', 128, 1), stores: NETWORKED, delayMs: 1 },
  {
    name: 'hot-delayed',
    sizes: [2, 20],
    rounds: 1,
    stores: NETWORKED,
    delayMs: 1,
    freshProcesses: true,
    run: (pool, tasks) => hot(pool, { warmMs: 200, ms: 1000 }, tasks),
  },
  ...Object.entries(COMMANDS).map(
    ([command, argsFor]): SizedWorkload => ({
      name: `cli-${command}`,
      sizes: [100, 1000],
      rounds: 1,
      freshProcesses: true,
      run: (pool, size, { url }) => timeCommand(pool, url, size, argsFor),
    }),
  ),
];
