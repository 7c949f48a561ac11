import { cpSync, rmSync } from 'node:fs';
import { zookeeperStore } from '../../../src/entries/zookeeper.js';
import { describeNeeding } from '../../needs.js';
import { sharedStore } from '../../support/fixture.js';
import { tempFolder } from '../../support/reaper.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import { dataLossTests } from '../coordination/data-loss.suite.js';

describeNeeding('ZooKeeper loses data', ZOOKEEPER_NEEDS, () => {
  let data: string;
  const store = sharedStore(() => startZookeeper({ seed: (folder) => (data = folder) }));

  dataLossTests(store, {
    factory: zookeeperStore,
    async backUp() {
      const backup = tempFolder('zookeeper');
      cpSync(data, backup, { recursive: true });
      return async () => {
        await store().servers[0]!.kill();
        rmSync(data, { recursive: true });
        cpSync(backup, data, { recursive: true });
        await store().servers[0]!.start();
      };
    },
  });
});
