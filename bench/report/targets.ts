import { type Figure, type Sample, UNITS } from '../figures.js';
import { fencepost } from '../subjects/fencepost.js';
import { STORES, subjectNamed } from '../subjects/index.js';
import { bestPeer, cellName, cellsOf, compareWith, samplesOf } from './cells.js';
import { describeFailures, describeRatio, number } from './format.js';
import { seriesOf } from './series.js';

export interface TargetResult {
  readonly store: string;
  readonly workload: string;
  readonly target: string;
  readonly measured: string;
  readonly met: boolean;
}

const PEER_GROUPS = {
  'the best peer': () => true,
  'any poller': (name, store) => subjectNamed(store, name)?.retryMs !== undefined,
  'the table locks': (name) => name !== 'advisory-lock',
  'node-redisson': (name) => name.startsWith('node-redisson'),
  'the plain table': (name) => name === 'table-lock',
  'advisory locks': (name) => name === 'advisory-lock',
  verrou: (name) => name === 'verrou',
} satisfies Record<string, (name: string, store: string) => boolean>;

const RATIOS: [stores: string[], cell: string, atLeast: number, group: keyof typeof PEER_GROUPS][] = [
  [['sqlite', 'redis', 'redlock', 'mysql', 'etcd'], 'serial', 0.9, 'the best peer'],
  [['postgres'], 'serial', 0.9, 'the table locks'],
  [['zookeeper'], 'serial', 1.5, 'the best peer'],
  [['redis'], 'wide', 2.5, 'the best peer'],
  [['sqlite', 'redlock', 'etcd'], 'wide', 3, 'the best peer'],
  [['mysql'], 'wide', 3, 'the plain table'],
  [['mysql'], 'wide', 10, 'verrou'],
  [['postgres'], 'wide', 3, 'advisory locks'],
  [['zookeeper'], 'wide', 10, 'the best peer'],
  [['redis'], 'hand-off', 2, 'node-redisson'],
  [['redis'], 'hand-off', 5, 'any poller'],
  [['redis'], 'hot: grants', 0.9, 'the best peer'],
  [['redis'], 'hot: p99 wait', 8, 'the best peer'],
  [['redis'], 'hot: p99 wait', 8, 'any poller'],
  [['redlock', 'mysql', 'postgres'], 'hot: p99 wait', 5, 'any poller'],
];

const NETWORKED = STORES.filter((store) => store !== 'sqlite');

/** Upper limits, which apply at the larger size. */
const CEILINGS: [stores: string[], workload: string, figure: Figure | 'growth', atMost: number][] = [
  [['redlock'], 'frozen', 'slowdown', 1.5],
  [NETWORKED, 'held', 'heapBytes', 1000],
  [NETWORKED, 'held', 'lost', 0],
  [NETWORKED, 'held', 'callRatio', 1],
  [NETWORKED, 'drain', 'growth', 12],
  [NETWORKED, 'idle', 'callRate', 10],
  [STORES, 'burst', 'lost', 0],
  [['sqlite'], 'cli-local', 'nodeRatio', 2.5],
];

function ratioResults(samples: readonly Sample[]): TargetResult[] {
  return cellsOf(samples).flatMap((cell) => {
    const [store, workload] = [cell.store, cellName(cell)];
    const failure = describeFailures(samplesOf(cell, fencepost.name));
    return RATIOS.filter(([stores, name]) => stores.includes(store) && name === workload).flatMap(
      ([, , atLeast, group]) => {
        const peer = bestPeer(cell, (name) => PEER_GROUPS[group](name, store));
        const ratio = compareWith(cell, peer);
        const measured = failure || (ratio && describeRatio(ratio));
        const met = !failure && ratio !== undefined && ratio.median >= atLeast;
        return measured ? { store, workload, target: `${atLeast}× ${group}`, measured, met } : [];
      },
    );
  });
}

function ceilingResults(all: readonly Sample[]): TargetResult[] {
  return seriesOf(all).flatMap(({ store, workload, samples, steps, growth }) =>
    CEILINGS.filter(([stores, name]) => stores.includes(store) && name === workload).flatMap(([, , figure, atMost]) => {
      const value = figure === 'growth' ? growth : steps.at(-1)?.figures[figure];
      const failure = describeFailures(samples);
      const unit = figure === 'growth' ? '× the time for 10× the size' : UNITS[figure];
      const measured = failure || (value !== undefined && number(value));
      const met = !failure && value !== undefined && value <= atMost;
      return measured ? { store, workload, target: `at most ${number(atMost)}${unit}`, measured, met } : [];
    }),
  );
}

/** The targets that these samples cover. A cell in which fencepost failed even once has missed its target. */
export function targetResults(samples: readonly Sample[]): TargetResult[] {
  return [...ratioResults(samples), ...ceilingResults(samples)];
}
