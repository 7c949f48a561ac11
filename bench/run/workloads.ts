import { type Figures, throughput } from '../figures.js';
import { freshName, now } from '../meter.js';
import { assertExclusion, median, percentile, sum } from '../statistics.js';
import type { Contention, Window } from '../worker/timing.js';
import type { WorkerPool } from './worker-pool.js';

export interface Workload extends Window {
  readonly name: string;
  run(pool: WorkerPool, window: Window): Promise<Figures>;
}

const TIMEOUT_MARGIN_MS = 8000;
const HOT_PROCESSES = 4;

function timeout({ warmMs, ms }: Window): number {
  return warmMs + ms + TIMEOUT_MARGIN_MS;
}

async function cycles(pool: WorkerPool, tasks: number, window: Window): Promise<Figures> {
  const count = await (await pool.first()).call('cycles', { tasks, ...window }, timeout(window));
  return throughput(count.operations, count);
}

async function handOff(pool: WorkerPool, window: Window): Promise<Figures> {
  const { delays, cpuMs } = await (await pool.first()).call('handOff', window, timeout(window));
  return { handOffMs: median(delays), cpuUs: (cpuMs / delays.length) * 1000 };
}

export async function hot(pool: WorkerPool, window: Window, tasks = 8): Promise<Figures> {
  const workers = await pool.all(HOT_PROCESSES);
  const from = now() + window.warmMs;
  const args = { name: freshName(), tasks, from, until: from + window.ms };
  const reports = await Promise.all(workers.map((worker) => worker.call('contend', args, timeout(window))));
  return contentionFigures(reports, args);
}

function contentionFigures(reports: Contention[], { from, until }: { from: number; until: number }): Figures {
  const holds = reports.flatMap((report) => report.holds);
  assertExclusion(holds);
  const grants = holds.filter(({ entered }) => entered >= from && entered < until);
  if (grants.length === 0) throw new Error(`stalled: no grant in ${Math.round(until - from)} ms`);
  // A task that starves gets no grant, so unfinished waits count too, up to the end of the window.
  const waits = [
    ...grants.map(({ asked, entered }) => entered - asked),
    ...reports.flatMap((report) => report.waiting.map((asked) => until - asked)),
  ];
  const cost = { ms: until - from, cpuMs: sum(reports.map((report) => report.cpuMs)) };
  return { p99Ms: percentile(waits, 0.99), ...throughput(grants.length, cost) };
}

/** In the order in which a process runs them: wide warms it best, and hot leaves it with waiters. */
export const WORKLOADS: Workload[] = [
  { name: 'wide', warmMs: 300, ms: 500, run: (pool, window) => cycles(pool, 128, window) },
  { name: 'serial', warmMs: 200, ms: 350, run: (pool, window) => cycles(pool, 1, window) },
  { name: 'hand-off', warmMs: 100, ms: 400, run: handOff },
  { name: 'hot', warmMs: 200, ms: 1000, run: hot },
];
