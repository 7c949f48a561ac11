import type { Options } from '../options.js';
import { bestPeer, cellsOf } from '../report/cells.js';
import { isPeer } from '../subjects/fencepost.js';
import { type StoreName, SUBJECTS } from '../subjects/index.js';
import type { Subject } from '../subjects/subject.js';
import type { Window } from '../worker/timing.js';
import type { Recorder } from './recorder.js';
import { JAVA_WARM_UP_FACTOR, WorkerPool, warmUpMs } from './worker-pool.js';
import { WORKLOADS, type Workload } from './workloads.js';

const DURABLE_STORES = ['mysql', 'postgres', 'zookeeper', 'etcd'];

function windowFor(store: StoreName, subject: Subject, workload: Workload, { duration }: Options): Window {
  // The window caps the measured waits. Where each grant is a write to disk even a FIFO wait is long, so double it.
  const longer = workload.name === 'hot' && DURABLE_STORES.includes(store) ? 2 : 1;
  // etcd3's gRPC library and ZooKeeper's own JVM are as slow to reach full speed as Curator is.
  const slowStart = workload.name === 'wide' && (store === 'etcd' || store === 'zookeeper');
  const warmMs = slowStart ? workload.warmMs * JAVA_WARM_UP_FACTOR : warmUpMs(subject, workload.warmMs);
  return { warmMs, ms: workload.ms * longer * duration };
}

/** Runs the four main workloads on one store. In each round, every subject has one turn, in fresh processes. */
export async function compare(store: StoreName, url: string, options: Options, recorder: Recorder): Promise<void> {
  const workloads = WORKLOADS.filter(({ name }) => options.workloads.includes(name));
  const chosen: Subject[] = SUBJECTS[store].filter(({ name }) => options.subjects.includes(name));
  let subjects = chosen;
  for (let round = 0; round < (options.rounds ?? (options.quick ? 3 : 5)); round++) {
    // Reversing the order cancels a steady drift in the machine's speed.
    for (const subject of round % 2 ? subjects.toReversed() : subjects) {
      const pool = new WorkerPool(store, subject, url);
      for (const workload of workloads) {
        const window = windowFor(store, subject, workload, options);
        const key = { store, workload: workload.name, round };
        if (!(await recorder.take(pool, key, () => workload.run(pool, window)))) await pool.stop();
      }
      await pool.stop();
    }
    if (options.quick) {
      const cells = cellsOf(recorder.results.samples).filter((cell) => cell.store === store);
      const best = cells.map((cell) => bestPeer(cell));
      subjects = chosen.filter(({ name }) => !isPeer(name) || best.includes(name));
    }
  }
}
