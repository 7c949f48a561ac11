import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../meter.js';
import { sum } from '../statistics.js';
import type { Subject } from '../subjects/subject.js';
import type { Outcome } from '../worker/fleet.js';
import type { Jobs } from '../worker/main.js';
import { startCpuMeter } from './cpu.js';
import type { Servers } from './servers.js';
import type { Worker } from './worker.js';
import { WorkerPool } from './worker-pool.js';

const PROCESSES = 4;
export const TIMEOUT_MS = 60_000;

type Args<Job extends keyof Jobs> = Parameters<Jobs[Job]>[1];
type Result<Job extends keyof Jobs> = Awaited<ReturnType<Jobs[Job]>>;

/** What a stretch of time, on the shared clock, cost the store. */
export interface Load {
  readonly from: number;
  readonly until: number;
  /** To each server. */
  readonly requests: number;
  /** Of all servers. */
  readonly serverMs: number;
}

/** Separate clients, spread over several processes. */
export class Fleet {
  readonly servers: Servers;
  readonly pool: WorkerPool;
  size = 0;
  #workers: Worker[] = [];

  constructor(servers: Servers, subject: Subject) {
    this.servers = servers;
    this.pool = new WorkerPool(servers.store, subject, servers.url);
  }

  /** A fleet can only grow, until it is stopped. */
  async grow(size: number): Promise<void> {
    if (size < PROCESSES) throw new Error(`a fleet has at least ${PROCESSES} clients, one in each process`);
    this.#workers = await this.pool.all(PROCESSES);
    this.size = size;
    await this.each('grow', (share) => ({ size: share(size) }));
  }

  /** Runs a job in every process. `share` gives that process's part of a total. */
  each<Job extends keyof Jobs>(
    job: Job,
    argsFor: (share: (total: number) => number) => Args<Job>,
  ): Promise<Result<Job>[]> {
    return Promise.all(
      this.#workers.map((worker, index) => {
        const share = (total: number): number => Math.floor((total + index) / PROCESSES);
        return worker.call(job, argsFor(share), TIMEOUT_MS);
      }),
    );
  }

  async one<Job extends keyof Jobs>(job: Job, args: Args<Job>): Promise<Result<Job>> {
    return (await this.pool.first()).call(job, args, TIMEOUT_MS);
  }

  /** For each client and server. */
  async connections(): Promise<number> {
    return (await this.#count('connections')) / this.size;
  }

  /** The clients that have had no grant since their loops started. */
  async unserved(): Promise<number> {
    return sum((await this.each('unserved', () => ({}))).map(({ count }) => count));
  }

  async load(work: () => Promise<unknown>): Promise<Load> {
    const requests = (): Promise<number> => this.servers.requests?.() ?? this.#count('requests');
    const before = await requests();
    const [serverMs, from] = [startCpuMeter(this.servers.pids), now()];
    await work();
    const [until, after] = [now(), requests()];
    return { from, until, serverMs: serverMs(), requests: (await after) - before };
  }

  loadFor(ms: number): Promise<Load> {
    return this.load(() => sleep(ms));
  }

  /** Ends every wait, and then releases every lock. */
  async finish(): Promise<Outcome[]> {
    const outcomes = await this.each('stopWaiting', () => ({}));
    await this.each('releaseAll', () => ({}));
    return outcomes;
  }

  async #count(job: 'requests' | 'connections'): Promise<number> {
    return sum((await this.each(job, () => ({}))).map(({ count }) => count)) / (this.servers.nodes.length || 1);
  }
}
