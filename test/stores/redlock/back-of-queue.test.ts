import { expect, test } from 'vitest';
import { BackOfQueue } from '../../../src/stores/redlock/back-of-queue.js';
import { Claim } from '../../../src/stores/redlock/claim.js';
import { describeNeeding } from '../../needs.js';
import { claimRequest, randomLeaseId } from '../../support/fixture.js';
import { until } from '../../support/until.js';
import { startNodes } from './nodes.js';

const JOB = [claimRequest(1, 'job')];

test.concurrent.for([
  [3100, false],
  [60_000, true],
] as const)('a frozen node does not prolong a quiet time of %i ms', async ([quietMs, isQuiet]) => {
  const backOfQueue = new BackOfQueue([{ isReady: true, call: () => new Promise(() => {}) } as any]);
  const claim = new Claim(JOB[0], 1);
  backOfQueue.record(claim, quietMs);
  expect((await backOfQueue.check([claim])) > 0).toBe(isQuiet);
});

describeNeeding('a Redlock waiter behind others', ['redis-server'], () => {
  test.concurrent('learns from slow answers that it has become the first', async (context) => {
    const { fixture, nodes, url, urlOf } = await startNodes(context, 3);
    const proxies = await Promise.all(nodes.map(({ port }) => fixture.proxy(port)));
    async function join(url: string) {
      const connection = await fixture.bareConnection(url, { namespace: 'fencepost', graceMs: 0, leaseMs: 60_000 });
      const lease = await connection.open(randomLeaseId(), { granted() {}, lost() {}, found() {}, ended() {} });
      const settle = () => until(async () => (await connection.version!('job')).split(',').length === 3);
      await settle();
      await lease.add(JOB);
      await settle();
      return lease;
    }
    const [holder, , second] = [await join(url), await join(url), await join(urlOf(proxies.map(({ port }) => port)))];
    const recheckMs = async () => ((await second.check(JOB))[0] as { recheckMs?: number }).recheckMs;
    await until(async () => (await recheckMs()) === 1000);
    for (const proxy of proxies) proxy.delay(400, 'replies');
    await holder.remove(JOB);
    await until(async () => (await recheckMs()) === 300);
  });
});
