// What must get done although no client lives long, and what is large.

import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import type { EpochTracker } from '../../../src/stores/redis/epoch-tracker.js';
import { RENEW } from '../../../src/stores/redis/lua/leases.js';
import { describeNeeding } from '../../needs.js';
import { offsetClock } from '../../support/clock.js';
import { checkOwnServers, claimRequest, Fixture } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { type RedisServer, startRedis } from '../../support/servers/redis.js';
import { startReplica } from '../../support/servers/redis-replicated.js';
import { until } from '../../support/until.js';
import { countScripts } from './helpers.js';
import { areMarked, bareServer, markAll } from './sessions.js';

const HOUR = 3_600_000;

/** What a client that connects and leaves at once is told of grace. */
async function visit(url: string, settings = {}, nodes?: EpochTracker[]) {
  const store = await bareServer(url, settings, nodes);
  const session = await store.open();
  await session.close([]);
  store.stop();
  return session.graceLeftMs();
}

/** Opens a lease that stays alive. */
async function stay(fixture: Fixture, url: string, leaseMs: number) {
  return (await fixture.own(bareServer(url, { leaseMs }))).open();
}

function setAge(server: RedisServer, ageMs: number) {
  const script = `local state = cmsgpack.unpack(redis.call('HGET', KEYS[1], 'state'))
    state.ageMs = ${ageMs}
    redis.call('HSET', KEYS[1], 'state', cmsgpack.pack(state))`;
  return server.call('eval', script, 1, 'fencepost:locks');
}

const manyClaims = () => range(500).map((n) => claimRequest(n + 2, `${n}`.repeat(40)));

const DEFAULTS = { leaseMs: 10_000, graceMs: undefined };

describeNeeding("Redis's grace", ['redis-server', 'gcc'], () => {
  test.concurrent.for([HOUR, -HOUR])(
    'lasts its time for brief clients if the clock jumps %i ms',
    async (ms, context) => {
      const fixture = new Fixture(context);
      const clock = offsetClock();
      const server = await fixture.own(startRedis({ env: clock.env }));
      const start = performance.now();
      const settings = { leaseMs: 500, graceMs: 2000 };
      await visit(server.plainUrl, settings);
      clock.set(ms);
      await until(async () => (await visit(server.plainUrl, settings)) === 0, { everyMs: 100 });
      expect(performance.now() - start).toBeGreaterThan(1950);
    },
  );

  checkOwnServers('covers a longer lease that a client remembers, and tells newcomers', async (fixture) => {
    const server = await fixture.own(startRedis());
    await stay(fixture, server.plainUrl, HOUR);
    const veteran = await fixture.own(bareServer(server.plainUrl, DEFAULTS));
    await veteran.open();
    await server.call('flushall');
    expect(await visit(server.plainUrl, DEFAULTS)).toBeLessThanOrEqual(10_000);
    expect((await veteran.open()).graceLeftMs()).toBeGreaterThan(HOUR - 60_000);
    expect(await visit(server.plainUrl, DEFAULTS)).toBeGreaterThan(HOUR - 60_000);
  });

  checkOwnServers('on a Redlock node covers a longer lease that only other nodes remember', async (fixture) => {
    const [knowing, forgetful] = await Promise.all([fixture.own(startRedis()), fixture.own(startRedis())]);
    await stay(fixture, knowing.plainUrl, HOUR);
    const history: EpochTracker[] = [];
    const session = await (await fixture.own(bareServer(forgetful.plainUrl, DEFAULTS, history))).open();
    await visit(knowing.plainUrl, DEFAULTS, history);
    expect(session.graceLeftMs()).toBeGreaterThan(HOUR - 60_000);
  });

  checkOwnServers('is not prolonged for others by a longer lease that opens later', async (fixture) => {
    const server = await fixture.own(startRedis());
    expect(await visit(server.plainUrl, { ...DEFAULTS, leaseMs: HOUR })).toBeGreaterThan(HOUR - 60_000);
    await stay(fixture, server.plainUrl, HOUR);
    expect(await visit(server.plainUrl, DEFAULTS)).toBeLessThanOrEqual(10_000);
  });

  test.concurrent.for([true, false])(
    'covers a stored long lease only if it may be alive (%s), through two restarts',
    async (isAlive, context) => {
      const fixture = new Fixture(context);
      const server = await fixture.own(startRedis());
      const long = await stay(fixture, server.plainUrl, HOUR);
      if (!isAlive) await long.close([]);
      for (const _ of range(2)) {
        await server.call('save');
        await server.process.restart();
        expect((await visit(server.plainUrl, DEFAULTS)) > 10_000).toBe(isAlive);
      }
    },
  );

  test.concurrent.for([true, false])(
    'covers a long lease among many fields only if a client last saw it alive (%s)',
    async (isAlive, context) => {
      const fixture = new Fixture(context);
      const server = await fixture.own(startRedis());
      const veteran = await fixture.own(bareServer(server.plainUrl, DEFAULTS));
      const session = await veteran.open();
      await session.add(manyClaims());
      const long = await stay(fixture, server.plainUrl, HOUR);
      await session.renew([]);
      if (!isAlive) await long.close([]);
      await session.renew([]);
      await server.call('flushall');
      expect((await veteran.open()).graceLeftMs() > 10_000).toBe(isAlive);
    },
  );

  checkOwnServers('on a Redlock node that forgot a long lease does not spread to one that has it', async (fixture) => {
    const nodes = await Promise.all([fixture.own(startRedis()), fixture.own(startRedis())]);
    const history: EpochTracker[] = [];
    const stores = await Promise.all(nodes.map((node) => fixture.own(bareServer(node.plainUrl, DEFAULTS, history))));
    const sessions = await Promise.all(stores.map((store) => store.open()));
    const isOver = async (session: (typeof sessions)[0]) => (await session.renew([])) && session.graceLeftMs() === 0;
    await Promise.all(sessions.map((session) => until(() => isOver(session), { everyMs: 200 })));
    for (const node of nodes) await stay(fixture, node.plainUrl, HOUR);
    for (const session of sessions) await session.renew([]);
    await nodes[0].call('flushall');
    expect((await stores[0].open()).graceLeftMs()).toBeGreaterThan(HOUR - 60_000);
    await sessions[1].renew([]);
    expect(sessions[1].graceLeftMs()).toBe(0);
  });

  test.concurrent.for([0, 1])(
    'on a Redlock node covers a forgotten lease that a newer one hides, if node %i answers first',
    async (first, context) => {
      const fixture = new Fixture(context);
      const nodes = await Promise.all([fixture.own(startRedis()), fixture.own(startRedis())]);
      const forgotten = await stay(fixture, nodes[0].plainUrl, HOUR);
      await visit(nodes[1].plainUrl, DEFAULTS);
      await Promise.all([setAge(nodes[0], 2 * HOUR), setAge(nodes[1], 60_000)]);
      const newer = await stay(fixture, nodes[1].plainUrl, HOUR);
      const [history, sessions] = [[] as EpochTracker[], [] as (typeof newer)[]];
      for (const index of [first, 1 - first]) {
        sessions[index] = await (await fixture.own(bareServer(nodes[index].plainUrl, DEFAULTS, history))).open();
      }
      for (const ending of [newer, forgotten]) {
        for (const session of sessions) await session.renew([]);
        expect(sessions[1].graceLeftMs()).toBeGreaterThan(HOUR / 2);
        await ending.close([]);
      }
      for (const session of sessions) await session.renew([]);
      expect(sessions[1].graceLeftMs()).toBe(0);
    },
  );

  checkOwnServers('falls back once every long lease has been reopened and renewed, in any epoch', async (fixture) => {
    const server = await fixture.own(startRedis());
    const stores = await Promise.all([1, 2].map(() => fixture.own(bareServer(server.plainUrl, { leaseMs: HOUR }))));
    let sessions = await Promise.all(stores.map((store) => store.open()));
    const isLong = async () => (await visit(server.plainUrl, DEFAULTS)) > 10_000;
    for (const loss of [
      () => server.call('flushall'),
      () => server.call('save').then(() => server.process.restart()),
    ]) {
      for (const session of sessions) await session.renew([]);
      await loss();
      sessions = await Promise.all(stores.map((store, n) => until(() => store.reopen(sessions[n]))));
      for (const session of sessions) {
        expect(await isLong()).toBe(true);
        await session.renew([]);
        await session.renew([]);
      }
      expect(await isLong()).toBe(false);
    }
  });

  checkOwnServers('stays long if a client saw a long lease that the one that returns did not', async (fixture) => {
    const server = await fixture.own(startRedis());
    const early = await fixture.own(bareServer(server.plainUrl, { leaseMs: HOUR }));
    const veteran = await fixture.own(bareServer(server.plainUrl, DEFAULTS));
    const session = await early.open();
    await stay(fixture, server.plainUrl, HOUR);
    await veteran.open();
    await server.call('flushall');
    await (await early.reopen(session)).renew([]);
    expect((await veteran.open()).graceLeftMs()).toBeGreaterThan(HOUR - 60_000);
  });

  checkOwnServers(
    'on an older Redlock node is not prolonged by a restarted one that lacks a lease',
    async (fixture) => {
      const nodes = await Promise.all([fixture.own(startRedis()), fixture.own(startRedis())]);
      for (const node of nodes) await stay(fixture, node.plainUrl, HOUR);
      await setAge(nodes[0], 60_000);
      const history: EpochTracker[] = [];
      const stores = await Promise.all(nodes.map((node) => fixture.own(bareServer(node.plainUrl, DEFAULTS, history))));
      const sessions = await Promise.all(stores.map((store) => store.open()));
      expect(sessions.map((session) => session.graceLeftMs() > 0)).toEqual([false, true]);
    },
  );

  checkOwnServers('is reported by diagnose only while the long lease may be alive', async (fixture) => {
    const server = await fixture.own(startRedis());
    const long = await stay(fixture, server.plainUrl, HOUR);
    const reader = await fixture.own(bareServer(server.plainUrl, DEFAULTS));
    expect((await reader.server.diagnose()).findings).toMatchObject([{ problem: expect.stringContaining(`${HOUR}`) }]);
    await long.close([]);
    expect((await reader.server.diagnose()).findings).toEqual([]);
  });
});

describeNeeding("Redis's upkeep", ['redis-server', 'gcc'], () => {
  checkOwnServers('a stranded renewal and a jump of the clock do not end a live lease', async (fixture) => {
    const clock = offsetClock();
    const server = await fixture.own(startRedis({ env: clock.env }));
    const store = await fixture.own(bareServer(server.plainUrl));
    const holder = await store.open({}, 'a');
    await holder.add([claimRequest(1, 'job')]);
    await holder.renew([]);
    const epoch = await server.call('hget', 'fencepost:locks', 'epoch');
    await store.server.client.run(RENEW, [
      JSON.stringify(['a', epoch, '2', [Date.now() - 120_000, [], [], [], 0], 0, 0]),
    ]);
    clock.set(HOUR);
    expect(await (await fixture.connectTo(server.url())).tryAcquire('job')).toBeNull();
  });

  checkOwnServers("brief clients sweep away a dead client's claims and expired marks", async (fixture) => {
    const server = await fixture.own(startRedis());
    const dead = await (await fixture.own(bareServer(server.plainUrl, { leaseMs: 500 }))).open();
    await dead.add(range(900).map((n) => claimRequest(n + 1, `name ${n % 600}`)));
    await markAll(
      dead,
      range(900).map((n) => `done ${n}`),
      { keepMs: 300 },
    );
    expect(await server.size('fencepost')).toBeGreaterThan(1000);
    await until(async () => (await visit(server.plainUrl)) === 0 && (await server.size('fencepost')) < 10);
  });

  checkOwnServers(
    'brief clients hear of a suspect only where it blocks, and count on from each other',
    async (fixture) => {
      const server = await fixture.own(startRedis());
      const live = await stay(fixture, server.plainUrl, 10_000);
      await live.add([claimRequest(1, 'taken')]);
      const dead = await stay(fixture, server.plainUrl, 2000);
      await dead.add([claimRequest(1, 'job'), claimRequest(2, 'taken')]);
      // With so many fields, the sweep does not get there first.
      await live.add(manyClaims());
      await sleep(2100);
      async function tryBoth() {
        const store = await bareServer(server.plainUrl);
        const session = await store.open();
        const results = await session.add(
          ['job', 'taken'].map((name, n) => claimRequest(n + 1, name, { mayQueue: false })),
        );
        await session.close([]);
        store.stop();
        return results.map(({ state, isSuspect }) => (isSuspect ? 'suspect' : state));
      }
      expect(await tryBoth()).toEqual(['suspect', 'busy']);
      await until(async () => (await tryBoth())[0] === 'held', { everyMs: 100 });
    },
  );

  checkOwnServers('the sweep keeps up with new marks', async (fixture) => {
    const server = await fixture.own(startRedis());
    const session = await (await fixture.own(bareServer(server.plainUrl))).open();
    await markAll(
      session,
      range(1000).map((n) => `kept ${n}`),
      { keepMs: HOUR },
    );
    for (const batch of range(200))
      await markAll(
        session,
        range(100).map((n) => `${batch} ${n}`),
        { keepMs: 1 },
      );
    expect(await server.size('fencepost')).toBeLessThan(3000);
    expect(await areMarked(session, ['kept 0', 'kept 999', '0 0'])).toEqual([true, true, false]);
  });

  checkOwnServers('one try gets past hundreds of dead clients in a few calls', async (fixture) => {
    const server = await fixture.own(startRedis());
    const dying = await fixture.own(bareServer(server.plainUrl, { leaseMs: 5000 }));
    const client = await fixture.connectTo(server.url(), { lease: '1 min' });
    const sessions = await Promise.all(range(500).map(() => dying.open()));
    await Promise.all(sessions.map((session) => session.add([claimRequest(1, 'job')])));
    await sleep(5100);
    const scripts = await countScripts(server, async () => expect(await client.tryAcquire('job')).not.toBeNull());
    expect(scripts).toBeGreaterThan(0);
    expect(scripts).toBeLessThan(20);
  });

  checkOwnServers('a long queue is read and listed whole, in order', async (fixture) => {
    const client = await fixture.connectTo((await fixture.own(startRedis())).url());
    for (const n of range(1300)) client.acquire('a*[b]\\', { memo: `${n}` }).catch(() => {});
    await client.acquire('ab');
    const state = await client.inspect('a*[b]\\');
    expect([...state.holders, ...state.waiters].map(({ memo }) => Number(memo))).toEqual(range(1300));
    expect(await client.list({ prefix: 'a*[b]\\' })).toEqual([state]);
  });

  checkOwnServers('a stray message on the channel does no harm', async (fixture) => {
    const server = await fixture.own(startRedis());
    const client = await fixture.connectTo(server.url());
    const lock = await client.acquire('job');
    const waiting = client.acquire('job');
    const channel = await until(async () => (await server.call('pubsub', 'channels'))[0]);
    for (const message of ['hello', '{}', '[1]', 'null', '[[2]]']) await server.call('publish', channel, message);
    expect(await Promise.race([waiting, sleep(200, 'still waiting')])).toBe('still waiting');
    await lock.release();
    expect((await waiting).token).toBeGreaterThan(lock.token);
  });

  checkOwnServers('diagnose names each risky setting, and none on a sound server', async (fixture) => {
    const server = await fixture.own(startRedis());
    const client = await fixture.connectTo(server.plainUrl, { lease: '2s', grace: '2s' });
    const problems = async () =>
      (await client.diagnose()).findings.map(({ problem }) => problem).filter((text) => !text.includes('round trip'));
    expect(await problems()).toEqual([]);
    expect((await client.diagnose()).server).toMatch(/^(Redis|Valkey) \d+\.\d+/);

    await fixture.own(startReplica(server));
    await server.call('config', 'set', 'maxmemory', '1gb', 'maxmemory-policy', 'allkeys-lru');
    await server.call('acl', 'setuser', 'default', '-publish');
    await stay(fixture, server.plainUrl, 30_000);
    const expected = ['lease of 30000 ms', 'allkeys-lru', 'PUBLISH', 'replicas is 0'];
    expect(await problems()).toEqual(expected.map((text) => expect.stringContaining(text)));
  });
});
