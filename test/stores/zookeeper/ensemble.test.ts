import { expect, test } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { checksOn, sharedStore } from '../../support/fixture.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import { threeServerTests } from '../coordination/three-servers.suite.js';

describeNeeding('three ZooKeeper servers', ZOOKEEPER_NEEDS, () => {
  const store = sharedStore(() => startZookeeper({ nodes: 3 }));
  const check = checksOn(store, test);

  check('diagnose finds nothing amiss', async (fixture) => {
    const { findings } = await (await fixture.connect()).diagnose();
    expect(findings).toEqual([]);
  });

  threeServerTests('zookeeper', store);
});
