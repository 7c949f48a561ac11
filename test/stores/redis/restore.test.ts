// RESTORE … REPLACE of an older copy changes neither the server's identity nor the stored epoch.

import { expect } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { checkOwnServers, claimRequest, type Fixture } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { startRedis } from '../../support/servers/redis.js';
import { until } from '../../support/until.js';
import { backUp, expectSuccession } from './helpers.js';
import { bareServer } from './sessions.js';

async function setUp(fixture: Fixture) {
  const server = await fixture.own(startRedis());
  const client = () => fixture.own(bareServer(server.plainUrl));
  return { server, client, store: await client(), epoch: () => server.call('hget', 'fencepost:locks', 'epoch') };
}

describeNeeding('an older copy restored on a running Redis', ['redis-server'], () => {
  checkOwnServers('the next renewal tells both holders, and starts grace', async (fixture) => {
    const { server } = await setUp(fixture);
    const settings = { lease: '3s', grace: '3s' };
    const [first, second] = await Promise.all([1, 2].map(() => fixture.connectTo(server.plainUrl, settings)));
    const restore = await backUp(server);
    const lock = await first.acquire('job');
    await restore();
    const rival = await second.acquire('job', { wait: 0 }).catch(() => null);
    await until(() => !lock.held && !rival?.held);
    const start = performance.now();
    await expectSuccession(lock, await fixture.connectTo(server.plainUrl, settings));
    expect(performance.now() - start).toBeGreaterThan(1000);
  });

  checkOwnServers('a lost add ends the epoch, though other adds follow it', async (fixture) => {
    const { server, store, epoch } = await setUp(fixture);
    const [holder, other] = [await store.open(), await store.open()];
    const restore = await backUp(server);
    await holder.add([claimRequest(1, 'job')]);
    await restore();
    await other.add([claimRequest(1, 'job')]);
    expect(await holder.add([claimRequest(2, 'another')])).toMatchObject([{ state: 'retry' }]);
    expect(await other.renew([])).toBe(false);
    expect(await epoch()).toBeNull();
  });

  checkOwnServers('a lost grant to a waiter ends the epoch', async (fixture) => {
    const { server, store, epoch } = await setUp(fixture);
    const [holder, waiter, claim] = [await store.open(), await store.open(), claimRequest(1, 'job')];
    for (const session of [holder, waiter]) await session.add([claim]);
    const restore = await backUp(server);
    await holder.remove([claim], false);
    expect(await waiter.check([claim])).toMatchObject([{ state: 'held' }]);
    await restore();
    expect(await waiter.renew([])).toBe(false);
    expect(await epoch()).toBeNull();
  });

  checkOwnServers('a lost renewal ends the epoch, though other renewals follow it', async (fixture) => {
    const { server, store, epoch } = await setUp(fixture);
    const [session, other] = [await store.open(), await store.open()];
    const restore = await backUp(server);
    await session.renew([]);
    await restore();
    await other.renew([]);
    expect(await session.renew([])).toBe(false);
    expect(await epoch()).toBeNull();
  });

  checkOwnServers('a copy from before the lease ends the epoch, each time that it is restored', async (fixture) => {
    const { server, client, store, epoch } = await setUp(fixture);
    await (await client()).open();
    const [restore, copied] = [await backUp(server), await epoch()];
    await store.open();
    for (const _ of range(2)) {
      await restore();
      await store.open();
      expect(await epoch()).not.toBe(copied);
    }
  });

  checkOwnServers('calls that overlap, or arrive late in any order, never end the epoch', async (fixture) => {
    const { store, epoch } = await setUp(fixture);
    const { client } = store.server;
    const [run, sent] = [client.run.bind(client), [] as Parameters<typeof client.run>[]];
    client.run = (...call) => run(...sent[sent.push(call) - 1]);
    const sessions = [await store.open(), await store.open()];
    const before = await epoch();
    for (const seq of range(20)) {
      const claims = [claimRequest(seq + 1, 'job')];
      await Promise.all(sessions.flatMap((one) => [one.renew([]), one.add(claims), one.renew([])]));
      await Promise.all(sessions.flatMap((one) => [one.check(claims), one.remove(claims, true), one.renew([])]));
    }
    for (const call of sent.toReversed()) await run(...call);
    for (const session of sessions) expect(await session.renew([])).toBe(true);
    await sessions[0].close([]);
    for (const call of sent.slice(2)) await run(...call);
    expect(await epoch()).toBe(before);
  });
});
