import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** These wait for grace periods and leases, and Redis needs little CPU. */
const WAITING = [
  'test/stores/redis/!(conformance*|fleet|scripts).test.ts',
  'test/stores/redlock/{data-loss,recovery,revoke}.test.ts',
];
/** It fills most of the machine, so it starts once the files that wait have started their servers. */
const MONGODB = 'test/stores/mongodb/conformance.test.ts';
const FIRST = [...WAITING, MONGODB];
/** Each keeps most of two cores busy, so two at once starve their 2 s leases on a slow machine. */
const ALONE = ['test/stores/{etcd,kubernetes,mysql,postgres,redis,redlock,sqlite,zookeeper}/*conformance*.test.ts'];

class Sequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const place = ({ moduleId }: TestSpecification) => Number(moduleId.endsWith(MONGODB));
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
