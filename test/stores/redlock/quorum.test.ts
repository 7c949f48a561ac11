import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { StoreUnavailableError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { background, range } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import { expectHandOff } from '../redis/helpers.js';
import { untilQueued } from './conditions.js';
import { has, startNodes, untilNoClaims, untilOn } from './nodes.js';

const PATIENT = { lease: '1 min', grace: 0 };

describeNeeding('Redlock with nodes out', ['redis-server'], () => {
  test.concurrent('it works with one of five dead and one frozen, and takes both back', async (context) => {
    const { nodes, direct } = await startNodes(context, 5);
    await nodes[0].process.kill();
    nodes[1].process.freeze();
    const [first, second] = await Promise.all([direct(), direct()]);
    await expectHandOff(first, second);
    const { findings } = await first.diagnose();
    const faults = findings.filter(({ level }) => level === 'fault').map(({ problem }) => problem);
    for (const { port } of nodes.slice(0, 2)) expect(faults.join()).toContain(`:${port}`);

    const lock = await first.acquire('kept');
    await nodes[0].process.start();
    nodes[1].process.thaw();
    await untilOn(nodes, 'kept');
    await Promise.all(nodes.slice(3).map((node) => node.process.kill()));
    await expectHandOff(first, second);
    await sleep(first.lease);
    expect(lock.held).toBe(true);
  });

  test.concurrent('no call waits for two that hang, and little piles up for them', async (context) => {
    const { nodes, remote } = await startNodes(context, 5);
    const { locks, proxies } = await remote(PATIENT);
    for (const proxy of proxies.slice(3)) proxy.hold('requests');
    await locks.withLock('first', () => {});
    // Had it waited, the client would have given these connections up.
    for (const proxy of proxies.slice(3)) expect(proxy.openConnections).toBe(1);
    const before = proxies[0].traffic.requestBytes;
    for (const n of range(500)) await locks.withLock(`name ${n}`, () => {});
    expect(proxies[4].backlog()).toBeLessThan((proxies[0].traffic.requestBytes - before) / 4);
    for (const proxy of proxies) proxy.heal();
    await locks.withLock('last', () => untilOn(nodes, 'last'));
    await untilNoClaims(nodes);
  });

  test.concurrent.for([
    { wait: 0, wakeUps: true },
    { wait: undefined, wakeUps: true },
    { wait: undefined, wakeUps: false },
  ])('two hang and the rest split 2 to 1 (wait: $wait, wake-ups: $wakeUps)', async ({ wait, wakeUps }, context) => {
    const { nodes, remote } = await startNodes(context, 5);
    if (!wakeUps) for (const node of nodes) await node.call('acl', 'setuser', 'default', '-subscribe');
    const [a, b] = await Promise.all([remote(PATIENT), remote(PATIENT)]);
    for (const node of nodes.slice(3)) node.process.freeze();
    const held = [a.proxies[0], a.proxies[1], b.proxies[2]];
    for (const proxy of held) proxy.hold('requests');
    let inside = 0;
    let entries = 0;
    const contend = async ({ locks }: typeof a, rival: typeof a) => {
      const lock = await (wait === 0 ? locks.tryAcquire('job') : locks.acquire('job'));
      if (!lock) return 'busy';
      expect(++inside).toBe(1);
      if (wait === 0) return 'won';
      if (++entries === 1) await untilQueued(rival.locks, 'job');
      inside--;
      await lock.release();
      return 'won';
    };
    const results = Promise.all([contend(a, b), contend(b, a)]);
    await untilOn(nodes.slice(0, 3), 'job');
    for (const proxy of held) proxy.heal();
    expect((await results).sort()).toEqual(wait === 0 ? ['busy', 'won'] : ['won', 'won']);
  });

  test.concurrent('three claims that each have two of three nodes do not all enter a semaphore of two', async (context) => {
    const { fixture, nodes, remote } = await startNodes(context, 3);
    const clients = await Promise.all(range(3).map(() => remote(PATIENT)));
    for (const [index, { proxies }] of clients.entries()) proxies[index].refuse();
    const first = await clients[0].locks.acquire('pool', { limit: 2 });
    await clients[1].locks.acquire('pool', { limit: 2 });
    expect(await clients[2].locks.tryAcquire('pool', { limit: 2 })).toBeNull();
    const third = clients[2].locks.withLock('pool', { limit: 2, memo: 'third' }, () => first.held);
    for (const index of [0, 1]) {
      const alone = await fixture.connectTo(nodes[index].url());
      await until(async () => (await alone.inspect('pool')).holders.some(({ memo }) => memo === 'third'));
    }
    // It has a quorum of grants. It goes on reading the holders only if it has counted too many.
    const roundTrips = () => clients[2].proxies.slice(0, 2).map(({ traffic }) => traffic.roundTrips);
    const before = roundTrips();
    await until(() => roundTrips().every((count, index) => count >= before[index] + 3));
    await first.release();
    expect(await third).toBe(false);
  });

  test.concurrent('a holder takes over the nodes that an earlier waiter had, and so outlives a failure', async (context) => {
    const { fixture, nodes, remote } = await startNodes(context, 3);
    const options = { lease: '4s', grace: 0 };
    const [holder, waiter] = await Promise.all([remote(options), remote(options)]);
    for (const proxy of waiter.proxies.slice(0, 2)) proxy.hold('requests');
    const waiting = waiter.locks.withLock('job', () => lock.held);
    await untilOn([nodes[2]], 'job');
    // The holder sees the waiter's ticket in this node's counter, so it draws a later one.
    await holder.locks.withLock('other', () => untilOn([nodes[2]], 'other'));
    const lock = await holder.locks.acquire('job');
    for (const proxy of waiter.proxies) proxy.heal();
    const alone = await fixture.connectTo(`${nodes[2].plainUrl}?grace=0`);
    await until(async () => (await alone.inspect('job')).holders[0]?.id === lock.id);
    await nodes[0].process.kill();
    await sleep(holder.locks.lease);
    expect(lock.held).toBe(true);
    await lock.release();
    expect(await waiting).toBe(false);
  });

  test.concurrent('an answer that comes after the lease grants nothing', async (context) => {
    const { nodes, remote, direct } = await startNodes(context, 3);
    const { locks, proxies } = await remote({ lease: '2s', grace: 0 });
    proxies[0].refuse();
    proxies[1].hold('replies');
    const late = locks.withLock('job', () => other.held);
    await untilOn([nodes[1]], 'job');
    const other = await (await direct()).acquire('job');
    proxies[1].heal();
    await untilQueued(locks, 'job');
    await other.release();
    expect(await late).toBe(false);
  });

  test.concurrent('a failed attempt is undone on every node, also on those that did not answer', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const { locks, proxies } = await remote(PATIENT);
    for (const proxy of proxies.slice(1)) proxy.hold('replies');
    const attempt = expect(locks.acquire('job', { wait: '1s' })).rejects.toThrow(StoreUnavailableError);
    await untilOn(nodes, 'job');
    await attempt;
    for (const proxy of proxies) proxy.heal();
    await untilNoClaims(nodes);
  });

  test.concurrent.for(['release', 'close'])('%s does not count nodes that have no vote', async (way, context) => {
    const { fixture, nodes, urlOf } = await startNodes(context, 3);
    const slow = await fixture.proxy(nodes[1].port);
    nodes[0].process.freeze();
    const holder = await fixture.connectTo(urlOf([nodes[0].port, slow.port, nodes[2].port]), PATIENT);
    const lock = await holder.acquire('job');
    slow.hold('requests');
    const done = background(way === 'close' ? holder.close() : lock.release());
    await until(async () => slow.backlog() > 0 && !(await has(nodes[2], 'job')));
    // By the end of another round trip, the holder has read that node's answer.
    await nodes[2].call('ping');
    expect(done.settledAt).toBeUndefined();
    slow.heal();
    await done;
    expect(await has(nodes[1], 'job')).toBe(false);
  });

  test.concurrent('a lock is lost alone when the nodes that granted it stop renewing it', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const [holder, rival] = await Promise.all([remote({ lease: '4s', grace: 0 }), remote(PATIENT)]);
    const everywhere = await holder.locks.acquire('everywhere');
    // The rival takes the third node, and never hears that it should give way.
    for (const proxy of rival.proxies.slice(0, 2)) proxy.hold();
    rival.proxies[2].hold('replies');
    rival.locks.acquire('narrow').catch(() => {});
    await until(() => has(nodes[2], 'narrow'));
    rival.proxies[2].hold();
    const narrow = await holder.locks.acquire('narrow');
    holder.proxies[0].silence();
    await until(() => narrow.signal.aborted);
    expect(narrow.signal.reason.message).toContain('renewed');
    expect(everywhere.held).toBe(true);
    for (const proxy of rival.proxies) proxy.heal();
  });
});
