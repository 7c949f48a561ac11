import { existsSync } from 'node:fs';
import { installMissingPrograms } from '../../test/support/programs.js';
import type { Results } from '../figures.js';
import { FLEET_FLOOR } from '../floors/fleet.js';
import type { Options } from '../options.js';
import { benchPath } from '../paths.js';
import { targetResults } from '../report/targets.js';
import { fencepost } from '../subjects/fencepost.js';
import { type StoreName, subjectNamed } from '../subjects/index.js';
import type { Subject } from '../subjects/subject.js';
import { compare } from './compare.js';
import { Fleet } from './fleet.js';
import { FLEET_WORKLOADS, type FleetWorkload } from './fleet-workloads.js';
import { libraryVersion, serverVersion } from './machine.js';
import { Recorder } from './recorder.js';
import { type Servers, startServers } from './servers.js';
import { FEATURE_WORKLOADS, SCALE_WORKLOADS, type SizedWorkload } from './sized-workloads.js';
import { buildWorker } from './worker.js';
import { WorkerPool } from './worker-pool.js';
import { MAIN, SERIAL_DELAYED, VARIANTS, type Workload } from './workloads.js';

function progress(step: string): void {
  console.error(`${new Date(performance.now()).toISOString().slice(14, 19)} ${step}`);
}

const DELAYED_STORES = ['redis', 'postgres'];
/** The others take more names or clients than an API server is meant for, and would run for many minutes. */
const KUBERNETES_WORKLOADS = [
  'wide',
  'serial',
  'hand-off',
  'hot',
  'semaphore',
  'fleet-hand-off',
  'fleet-turns',
  'fleet-reader',
  'fleet-permit',
];

function isWanted(name: string, store: StoreName, options: Options): boolean {
  return options.workloads.includes(name) && (store !== 'kubernetes' || KUBERNETES_WORKLOADS.includes(name));
}

async function runCompared(servers: Servers, options: Options, recorder: Recorder): Promise<void> {
  const { store } = servers;
  async function runAll(title: string, all: readonly Workload[], delayMs = options.delayMs): Promise<void> {
    const workloads = all.filter(({ name }) => isWanted(name, store, options));
    if (workloads.length === 0) return;
    const work = (url: string): Promise<void> => compare(store, url, workloads, options, recorder);
    progress(`${store}: ${title}`);
    await (delayMs ? servers.delayed(delayMs, work) : work(servers.url));
  }
  await runAll('main workloads', MAIN);
  if (DELAYED_STORES.includes(store)) await runAll(SERIAL_DELAYED.name, [SERIAL_DELAYED], 1);
  await runAll('variants of service', VARIANTS);
}

/** A floor runs after fencepost, and not where that has met its targets. */
function isChosen(
  { name, stores }: Pick<FleetWorkload, 'name' | 'stores'>,
  store: StoreName,
  subject: Subject,
  options: Options,
  recorder: Recorder,
): boolean {
  if (!options.subjects.includes(subject.name) || !isWanted(name, store, options)) return false;
  if (stores && !stores.includes(store)) return false;
  if (subject === fencepost || !options.subjects.includes(fencepost.name)) return true;
  const samples = recorder.results.samples.filter((sample) => sample.store === store && sample.workload === name);
  return targetResults(samples).some(({ met }) => !met);
}

const floorOn = (store: StoreName): Subject => subjectNamed(store, FLEET_FLOOR.name) ?? FLEET_FLOOR;

async function runSized(
  servers: Servers,
  workload: SizedWorkload,
  options: Options,
  recorder: Recorder,
  subject = fencepost,
): Promise<void> {
  const { store } = servers;
  if (!isChosen(workload, store, subject, options, recorder)) return;
  progress(`${store}: ${workload.name}, ${subject.name}`);
  async function runOn(url: string): Promise<void> {
    const pool = new WorkerPool(store, subject, url);
    for (let round = 0; round < (options.rounds ?? workload.rounds); round++) {
      for (const size of workload.sizes) {
        const key = { store, workload: workload.name, round, size };
        if (!(await recorder.take(pool, key, () => workload.run(pool, size, servers)))) return pool.stop();
        if (workload.freshProcesses) await pool.stop();
      }
    }
    await pool.stop();
  }
  await (workload.delayMs ? servers.delayed(workload.delayMs, runOn) : runOn(servers.url));
}

/** The workloads share one fleet, which takes long to connect. So they run in the order of their numbers of clients. */
async function runFleet(
  servers: Servers,
  all: FleetWorkload[],
  options: Options,
  recorder: Recorder,
  subject = fencepost,
): Promise<void> {
  const { store } = servers;
  const steps = all
    .filter((workload) => isChosen(workload, store, subject, options, recorder))
    .flatMap((workload) =>
      (options.sizes ?? workload.sizes(store)).map((size) => ({
        workload,
        size,
        clients: workload.clients?.(size) ?? size,
      })),
    )
    .sort((a, b) => a.clients - b.clients);
  for (let round = 0; round < (options.rounds ?? 1); round++) {
    const shared = new Fleet(servers, subject);
    for (const { workload, size, clients } of steps) {
      progress(`${store}: ${workload.name} ${size}, ${subject.name}`);
      const own = await workload.startServer?.();
      const fleet = own ? new Fleet(own, subject) : shared;
      const succeeded = await recorder.take(fleet.pool, { store, workload: workload.name, round, size }, async () => {
        await fleet.grow(clients);
        return workload.run(fleet, size, options.duration);
      });
      if (own || !succeeded) await fleet.pool.stop();
      await own?.stop();
    }
    await shared.pool.stop();
  }
}

async function runFloors(
  servers: Servers,
  sized: SizedWorkload[],
  options: Options,
  recorder: Recorder,
): Promise<void> {
  const floor = floorOn(servers.store);
  const failures = recorder.results.samples.filter(({ store, error }) => store === servers.store && error);
  const hasFailed = (name: string, size: number): boolean =>
    failures.some((sample) => sample.workload === name && sample.size === size);
  // A target for growth compares the first two sizes.
  const inFleet = FLEET_WORKLOADS.map((workload) => ({
    ...workload,
    stores: workload.floors ?? [],
    sizes: (store: StoreName) =>
      workload.sizes(store).filter((size, index) => index < 2 || hasFailed(workload.name, size)),
  }));
  // Readers get fresh clients: on MongoDB, one that has ever waited keeps a change stream, which slows every write.
  for (const isReaders of [false, true]) {
    const workloads = inFleet.filter(({ name }) => (name === 'fleet-readers') === isReaders);
    await runFleet(servers, workloads, options, recorder, floor);
  }
  for (const workload of sized.filter((workload) => workload.floor)) {
    await runSized(
      servers,
      { ...workload, ...workload.floor, sizes: workload.sizes.slice(0, 1) },
      options,
      recorder,
      floor,
    );
  }
}

/** The main workloads of every store come first, so that a run that is cut short has what matters most. */
export async function run(options: Options): Promise<Results> {
  installMissingPrograms();
  await buildWorker();
  const recorder = new Recorder(options);
  // The peers find the same drivers as fencepost, as long as bench/node_modules has none.
  for (const driver of ['ioredis', 'mysql2', 'pg', 'mongodb']) {
    if (existsSync(benchPath(`node_modules/${driver}`))) throw new Error(`Remove bench/node_modules/${driver}.`);
    recorder.addVersion(libraryVersion(driver));
  }

  progress('starting servers');
  const start = (store: StoreName): Promise<Servers[]> =>
    startServers(store, options.quick).then(Array.of<Servers>, (error: Error) => {
      recorder.add({ store, workload: 'serial', subject: fencepost.name, round: 0, error: error.message });
      return [];
    });
  const running = (await Promise.all(options.stores.map(start))).flat();

  for (const servers of running) {
    // Ignore a failure here: the store's samples will report it.
    await serverVersion(servers.url).then(
      (version) => recorder.addVersion(version),
      () => {},
    );
    await runCompared(servers, options, recorder);
  }
  const sized = [...SCALE_WORKLOADS, ...FEATURE_WORKLOADS].map((workload) => ({
    ...workload,
    sizes: options.sizes ?? workload.sizes,
  }));
  const timed = ({ waits }: { waits?: boolean }): boolean => !waits;
  for (const servers of running) {
    await runFleet(servers, FLEET_WORKLOADS.filter(timed), options, recorder);
    for (const workload of sized.filter(timed)) await runSized(servers, workload, options, recorder);
  }
  // What is left mostly waits, so each workload runs beside the others, and each size too.
  await Promise.all([
    ...FLEET_WORKLOADS.filter(({ waits }) => waits).flatMap((workload) =>
      running.map((servers) => runFleet(servers, [workload], options, recorder)),
    ),
    ...sized
      .filter(({ waits }) => waits)
      .flatMap((workload) => workload.sizes.map((size) => ({ ...workload, sizes: [size] })))
      .map(async (workload) => {
        for (const servers of running) await runSized(servers, workload, options, recorder);
      }),
  ]);
  for (const servers of running) await runFloors(servers, sized, options, recorder);
  await Promise.all(running.map((servers) => servers.stop()));
  progress('done');
  return recorder.results;
}
