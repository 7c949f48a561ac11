import { expect, test } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { Fixture, sharedStore } from '../../support/fixture.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import { threeServerTests } from '../coordination/three-servers.suite.js';

describeNeeding('three ZooKeeper servers', ZOOKEEPER_NEEDS, () => {
  const store = sharedStore(() => startZookeeper({ nodes: 3 }));

  test('diagnose finds nothing amiss', async (context) => {
    const fixture = new Fixture(context, store());
    const { findings } = await (await fixture.connect()).diagnose();
    expect(findings).toEqual([]);
  });

  threeServerTests('zookeeper', store);
});
