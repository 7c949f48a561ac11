import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { LockBusyError, LockLostError } from '../../../src/index.js';
import { aborted, promptly, range } from '../../support/helpers.js';
import { SHORT, type Suite } from '../suite.js';

export function arrays({ check, withNetwork }: Suite) {
  check('the caller gets every name, once each, with a token for each', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const lock = await promptly(locks.acquire(['b', 'a', 'b']));
    expect([...lock.names].sort()).toEqual(['a', 'b']);
    for (const name of lock.names) {
      expect((await fixture.untilClaims(name, 1)).holders[0].token).toBe(lock.tokens.get(name));
    }
    await lock.release();
    expect(await promptly(other.withLock(['a', 'a'], ({ tokens }) => tokens.get('a')))).toBeGreaterThan(
      lock.tokens.get('a')!,
    );
    await fixture.untilClaims('b', 0);
  });

  check('opposite orders do not deadlock', async (fixture) => {
    const clients = await fixture.clients(3);
    const busy = new Set();
    const task = async (names: string[], index: number) => {
      for (const _ of range(4)) {
        await clients[index % 3].withLock(names, async () => {
          expect(names.filter((name) => busy.has(name))).toEqual([]);
          for (const name of names) busy.add(name);
          await sleep(1);
          for (const name of names) busy.delete(name);
        });
      }
    };
    await Promise.all(['ab', 'ba', 'cb', 'ca', 'cba'].map((letters, index) => task([...letters], index)));
  });

  check('if one name stays busy, the others are released', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    await other.acquire('b');
    expect(await locks.tryAcquire(['a', 'b', 'c'])).toBeNull();
    await expect(locks.acquire(['a', 'b', 'c'], { wait: 1500 })).rejects.toThrow(LockBusyError);
    await Promise.all([fixture.untilClaims('a', 0), fixture.untilClaims('b', 1), fixture.untilClaims('c', 0)]);
  });

  check(
    'while it waits, it holds the names that are earlier in UTF-8 byte order, and no later one',
    async (fixture) => {
      const [locks, other] = await fixture.clients(2);
      // JavaScript's own order puts the last two the other way round.
      const [early, middle, late] = ['z', '\uff5e', '\u{1f600}'];
      const blocker = await other.acquire(middle);
      const { entered } = await fixture.enqueue(middle, () => locks.acquire([late, middle, early]));
      await Promise.all([fixture.untilClaims(early, 1), fixture.untilClaims(late, 0)]);
      await blocker.release();
      expect((await promptly(entered)).tokens.size).toBe(3);
    },
  );

  check('the loss of one name is the loss of the lock', async (fixture) => {
    const [locks, operator] = await Promise.all([fixture.connect(SHORT), fixture.connect()]);
    const call = locks.withLock(['a', 'b'], async (lock) => {
      await operator.revoke('b', { token: lock.tokens.get('b')! });
      await aborted(lock.signal);
      expect(lock.held).toBe(false);
    });
    await expect(promptly(call)).rejects.toThrow(LockLostError);
    await Promise.all([fixture.untilClaims('a', 0), fixture.untilClaims('b', 0)]);
  });

  withNetwork('100 free names cost a few round trips', async (fixture) => {
    const [locks, proxy] = await fixture.proxied();
    const before = proxy.traffic.roundTrips;
    // The delay makes requests that are sent without waiting for a reply count as one round trip.
    proxy.delay(20, 'requests');
    const lock = await locks.acquire(range(100).map((n) => `account:${n}`));
    expect(lock.tokens.size).toBe(100);
    expect((proxy.traffic.roundTrips - before) / fixture.store.ports.length).toBeLessThanOrEqual(12);
  });

  check('mode and limit apply to every name', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    for (const options of [{ mode: 'shared' }, { limit: 2 }] as const) {
      const names = ['a', 'b'].map((name) => name + Object.keys(options));
      await locks.acquire(names, options);
      expect(await other.tryAcquire(names, options)).not.toBeNull();
      expect(await other.tryAcquire(names[1])).toBeNull();
    }
  });
}
