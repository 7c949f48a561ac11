import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, type TestContext, test, vi } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { claimRequest, randomLeaseId } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import { startNodes } from './nodes.js';

const JOB = [claimRequest(1, 'job')];

/** Three nodes, and leases that make only the calls that a test asks for. */
async function start(context: TestContext) {
  const { fixture, nodes, url } = await startNodes(context, 3);
  const connection = await fixture.bareConnection(url, { namespace: 'fencepost', graceMs: 0 });
  /** Each node's answer to a read follows its answers to all earlier calls. */
  const settle = async () => {
    for (const _ of range(3)) await until(async () => (await connection.version!('job')).split(',').length === 3);
  };
  async function open() {
    const lease = await connection.open(randomLeaseId(), { granted() {}, lost() {}, found() {}, ended() {} });
    await settle();
    return lease;
  }
  /** By node, the calls of a command during `work` and what follows from it. */
  async function count(command: string, work: () => Promise<unknown>) {
    await settle();
    await Promise.all(nodes.map((node) => node.call('config', 'resetstat')));
    const reads = vi.spyOn(connection, 'version');
    await work();
    await settle();
    const own = command === 'eval(?:sha)?' ? reads.mock.calls.length : 0;
    reads.mockRestore();
    const stats: string[] = await Promise.all(nodes.map((node) => node.call('info', 'commandstats')));
    const pattern = new RegExp(`cmdstat_${command}:calls=(\\d+)`, 'g');
    return stats.map((text) => [...text.matchAll(pattern)].reduce((sum, [, calls]) => sum + +calls, -own));
  }
  return { nodes, open, settle, count, countScripts: (work: () => Promise<unknown>) => count('eval(?:sha)?', work) };
}

describeNeeding('what Redlock costs its nodes', ['redis-server'], () => {
  test.concurrent('only the first waiter checks more than once a second, or on every node', async (context) => {
    const { open, settle, countScripts } = await start(context);
    const join = async () => {
      const lease = await open();
      await lease.add(JOB);
      await settle();
      return { lease, check: async () => (await lease.check(JOB))[0] as { state: string; recheckMs?: number } };
    };
    const [holder, first, second] = [await join(), await join(), await join()];
    await until(async () => (await second.check()).recheckMs === 1000);
    await until(async () => (await first.check()).recheckMs === 300);
    const thrice = (check: () => Promise<unknown>) => countScripts(() => check().then(check).then(check));
    expect(await thrice(second.check)).toEqual([1, 1, 1]);
    for (const calls of await thrice(first.check)) expect(calls).toBeGreaterThan(1);

    await holder.lease.remove(JOB);
    await until(async () => (await second.check()).recheckMs === 300);
  });

  test.concurrent('a renewal checks at most a sample of its waiters', async (context) => {
    const { open, countScripts } = await start(context);
    const lease = await open();
    for (const page of range(4))
      await lease.add(range(500).map((index) => claimRequest(page * 500 + index + 1, 'job')));
    for (const calls of await countScripts(() => lease.renew([]))) expect(calls).toBeLessThanOrEqual(2);
  });

  test.concurrent('a fleet sweeps no more than a few clients do', async (context) => {
    const { open, count } = await start(context);
    const leases = await Promise.all(range(96).map(open));
    const renewAll = () => Promise.all(leases.map((lease) => lease.renew([])));
    await renewAll();
    // Each renewal also scans once for its audit.
    for (const scans of await count('hscan', renewAll)) expect(scans - leases.length).toBe(16);
  });

  test.concurrent('a lone client sweeps at each renewal, however many locks it detaches', async (context) => {
    const { open, count, settle } = await start(context);
    const lease = await open();
    for (const round of range(2)) {
      const requests = range(40).map((n) => claimRequest(40 * round + n + 1, `${round} ${n}`));
      const outcomes = await lease.add(requests.map((request) => ({ ...request, isDetachable: true })));
      await settle();
      for (const [n, request] of requests.entries()) {
        const held = { ...request, token: (outcomes[n] as { token: number }).token };
        expect(await lease.detach!(held, { id: randomLeaseId(), ttlMs: 60_000 })).toBe('detached');
      }
      // One scan is the audit's.
      expect(await count('hscan', () => lease.renew([]))).toEqual([2, 2, 2]);
    }
  });

  test.concurrent('a release does not wait for an acquire of the same turn', async (context) => {
    const { locks, proxies } = await (await startNodes(context, 3)).remote();
    const lock = await locks.acquire('job');
    for (const proxy of proxies) proxy.delay(200, 'replies');
    const released = lock.release();
    // A semaphore's grant takes a second round trip.
    const acquired = locks.tryAcquire('other', { limit: 2 });
    const first = Promise.race([released.then(() => nextTurn('release')), acquired.then(() => 'acquire')]);
    expect(await first).toBe('release');
    await acquired;
  });

  test.concurrent('slow answers for a free name open no subscription', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const { locks, proxies } = await remote();
    const connections = () =>
      Promise.all(nodes.map(async (node) => (await node.call('client', 'list')).match(/^id=/gm).length));
    const before = await connections();
    // A semaphore's grant takes a second round trip.
    for (const proxy of proxies) proxy.delay(200, 'replies');
    await locks.withLock('job', { limit: 2 }, () => {});
    expect(await connections()).toEqual(before);
  });

  test.concurrent('a token that the nodes differ on costs each one call, and leaves the claim inline', async (context) => {
    const { nodes, open, countScripts } = await start(context);
    const lease = await open();
    const ahead = (Date.now() + 3_600_000) * 1000;
    for (const node of nodes.slice(1)) await node.call('hset', 'fencepost:locks', 'token', `${ahead}`);
    const add = async () => expect(await lease.add(JOB)).toEqual([{ state: 'held', token: ahead + 1 }]);
    expect(await countScripts(add)).toEqual([2, 1, 1]);
    expect(await nodes[0].call('hmget', 'fencepost:locks', 'lock:job', 'token')).toEqual([
      expect.stringMatching(`^\\w+ ${ahead + 1} \\d{13} 1 `),
      `${ahead + 1}`,
    ]);
  });
});
