import { join } from 'node:path';
import { expect, test } from 'vitest';
import { etcdStore } from '../../../src/entries/etcd.js';
import { describeNeeding } from '../../needs.js';
import { claimRequest, Fixture, LONG, sharedStore } from '../../support/fixture.js';
import { succeed } from '../../support/launch.js';
import { programPath } from '../../support/programs.js';
import { tempFolder } from '../../support/reaper.js';
import { base64, startEtcd } from '../../support/servers/etcd.js';
import { until } from '../../support/until.js';
import { dataLossTests } from '../coordination/data-loss.suite.js';

describeNeeding('etcd loses data', ['etcd', 'etcdctl'], () => {
  const store = sharedStore(() => startEtcd());
  const snapshot = (...args: string[]) =>
    succeed(programPath('etcdctl'), [`--endpoints=127.0.0.1:${store().ports[0]}`, 'snapshot', ...args]);

  async function backUp() {
    const folder = tempFolder('etcd');
    await snapshot('save', join(folder, 'backup'));
    await snapshot('restore', join(folder, 'backup'), `--data-dir=${join(folder, 'data')}`);
    return () => store().servers[0]!.restart({ folder });
  }

  test('a waiter enters if its blocker leaves at a revision that a restore has made repeat', async (context) => {
    const fixture = new Fixture(context, store());
    const proxy = await fixture.proxy();
    const { lease, granted } = await fixture.bareLease(LONG.lease, fixture.url(proxy));
    const key = base64(`/${fixture.namespace}/x/holder`);
    await store().post('kv/put', { key });
    await lease.add([claimRequest(1, 'x')]);
    const restore = await backUp();
    // This join sees the holder, at the first revision that the backup lacks.
    await lease.add([claimRequest(2, 'x')]);
    const seenAt = (await store().post('kv/range', { key })).header.revision;

    proxy.refuse();
    await restore();
    await store().untilHealthy();
    expect((await store().post('kv/deleterange', { key })).header.revision).toBe(seenAt);
    proxy.heal();
    await until(() => granted.length > 0);
    expect(granted).toEqual([1]);
  });

  dataLossTests(store, { factory: etcdStore, backUp });
});
