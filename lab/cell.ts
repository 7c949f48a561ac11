// One cell of the matrix: one subject under one fault.

import { setTimeout as sleep } from 'node:timers/promises';
import { check, type Findings, violations } from './checker.js';
import type { Fault, Target } from './faults/fault.js';
import type { Client } from './harness/client.js';
import { confirm } from './harness/confirm.js';
import type { Deployment } from './harness/deployment.js';
import { Experiment, type ExperimentSettings } from './harness/experiment.js';
import { type History, type Hold, now } from './history.js';
import { Random } from './random.js';
import type { Subject } from './subjects/index.js';

export interface Cell extends Subject {
  readonly fault: Fault;
}

export interface CellResult extends Cell {
  readonly history: History;
  readonly findings: Findings;
  readonly injectedAt: number;
  /** From the fault until the holder was told of a loss. Missing if it never was. */
  readonly detectionMs?: number;
  /** From the fault until the next grant. Missing if the holder kept the lock until its job was done. */
  readonly recoveryMs?: number;
}

type Settings = Pick<ExperimentSettings, 'seed' | 'leaseMs' | 'bankPort'>;

export async function runCell(cell: Cell, deployment: Deployment, settings: Settings): Promise<CellResult> {
  const experiment = new Experiment(deployment, {
    ...settings,
    library: cell.library,
    graceMs: cell.fault.limitCase?.graceMs,
  });
  const random = new Random(settings.seed, cell.store, cell.library, cell.fault.name);
  let timestamps!: Timestamps;
  const history = await experiment.run(async () => {
    timestamps = await runScenario(experiment, cell, random);
  });

  const { jobId, jobEndedAt } = timestamps;
  // A pause begins a little after it is requested, at the holder's next read or write.
  const injectedAt = history.incidents.find(({ from }) => from >= timestamps.injectedAt)?.from ?? timestamps.injectedAt;
  const job = history.holds.find(({ id }) => id === jobId) as Hold;
  const nextGrant = Math.min(...history.holds.filter(({ from }) => from > job.from).map(({ from }) => from));
  const wasKept = job.lossSeenAt === undefined && job.until >= jobEndedAt && nextGrant > job.until;
  return {
    ...cell,
    history,
    findings: check(history),
    injectedAt,
    detectionMs: job.lossSeenAt === undefined ? undefined : job.lossSeenAt - injectedAt,
    recoveryMs: wasKept || nextGrant === Infinity ? undefined : nextGrant - injectedAt,
  };
}

/** Why a result fails the lab. Other libraries are only measured, so their results never do. */
export function failures({ library, fault, findings, history }: CellResult): string[] {
  if (library !== 'fencepost') return [];
  const broken = violations(findings, history);
  if (fault.limitCase?.expect !== 'broken') return broken;
  return broken.length > history.problems.length ? history.problems : ['the checker should have flagged this run'];
}

interface Timestamps {
  readonly jobId: string;
  readonly injectedAt: number;
  /** When the holder was asked to finish. */
  readonly jobEndedAt: number;
}

/** A holds the lock, B waits for it, the fault is injected, and C connects for the first time. */
async function runScenario(experiment: Experiment, { fault, store }: Cell, random: Random): Promise<Timestamps> {
  const { recorder, leaseMs } = experiment;
  const { holderLeaseMs = leaseMs, noWaiter, lastsMs = 2 * leaseMs } = fault.limitCase ?? {};
  const holder = await experiment.startClient('A', { leaseMs: holderLeaseMs });
  const waiters = noWaiter ? [] : [await experiment.startClient('B')];
  const newcomer = await experiment.startClient('C');
  await holder.addProxies();
  for (const client of [...waiters, holder])
    confirm(await experiment.waitFor('a client', client.connect()), 'it connected');
  await experiment.waitFor('C to start', newcomer.call('wallClock'));
  for (const client of [holder, ...waiters]) await experiment.waitFor('a first deposit', client.call('depositOnce'));

  const target: Target = { experiment, holder, contenders: [...waiters, newcomer], lastsMs };
  const inject = await fault.prepare(target);
  const askedAt = now();
  const job = (): Hold | undefined => recorder.holds.find(({ from }) => from > askedAt);
  const work = new Map<Client, Promise<unknown>>([[holder, holder.call('longJob')]]);
  confirm(await experiment.waitFor('A to take the lock', job), 'A took the lock');
  const compete = (): void => {
    for (const waiter of waiters) if (!work.has(waiter)) work.set(waiter, waiter.call('depositOften'));
  };
  if (fault.delaysWaiterOn !== store) compete();
  await sleep(random.between(250, 400));

  const injectedAt = now();
  confirm(job()?.lossSeenAt === undefined, 'A held the lock when the fault began');
  const heal = await inject(target);
  compete();
  const arrival = newcomer.connect().then(() => newcomer.call('depositOften'));
  work.set(newcomer, arrival);
  await sleep(lastsMs);
  await heal?.();
  // Allow time for a library that detects a loss only when its store reports it.
  if (heal) await Promise.race([work.get(holder), sleep(leaseMs / 2)]);

  const jobEndedAt = now();
  if (holder.isAlive) {
    void holder.call('stop');
    const again = work.get(holder)?.then(() => holder.call('depositOnce'));
    await experiment.waitFor('A to finish and lock again', again as Promise<void>);
  }
  const hasEntered = ({ name }: Client): boolean =>
    recorder.holds.some(({ client, from }) => client === name && from > injectedAt);
  await experiment.waitFor('B and C to get the lock', () => target.contenders.every(hasEntered));
  for (const client of target.contenders) void client.call('stop');
  await experiment.waitFor('B and C to finish', Promise.all(target.contenders.map((client) => work.get(client))));
  return { jobId: (job() as Hold).id, injectedAt, jobEndedAt };
}
