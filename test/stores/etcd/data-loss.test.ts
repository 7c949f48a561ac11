import { join } from 'node:path';
import { etcdStore } from '../../../src/entries/etcd.js';
import { describeNeeding } from '../../needs.js';
import { sharedStore } from '../../support/fixture.js';
import { succeed } from '../../support/launch.js';
import { programPath } from '../../support/programs.js';
import { tempFolder } from '../../support/reaper.js';
import { startEtcd } from '../../support/servers/etcd.js';
import { dataLossTests } from '../coordination/data-loss.suite.js';

describeNeeding('etcd loses data', ['etcd', 'etcdctl'], () => {
  const store = sharedStore(() => startEtcd());
  const snapshot = (...args: string[]) =>
    succeed(programPath('etcdctl'), [`--endpoints=127.0.0.1:${store().ports[0]}`, 'snapshot', ...args]);

  dataLossTests(store, {
    factory: etcdStore,
    async backUp() {
      const folder = tempFolder('etcd');
      await snapshot('save', join(folder, 'backup'));
      await snapshot('restore', join(folder, 'backup'), `--data-dir=${join(folder, 'data')}`);
      return () => store().servers[0]!.restart({ folder });
    },
  });
});
