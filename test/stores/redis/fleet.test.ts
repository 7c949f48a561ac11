// What many clients and claims cost the server. Work is counted in the commands that scripts call.

import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { ReconnectingConnection } from '../../../src/clients/redis/connection.js';
import { deploymentsOf } from '../../../src/clients/redis/url.js';
import { parseStoreUrl } from '../../../src/clients/url.js';
import type { ClaimRequest } from '../../../src/store/contract.js';
import type { RedisSession } from '../../../src/stores/redis/session.js';
import { pagesOf } from '../../../src/util/collections.js';
import { describeNeeding } from '../../needs.js';
import { checkOwnServers, claimRequest, type Fixture } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { startRedis, startRedlock } from '../../support/servers/redis.js';
import { until } from '../../support/until.js';
import { countCommands, countScripts } from './helpers.js';
import { bareServer } from './sessions.js';

const KEY = 'fencepost:locks';
const MANY = 3000;
const PERMIT = { mode: 'semaphore', limit: MANY } as const;

async function setUp(fixture: Fixture) {
  const server = await fixture.own(startRedis());
  const store = await fixture.own(bareServer(server.plainUrl));
  const holders = async () => (await store.server.read('job', Infinity)).filter(({ token }) => token).length;
  return { server, store, holders };
}

async function addMany(session: RedisSession, count: number, options: Partial<ClaimRequest> = {}) {
  const claims = range(count).map((n) => claimRequest(n + 1, 'job', options));
  for (const page of pagesOf(claims, 500)) await session.add(page);
  return claims;
}

describeNeeding('a long queue on Redis', ['redis-server'], () => {
  checkOwnServers('lets its readers in by steps', async (fixture) => {
    const { store } = await setUp(fixture);
    let granted = 0;
    const [writer, readers] = [await store.open(), await store.open({ granted: () => granted++ })];
    const claims = await addMany(writer, 1);
    await addMany(readers, MANY, { mode: 'shared' });
    readers.listen();
    await until(() => readers.recheckMs() === 300);
    // A client that stops after its release leaves the rest to the waiters.
    writer.stop();
    await writer.remove(claims, false);
    await until(() => granted > 0);
    expect(granted).toBeLessThanOrEqual(200);
    await readers.check([{ seq: MANY, name: 'job' }]);
    await until(() => granted === MANY);
  });

  checkOwnServers('of dead claims is cleared by steps, and a try-lock is not refused meanwhile', async (fixture) => {
    const { server, store } = await setUp(fixture);
    const locks = await fixture.connectTo(server.url(), { lease: '1 min' });
    const [dead, next] = [await store.open(), await store.open()];
    await addMany(dead, MANY);
    await dead.close([]);
    next.stop();
    expect(await next.add([claimRequest(1, 'job', { mayQueue: false })])).toMatchObject([{ state: 'retry' }]);
    expect(await server.call('hlen', KEY)).toBeGreaterThan(MANY / 2);
    expect(await locks.tryAcquire('job')).not.toBeNull();
  });

  checkOwnServers('has a version that is read in a few commands, and shows any claim that leaves', async (fixture) => {
    const { server, store } = await setUp(fixture);
    const session = await store.open();
    const claims = await addMany(session, MANY, { mode: 'semaphore', limit: 1000, weight: 3 });
    const version = await store.server.version('job');
    const read = async () => expect(await store.server.version('job')).toBe(version);
    expect(await countCommands(server, 'hget|hmget', read)).toBeLessThan(10);
    expect(await countCommands(server, 'hget|hmget', () => session.remove([claims[100]], false))).toBeLessThan(30);
    expect(await store.server.version('job')).not.toBe(version);
  });

  checkOwnServers('in a stale copy does not stop a reclaim', async (fixture) => {
    const { server, store } = await setUp(fixture);
    const session = await store.open();
    const [claim] = await addMany(session, MANY);
    const [{ value: token }] = await session.check([claim]);
    await server.call('save');
    await server.process.restart();
    expect(await (await until(() => store.reopen(session))).reclaim([{ ...claim, token }])).toEqual([true]);
  });

  for (const finder of ['a reader', 'a release']) {
    checkOwnServers(`is repaired by steps, in order, when ${finder} finds it broken`, async (fixture) => {
      const { server, store, holders } = await setUp(fixture);
      const session = await store.open();
      const claims = await addMany(session, MANY, { mode: 'semaphore', limit: 1000 });
      await server.call('hdel', KEY, `claim:${session.id}-700`);
      const scripts = await countScripts(server, async () => {
        if (finder === 'a reader') await holders();
        else await expect(session.remove([claims[700]], false)).rejects.toThrow('repaired');
      });
      expect(scripts).toBeGreaterThan(MANY / 200);
      await session.remove([claims[700]], false);
      const ids = claims.filter(({ seq }) => seq !== 700 && seq !== 701).map(({ seq }) => `${session.id}-${seq}`);
      expect((await store.server.read('job', Infinity)).map(({ id }) => id)).toEqual(ids);
      expect(await holders()).toBe(1000);
    });
  }
});

describeNeeding('a large semaphore on Redis', ['redis-server'], () => {
  checkOwnServers('costs its waiters and try-locks no more than a small one', async (fixture) => {
    const { server, store } = await setUp(fixture);
    const [holder, waiter] = [await store.open(), await store.open()];
    const claims = await addMany(holder, MANY, PERMIT);
    await addMany(waiter, 1, PERMIT);
    let seq = 1;
    const attempt = async () => (await waiter.add([claimRequest(++seq, 'job', { ...PERMIT, mayQueue: false })]))[0];
    await until(async () => (await attempt()).state === 'busy');
    const reads = await countCommands(server, 'hget', () => Promise.all([attempt(), waiter.check([claims[0]])]));
    expect(reads).toBeLessThan(30);
    await holder.close(claims);
    await waiter.close([claims[0]]);
    expect(await server.call('hkeys', KEY)).not.toContainEqual(expect.stringMatching(/:job$/));
  });

  for (const joins of ['before', 'after']) {
    checkOwnServers(`frees the permit of one dead holder that joined ${joins} the first look`, async (fixture) => {
      const { server, store, holders } = await setUp(fixture);
      const brief = await fixture.own(bareServer(server.plainUrl, { leaseMs: 1000 }));
      const [holder, waiter] = [await store.open(), await store.open()];
      const claims = await addMany(holder, MANY - 1, PERMIT);
      if (joins === 'after') {
        await holder.add([claimRequest(MANY, 'job', PERMIT)]);
        const probe = claimRequest(MANY + 1, 'job', { ...PERMIT, mayQueue: false });
        await until(async () => (await holder.add([probe]))[0].state === 'busy');
        await holder.remove([{ seq: MANY, name: 'job' }], false);
      }
      const start = performance.now();
      await addMany(await brief.open(), 1, PERMIT);
      await addMany(waiter, 2, PERMIT);
      await until(async () => (await waiter.check([claims[0]]))[0].state === 'held', { everyMs: 50 });
      expect(performance.now() - start).toBeGreaterThan(1000);
      expect([await holders(), (await waiter.check([claims[1]]))[0].state]).toEqual([MANY, 'queued']);
    });
  }
});

describeNeeding('a large semaphore on Redlock', ['redis-server'], () => {
  checkOwnServers(
    "refuses a try-lock while full, and admits one once the holders' lease has ended",
    async (fixture) => {
      const { nodes, url } = await fixture.own(startRedlock(3));
      const [holder, other] = await Promise.all(
        [1, 2].map(() => fixture.connectTo(url(), { lease: '1 min', grace: 0 })),
      );
      const options = { limit: 700 };
      const [{ id }] = await Promise.all(range(700).map(() => holder.acquire('job', options)));
      expect(await other.tryAcquire('job', options)).toBeNull();
      for (const node of nodes) {
        const fields: string[] = await node.call('hkeys', KEY);
        await node.call('hdel', KEY, ...fields.filter((field) => field.startsWith(`lease:${id.slice(0, 24)}`)));
      }
      expect(await other.tryAcquire('job', options)).not.toBeNull();
    },
  );
});

describeNeeding("a fleet's connections to Redis", ['redis-server'], () => {
  checkOwnServers('are dialled only on demand once an outage has outlasted the lease', async (fixture) => {
    let dials = 0;
    let isUp = false;
    const server = await fixture.own(startRedis());
    const [deploy] = deploymentsOf(parseStoreUrl(server.plainUrl));
    const { dial } = await deploy();
    const connection = new ReconnectingConnection({
      address: 'Redis',
      leaseMs: 200,
      dial,
      resolveAddress() {
        dials++;
        if (!isUp) throw new Error('down');
        return undefined;
      },
    });
    fixture.onEnd(() => connection.close());
    await expect(connection.send('ping', [])).rejects.toThrow('down');
    await until(async () => {
      const before = dials;
      await sleep(200);
      return dials === before;
    });
    expect(dials).toBeGreaterThan(1);
    isUp = true;
    expect(await until(() => connection.send('ping', []))).toBe('PONG');
  });

  checkOwnServers('are compared with maxclients', async (fixture) => {
    const { server, store } = await setUp(fixture);
    const problems = async () => (await store.server.diagnose()).findings.map(({ problem }) => problem).join();
    expect(await problems()).not.toContain('connections');
    await server.call('config', 'set', 'maxclients', 1);
    expect(await problems()).toMatch(/\d+ of the server's 1 connections/);
  });
});
