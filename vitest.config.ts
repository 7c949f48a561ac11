import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These wait for grace periods and leases, and Redis needs little CPU. */
const WAITING = [
  'test/stores/redis/!(conformance*|fleet|scripts).test.ts',
  'test/stores/redlock/{data-loss,recovery,revoke}.test.ts',
];
/** Either fills most of the machine, so they run beside the files that wait, at these places in their order. */
const HEAVIEST = { 'test/stores/kubernetes/conformance.test.ts': 0, 'test/stores/mongodb/conformance.test.ts': 1 };
const FIRST = [...WAITING, ...Object.keys(HEAVIEST)];
/** Each keeps most of two cores busy, so two at once starve their 2 s leases on a slow machine. */
const ALONE = ['test/stores/{etcd,mysql,postgres,redis,redlock,sqlite,zookeeper}/*conformance*.test.ts'];

class Sequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const place = ({ moduleId }: TestSpecification) =>
      Object.entries(HEAVIEST).find(([path]) => moduleId.endsWith(path))?.[1] ?? 0.5;
    const group = ({ project }: TestSpecification) => project.config.sequence.groupOrder;
    return (await super.sort(files)).sort((a, b) => group(a) - group(b) || place(a) - place(b));
  }
}

export const common = {
  setupFiles: 'test/follow-fake-timers.ts',
  // So that a test that forgets its own kubeconfig cannot find a real cluster.
  env: { KUBECONFIG: '/dev/null' },
  maxConcurrency: 12,
  testTimeout: 60_000,
  hookTimeout: 60_000,
  retry: 0,
};

export default defineConfig({
  test: {
    globalSetup: 'test/global-setup.ts',
    sequence: { sequencer: Sequencer },
    projects: [
      { test: { ...common, name: 'first', include: FIRST, maxWorkers: 4, sequence: { groupOrder: 1 } } },
      { test: { ...common, name: 'alone', include: ALONE, maxWorkers: 1, sequence: { groupOrder: 2 } } },
      {
        test: {
          ...common,
          name: 'rest',
          include: ['test/**/*.test.ts'],
          // test/orms has its own dependencies, and its own `npm test`.
          exclude: ['**/node_modules/**', 'test/orms/**', ...FIRST, ...ALONE],
          // Two files at a time keep two cores busy without starving anyone's renewal.
          maxWorkers: 2,
          sequence: { groupOrder: 3 },
        },
      },
    ],
  },
});
