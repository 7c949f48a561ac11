import { expect, test } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import { client, freshNamespace, share } from '../coordination/stage.js';
import { threeServerTests } from '../coordination/three-servers.suite.js';

describeNeeding('three ZooKeeper servers', ZOOKEEPER_NEEDS, () => {
  const store = share(() => startZookeeper({ nodes: 3 }));

  test('diagnose finds nothing amiss', async () => {
    const { findings } = await (await client(store().url(), { namespace: freshNamespace() })).diagnose();
    expect(findings).toEqual([]);
  });

  threeServerTests('zookeeper', store);
});
