import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { tempFolder } from '../../test/support/reaper.js';
import { type Figures, throughput } from '../figures.js';
import { freshName, now } from '../meter.js';
import { assertExclusion, median, percentile, sum } from '../statistics.js';
import type { Variant } from '../worker/service.js';
import type { Contention, Window } from '../worker/timing.js';
import { startLoad } from './load.js';
import type { WorkerPool } from './worker-pool.js';

export interface Workload extends Window {
  readonly name: string;
  /** For one that runs on its own. */
  readonly rounds?: number;
  /** Many calls are at the server at once, so pipelining can help. */
  readonly concurrent?: boolean;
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

let scratch: string | undefined;

async function service(pool: WorkerPool, connections: number, variant: Variant, window: Window): Promise<Figures> {
  scratch ??= tempFolder('service');
  const worker = await pool.first();
  const { port } = await worker.call('listen', { variant, file: join(scratch, 'body') }, timeout(window));
  const stopLoad = startLoad(port, connections);
  try {
    await sleep(window.warmMs);
    const count = await worker.call('served', window, timeout(window));
    return throughput(count.operations, count);
  } finally {
    stopLoad();
  }
}

async function burst(pool: WorkerPool, window: Window): Promise<Figures> {
  const count = await (await pool.first()).call('burst', { tasks: 32, ...window }, timeout(window));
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
  // A task that starves gets no grant, so unfinished waits count too, up to the end of the window.
  const waits = [
    ...grants.map(({ asked, entered }) => entered - asked),
    ...reports.flatMap((report) => report.waiting.map((asked) => until - asked)),
  ];
  const cost = { ms: until - from, cpuMs: sum(reports.map((report) => report.cpuMs)) };
  return { p99Ms: percentile(waits, 0.99), ...throughput(grants.length, cost) };
}

/** A cell that runs alone warms up for as long as `serial-cold` does. */
export const FIRST_WARM_UP_MS = 1000;

export const SERIAL_COLD: Workload = {
  name: 'serial-cold',
  warmMs: FIRST_WARM_UP_MS,
  ms: 250,
  run: (pool, window) => cycles(pool.startCold(), 1, window),
};

function serviceWorkload(name: string, connections: number, variant: Variant = 'plain'): Workload {
  const run: Workload['run'] = (pool, window) => service(pool, connections, variant, window);
  return { name: `service-${name}`, warmMs: 300, ms: 400, concurrent: true, run };
}

const serial: Workload['run'] = (pool, window) => cycles(pool, 1, window);

/** In the order in which a process runs them: wide warms it best, and burst and hot leave it with waiters. */
export const MAIN: Workload[] = [
  SERIAL_COLD,
  { name: 'wide', warmMs: 250, ms: 300, concurrent: true, run: (pool, window) => cycles(pool, 128, window) },
  serviceWorkload('16', 16),
  serviceWorkload('64', 64),
  { name: 'serial', warmMs: 100, ms: 250, run: serial },
  { name: 'hand-off', warmMs: 100, ms: 300, run: handOff },
  // The first to run the code for a long queue, which V8 is still compiling after 100 ms.
  { name: 'burst', warmMs: 700, ms: 300, run: burst },
  { name: 'hot', warmMs: 150, ms: 600, run: hot },
];

/** Its timer sets the pace, so it varies little. */
export const SERIAL_DELAYED: Workload = { name: 'serial-delayed', rounds: 1, warmMs: 0, ms: 300, run: serial };

/** Checks that the gains in `service` are general. OpenTelemetry is last, as it stays on. */
export const VARIANTS: Workload[] = [
  serviceWorkload('256', 256),
  serviceWorkload('32', 32),
  serviceWorkload('4', 4),
  serviceWorkload('io', 16, 'io'),
  serviceWorkload('options', 16, 'options'),
  serviceWorkload('skewed', 16, 'skewed'),
  serviceWorkload('otel', 16, 'otel'),
];
