import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { offsetClock } from '../../support/clock.js';
import type { RedisServer } from '../../support/servers/redis.js';
import { until } from '../../support/until.js';
import { backUp, expectHandOff, expectSuccession, startOldRedis } from '../redis/helpers.js';
import { untilQueued } from './conditions.js';
import { BRIEF, has, startNodes, untilOn } from './nodes.js';

const HOUR = 3_600_000;

describeNeeding('a holder when Redlock nodes forget', ['redis-server', 'gcc'], () => {
  test.concurrent('by default, A has three of five, one of those restarts, and B gets it and the other two', async (context) => {
    const { nodes, remote, direct } = await startNodes(context, 5);
    const { locks, proxies } = await remote({});
    for (const proxy of proxies.slice(3)) proxy.refuse();
    const lock = await locks.acquire('job');
    expect(await Promise.all(nodes.map((node) => has(node, 'job')))).toEqual([true, true, true, false, false]);
    proxies[2].silence();
    await nodes[2].process.restart();
    expect(lock.held).toBe(true);
    await expectSuccession(lock, await direct({}));
  });

  test.concurrent("A has two of three, and one's address moves to an empty server that has long been up", async (context) => {
    const { fixture, nodes, remote, direct } = await startNodes(context, 3);
    const [{ locks, proxies }, empty] = await Promise.all([remote(BRIEF), fixture.own(startOldRedis())]);
    proxies[2].refuse();
    const lock = await locks.acquire('job');
    proxies[1].silence();
    await nodes[1].process.kill();
    await empty.call('config', 'set', 'port', nodes[1].port);
    await expectSuccession(lock, await direct(BRIEF));
  });

  test.concurrent('older copies are restored on running nodes', async (context) => {
    const { nodes, remote, direct } = await startNodes(context, 3);
    const { locks } = await remote(BRIEF);
    const epochs = () => Promise.all(nodes.map((node) => node.call('hget', 'fencepost:locks', 'epoch')));
    const [before, restores] = [await epochs(), await Promise.all(nodes.map(backUp))];
    const lock = await locks.acquire('job');
    await untilOn(nodes, 'job');
    await Promise.all(restores.map((restore) => restore()));
    await until(async () => (await epochs()).every((epoch) => !before.includes(epoch)));
    await expectSuccession(lock, await direct(BRIEF));
  });

  test.concurrent('a long lease that has ended does not prolong the grace of a restarted node', async (context) => {
    const { nodes, direct } = await startNodes(context, 3);
    await (await direct({ lease: '1h', grace: 0 })).close();
    const locks = await direct({ lease: '4s' });
    await nodes[0].process.restart();
    await locks.acquire('job', { wait: 0 });
    await untilOn(nodes, 'job');
  });

  test.concurrent('a client that closes at once leaves no long lease on a node that is slower than the others', async (context) => {
    const { fixture, nodes, urlOf } = await startNodes(context, 3);
    const proxy = await fixture.proxy(nodes[2].port);
    proxy.delay(10);
    await (
      await fixture.connectTo(urlOf([nodes[0].port, nodes[1].port, proxy.port]), { lease: '1h', grace: 0 })
    ).close();
    await until(() => proxy.openConnections === 0 && proxy.backlog() === 0);
    const fields = await nodes[2].call('hkeys', 'fencepost:locks');
    expect([fields.includes('epoch'), fields.filter((field: string) => field.startsWith('lease:'))]).toEqual([
      true,
      [],
    ]);
  });

  const losses: Record<string, (node: RedisServer) => Promise<unknown>> = {
    'restart empty': (node) => node.process.restart(),
    'are flushed': (node) => node.call('flushall'),
    'lose the key': (node) => node.call('del', 'fencepost:locks'),
    'evict the locks': async (node) => {
      await node.call('config', 'set', 'maxmemory-policy', 'allkeys-random', 'maxmemory', 1);
      await until(async () => !(await node.call('exists', 'fencepost:locks')));
      await node.call('config', 'set', 'maxmemory', 0);
    },
  };
  test.concurrent.for(Object.keys(losses))('all nodes %s, and the holder is not told', async (loss, context) => {
    const { nodes, remote, direct } = await startNodes(context, 3);
    const { locks, proxies } = await remote(BRIEF);
    const lock = await locks.acquire('job');
    for (const proxy of proxies) proxy.silence();
    await Promise.all(nodes.map(losses[loss]));
    expect(lock.held).toBe(true);
    await expectSuccession(lock, await direct(BRIEF));
  });

  test.concurrent('a lock outlives a restart of every node in turn, and shows its token', async (context) => {
    const { fixture, nodes, direct } = await startNodes(context, 3);
    const [holder, other] = await Promise.all([direct(BRIEF), direct(BRIEF)]);
    const held = [await holder.acquire('job'), await holder.acquire('pool', { limit: 1 })];
    const waiting = other.withLock('job', ({ token }) => token);
    await untilQueued(other, 'job');
    const untilCounted = async (node: RedisServer) => {
      const alone = await fixture.connectTo(node.url());
      for (const { name, token } of held) {
        await until(async () => (await alone.inspect(name)).holders[0]?.token === token, { everyMs: 100 });
      }
      // A semaphore's new grant counts after one more round trip. These calls follow that on the same connections.
      await holder.withLock('later', { limit: 1 }, () => {});
    };
    for (const node of nodes) await untilCounted(node);
    for (const node of nodes) {
      await node.process.restart();
      await untilCounted(node);
    }
    for (const lock of held) {
      expect(lock.held).toBe(true);
      await context.expect
        .poll(async () => (await other.inspect(lock.name)).holders)
        .toMatchObject([{ token: lock.token }]);
    }
    await held[0].release();
    expect(await waiting).toBeGreaterThan(held[0].token);
  });

  test.concurrent('a once mark outlives the loss of a minority', async (context) => {
    const { nodes, direct } = await startNodes(context, 3);
    const locks = await direct();
    await locks.once('job', { keep: '1h' }, () => untilOn(nodes, 'job'));
    await Promise.all(
      nodes.map((node) => until(() => node.call('hexists', 'fencepost:locks:marks{fencepost:locks}', 'job'))),
    );
    await nodes[0].process.restart();
    // So that every quorum has the node that forgot.
    await nodes[1].process.kill();
    expect(await (await direct()).once('job', { keep: '1h' }, () => {})).toEqual({ ran: false, reason: 'done' });
  });
});

describeNeeding("Redlock nodes' clocks", ['redis-server', 'gcc'], () => {
  test.concurrent.for([
    { jumping: 1, hours: 1 },
    { jumping: 3, hours: 1 },
    { jumping: 3, hours: -1 },
  ])('a jump of $hours h on $jumping of five frees nothing', async ({ jumping, hours }, context) => {
    const clock = offsetClock();
    const { direct } = await startNodes(context, 5, (n) => (n < jumping ? { env: clock.env } : {}));
    const options = { lease: '4s', grace: 0 };
    const [holder, waiter] = await Promise.all([direct(options), direct(options)]);
    const lock = await holder.acquire('job');
    const waiting = waiter.withLock('job', ({ token }) => ({ token, overlaps: lock.held }));
    await untilQueued(waiter, 'job');
    clock.set(hours * HOUR);
    const newcomer = await direct(options);
    for (const end = performance.now() + holder.lease; performance.now() < end; await sleep(200)) {
      expect(await newcomer.tryAcquire('job')).toBeNull();
    }
    expect(lock.held).toBe(true);
    await lock.release();
    const { token, overlaps } = await waiting;
    expect(overlaps).toBe(false);
    expect(token).toBeGreaterThan(lock.token);

    clock.set(0);
    expect(await newcomer.withLock('job', (lock) => lock.token)).toBeGreaterThan(token);
    await expectHandOff(holder, await direct(options));
  });

  test.concurrent('tokens rise across majorities whose clocks are hours apart', async (context) => {
    const { remote } = await startNodes(context, 3, (n) => ({ env: offsetClock(-n * HOUR).env }));
    const clients = await Promise.all([remote(), remote(), remote()]);
    for (const [index, { proxies }] of clients.entries()) proxies[index].refuse();
    let last = 0;
    for (const index of [2, 0, 1, 0, 2, 1, 2, 0]) {
      const token = await clients[index].locks.withLock('job', (lock) => lock.token);
      expect(token).toBeGreaterThan(last);
      last = token;
    }
  });
});
