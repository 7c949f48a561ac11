import { expect, test } from 'vitest';
import { LockLostError, type Locks, StoreUnavailableError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { range } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import { untilQueued } from './conditions.js';
import { has, startNodes, untilNoClaims, untilOn } from './nodes.js';

const DETACHABLE = { detachable: true, memo: 'a memo' };
const LONG = { ttl: '1h' };

describeNeeding('a detached lock on Redlock', ['redis-server'], () => {
  /** Detaches a lock that each of the nodes has. */
  async function detach(locks: Locks, nodes: Parameters<typeof untilOn>[0], name = 'job') {
    const lock = await locks.acquire(name, DETACHABLE);
    await untilOn(nodes, name);
    return { token: lock.token, ticket: await lock.detach(LONG) };
  }

  test.concurrent('goes to exactly one of several adopters, with one of five nodes down', async (context) => {
    const { nodes, remote } = await startNodes(context, 5);
    const clients = (await Promise.all(range(4).map(() => remote()))).map(({ locks }) => locks);
    await nodes[0].process.kill();
    for (const name of range(10).map(String)) {
      const { token, ticket } = await detach(clients[0], nodes.slice(1), name);
      const results = await Promise.all(clients.map((locks) => locks.adopt(ticket).catch((error) => error)));
      const winners = results.filter((result) => !(result instanceof LockLostError));
      expect(winners).toMatchObject([{ token, held: true }]);
      expect(await clients[1].tryAcquire(name)).toBeFalsy();
      await winners[0].release();
    }
    await untilNoClaims(nodes.slice(1));
  });

  test.concurrent('is not revived, shown or waited for where a minority has missed its adoption', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const [{ locks }, adopter] = await Promise.all([remote(), remote()]);
    const { token, ticket } = await detach(locks, nodes);
    adopter.proxies[0].refuse();
    const adopted = await adopter.locks.adopt(ticket);
    expect((await locks.inspect('job')).holders).toMatchObject([{ id: adopted.id, token }]);
    await adopted.release();
    expect(await has(nodes[0], 'job')).toBe(true);
    await until(async () => (await locks.inspect('job')).holders.length === 0);

    const next = await locks.acquire('job', { wait: 0 });
    expect(next.token).toBeGreaterThan(token);
    await until(async () => !(await nodes[0].call('hkeys', 'fencepost:locks')).join().match(/claim:[\da-f]{24}-1\b/));
    await next.release();
    await untilNoClaims(nodes);
    await expect(locks.adopt(ticket)).rejects.toThrow(LockLostError);
  });

  test.concurrent.for([0, '20s'])('does not block as two leftovers, with a wait of %s', async (wait, context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const [first, adopter] = await Promise.all([remote(), remote()]);
    const { token, ticket } = await detach(first.locks, nodes);
    adopter.proxies[0].refuse();
    await (await adopter.locks.adopt(ticket)).release();
    await detach(adopter.locks, nodes);
    await nodes[1].call('flushall');
    const { locks } = await remote();
    expect((await locks.inspect('job')).holders).toEqual([]);
    // A try leaves the removal only a moment.
    const lock = await until(() => locks.acquire('job', { wait }).catch(() => undefined));
    expect(lock.token).toBeGreaterThan(token);
    await lock.release();
    await untilNoClaims(nodes);
  });

  test.concurrent('is not adopted from the one node that has not forgotten it', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const { locks } = await remote();
    const { ticket } = await detach(locks, nodes);
    for (const node of nodes.slice(1)) await node.call('flushall');
    await expect(locks.adopt(ticket)).rejects.toThrow(LockLostError);
    await untilNoClaims(nodes);
  });

  test.concurrent('on a bare majority keeps its ticket while one of those nodes is out', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const [first, { locks, proxies }] = await Promise.all([remote(), remote()]);
    first.proxies[2].refuse();
    const { token, ticket } = await detach(first.locks, nodes.slice(0, 2));
    proxies[0].refuse();
    await expect(locks.adopt(ticket)).rejects.toThrow(StoreUnavailableError);
    proxies[0].heal();
    expect(await locks.adopt(ticket)).toMatchObject({ token });
  });

  test.concurrent('is refused, and leaves nothing, if a majority no longer has the claim', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const { locks } = await remote({ lease: '1m', grace: 0 });
    const lock = await locks.acquire('job', DETACHABLE);
    await untilOn(nodes, 'job');
    for (const node of nodes.slice(1)) await node.call('hdel', 'fencepost:locks', 'lock:job');
    await expect(lock.detach(LONG)).rejects.toThrow(LockLostError);
    await untilNoClaims(nodes);
  });

  test.concurrent('leaves nothing on a node where the claim only waited', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const [{ locks }, earlier] = await Promise.all([remote(), remote()]);
    const before = await earlier.locks.acquire('job');
    await untilOn(nodes, 'job');
    earlier.proxies[2].hold();
    await before.release();
    const ticket = await (await locks.acquire('job', DETACHABLE)).detach(LONG);
    earlier.proxies[2].heal();
    await untilNoClaims([nodes[2]]);
    const waiter = earlier.locks.withLock('job', () => 'entered');
    await untilQueued(earlier.locks, 'job');
    await (await locks.adopt(ticket)).release();
    expect(await waiter).toBe('entered');
    await untilNoClaims(nodes);
  });

  test.concurrent('once adopted, spreads with its memo, and outlives the restart of every node', async (context) => {
    const { nodes, remote } = await startNodes(context, 3);
    const [first, { locks }] = await Promise.all([remote(), remote({ lease: '4s', grace: 0 })]);
    first.proxies[2].refuse();
    const { token, ticket } = await detach(first.locks, nodes.slice(0, 2));
    const lock = await locks.adopt(ticket);
    await untilOn(nodes, 'job');
    for (const node of nodes) await node.call('flushall');
    await untilOn(nodes.slice(0, 2), 'job');
    expect((await locks.inspect('job')).holders).toMatchObject([{ id: lock.id, token, memo: 'a memo' }]);
    expect(lock.held).toBe(true);
  });
});
