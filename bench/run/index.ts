import { installMissingPrograms } from '../../test/support/programs.js';
import type { Results } from '../figures.js';
import type { Options } from '../options.js';
import { fencepost } from '../subjects/fencepost.js';
import type { StoreName } from '../subjects/index.js';
import { compare } from './compare.js';
import { libraryVersion, serverVersion } from './machine.js';
import { Recorder } from './recorder.js';
import { type Servers, startServers } from './servers.js';
import { SIZED_WORKLOADS } from './sized-workloads.js';
import { buildWorker } from './worker.js';
import { WorkerPool } from './worker-pool.js';
import { WORKLOADS } from './workloads.js';

function progress(step: string): void {
  console.error(`${new Date(performance.now()).toISOString().slice(14, 19)} ${step}`);
}

async function runMain(servers: Servers, options: Options, recorder: Recorder): Promise<void> {
  if (!WORKLOADS.some(({ name }) => options.workloads.includes(name))) return;
  const work = (url: string): Promise<void> => compare(servers.store, url, options, recorder);
  progress(`${servers.store}: main workloads`);
  await (options.delayMs ? servers.delayed(options.delayMs, work) : work(servers.url));
}

async function runSized(servers: Servers, options: Options, recorder: Recorder): Promise<void> {
  const { store } = servers;
  const workloads = SIZED_WORKLOADS.filter(
    (workload) => options.workloads.includes(workload.name) && (workload.stores?.includes(store) ?? true),
  );
  for (const workload of options.subjects.includes(fencepost.name) ? workloads : []) {
    progress(`${store}: ${workload.name}`);
    async function runOn(url: string): Promise<void> {
      const pool = new WorkerPool(store, fencepost, url);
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
}

/** The main workloads of every store come first, so that a run that is cut short has what matters most. */
export async function run(options: Options): Promise<Results> {
  installMissingPrograms();
  await buildWorker();
  const recorder = new Recorder(options);
  recorder.addVersion(`${libraryVersion('ioredis')} for the peers`);
  recorder.addVersion(`${libraryVersion('ioredis', ['../node_modules'])} for fencepost`);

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
    await runMain(servers, options, recorder);
  }
  for (const servers of running) {
    await runSized(servers, options, recorder);
    await servers.stop();
  }
  progress('done');
  return recorder.results;
}
