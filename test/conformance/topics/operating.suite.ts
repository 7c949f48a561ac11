import { expect } from 'vitest';
import { LockLostError } from '../../../src/index.js';
import { aborted, background, deferred, now, promptly, range, within } from '../../support/helpers.js';
import { NOISE_MS, SHORT, type Suite } from '../suite.js';

export function operating({ check, withNetwork }: Suite) {
  check("a client's reads see its own earlier calls", async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const counts = async (name: string) => {
      const { holders, waiters } = await locks.inspect(name);
      return [holders.length, waiters.length];
    };
    const first = locks.acquire('free');
    expect(await counts('free')).toEqual([1, 0]);
    void (await first).release();
    expect(await locks.list()).toEqual([]);

    await other.acquire('taken');
    background(locks.acquire('taken'));
    expect(await counts('taken')).toEqual([1, 1]);
    background(locks.acquire(['free', 'taken', 'unreached']));
    expect(await counts('taken')).toEqual([1, 2]);
    background(locks.once('taken', { keep: '1h' }, () => {}));
    expect(await counts('taken')).toEqual([1, 3]);
  });

  for (const cause of ['revoke', 'maxHold']) {
    check(`a holder that ignores ${cause} is released a lease later`, async (fixture) => {
      const [locks, other] = await Promise.all([fixture.connect(SHORT), fixture.connect()]);
      const entered = deferred<any>();
      const options = cause === 'maxHold' ? { maxHold: 200 } : {};
      background(locks.withLock('job', options, (lock) => entered.resolve(lock) ?? deferred()));
      const stuck = await entered;
      const lostAt = aborted(stuck.signal).then(now);
      const bystander = await locks.acquire('another');
      if (cause === 'revoke') await other.revoke('job', { token: stuck.token });
      await within(locks.lease * 1.25 + 1000 + NOISE_MS, other.acquire('job'));
      expect(now() - (await lostAt)).toBeGreaterThan(locks.lease * 0.9);
      expect(bystander.held).toBe(true);
    });
  }

  check('a revoked holder is told by its next renewal, and the next one enters when it has ended', async (fixture) => {
    const [locks, other] = await Promise.all([fixture.connect({ lease: 6000 }), fixture.connect()]);
    const [entered, finish] = [deferred<any>(), deferred()];
    const call = background(locks.withLock('job', (lock) => entered.resolve(lock) ?? finish));
    const lock = await entered;
    const next = await fixture.enqueue('job', () => other.acquire('job'));
    expect(await other.revoke('job', { token: lock.token })).toBe(true);
    await within(locks.lease / 4 + NOISE_MS, aborted(lock.signal));
    expect(lock.signal.reason).toBeInstanceOf(LockLostError);
    expect(lock.signal.reason.message).toMatch(/revoked/);
    await fixture.untilClaims('job', 1, 1);
    expect([lock.held, next.entered.settledAt]).toEqual([false, undefined]);
    finish.resolve();
    await expect(call).rejects.toThrow(LockLostError);
    expect((await promptly(next.entered)).token).toBeGreaterThan(lock.token);
  });

  withNetwork('a holder that was cut off when it was revoked is told by its next renewal', async (fixture) => {
    const [locks, proxy] = await fixture.proxied({ lease: 8000 });
    const operator = await fixture.connect();
    const lock = await locks.acquire('pool', { limit: 2 });
    proxy.refuse();
    expect(await operator.revoke('pool', { token: lock.token })).toBe(true);
    proxy.heal();
    await within(locks.lease / 4 + 1000 + NOISE_MS, aborted(lock.signal));
    expect(lock.signal.reason.message).toMatch(/revoked/);
  });

  check('revoke touches only the holder with that name and token', async (fixture) => {
    const [locks, operator] = await Promise.all([fixture.connect({ lease: 4000 }), fixture.connect()]);
    const past = await locks.withLock('doc', ({ token }) => token);
    const kept = await locks.acquire('doc', { mode: 'shared' });
    const revoked = await locks.acquire('doc', { mode: 'shared' });
    expect(await operator.revoke('doc', { token: past })).toBe(false);
    expect(await operator.revoke('another', { token: kept.token })).toBe(false);
    expect(await operator.revoke('doc', { token: revoked.token })).toBe(true);
    await promptly(aborted(revoked.signal));
    await revoked.release();
    expect((await fixture.untilClaims('doc', 1)).holders[0].id).toBe(kept.id);
    expect(kept.held).toBe(true);
  });

  check('inspect shows holders, and waiters in order', async (fixture) => {
    const [holder, first, second] = await fixture.clients(3);
    expect(await holder.inspect('job')).toEqual({ name: 'job', holders: [], waiters: [] });
    const start = Date.now();
    const lock = await holder.acquire('job', { memo: 'nightly import' });
    const { entered } = await fixture.enqueue('job', () => first.acquire('job', { mode: 'shared', memo: 'report' }));
    await fixture.enqueue('job', () => second.acquire('job', { limit: 2 }));

    const { holders, waiters } = await holder.inspect('job');
    const claim = { id: expect.any(String), since: expect.any(Date) };
    expect(holders).toEqual([
      { ...claim, id: lock.id, label: 'client 0', memo: 'nightly import', mode: 'exclusive', token: lock.token },
    ]);
    expect(waiters).toEqual([
      { ...claim, label: 'client 1', memo: 'report', mode: 'shared' },
      { ...claim, label: 'client 2', mode: 'semaphore' },
    ]);
    for (const { since } of [...holders, ...waiters]) {
      expect(since.getTime()).toBeGreaterThan(start - 1000);
      expect(since.getTime()).toBeLessThan(Date.now() + 1000);
    }
    await lock.release();
    const { id, token } = await promptly(entered);
    expect((await fixture.untilClaims('job', 1, 1)).holders).toMatchObject([{ id, token }]);
  });

  check('list shows each lock in use that has the prefix, and no other', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const namesOf = async (query?) => (await other.list(query)).map(({ name }) => name).sort();
    expect(await namesOf()).toEqual([]);
    await locks.acquire(['order:1', 'order:2', 'order', 'Order:3', 'user:1']);
    await locks.once('order:once', { keep: '1h' }, () => {});
    await fixture.enqueue('order:2', () => other.acquire('order:2'));
    await fixture.untilClaims('order:once', 0);
    expect(await namesOf()).toEqual(['Order:3', 'order', 'order:1', 'order:2', 'user:1']);
    expect(await namesOf({ prefix: 'order:' })).toEqual(['order:1', 'order:2']);
    expect(await other.list({ prefix: 'order:2' })).toEqual([await other.inspect('order:2')]);
  });

  check('list shows each of 1,000 names, taken as one array, once', async (fixture) => {
    const locks = await fixture.connect();
    const names = range(1000).map((n) => `item:${1000 + n}`);
    const lock = await locks.acquire(names);
    const listed = await locks.list({ prefix: 'item:' });
    expect(listed.map(({ name }) => name).sort()).toEqual(names);
    expect(
      listed.filter(({ name, holders }) => holders.length !== 1 || holders[0].token !== lock.tokens.get(name)),
    ).toEqual([]);
  });

  check('diagnose describes a healthy store, and leaves no claim', async (fixture) => {
    const locks = await fixture.connect();
    const { store, server, roundTripMs, clockAheadMs, findings } = await locks.diagnose();
    expect(store).toMatch(/^[a-z]+$/);
    expect(server).toMatch(/\w/);
    expect(roundTripMs).toBeGreaterThanOrEqual(0);
    expect(Math.abs(clockAheadMs ?? 0)).toBeLessThan(1000 + NOISE_MS);
    for (const finding of findings) {
      expect(finding).toEqual({
        level: 'warning',
        problem: expect.stringMatching(/\w/),
        mend: expect.stringMatching(/\w/),
      });
    }
    expect(await locks.list()).toEqual([]);
  });
}
