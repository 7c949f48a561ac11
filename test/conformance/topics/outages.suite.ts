import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { LockBusyError, LockLostError, StoreUnavailableError } from '../../../src/index.js';
import { aborted, background, promptly, range, within } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import { NOISE_MS, RECOVERY_MS, SHORT, type Suite } from '../suite.js';

export function outages({ withNetwork }: Suite) {
  for (const fault of ['silence', 'refuse'] as const) {
    withNetwork(
      `after "${fault}" for longer than the lease, a wait goes on and the client locks again`,
      async (fixture) => {
        // Longer than `SHORT`, since it must also keep a lock on a busy machine.
        const [locks, proxy] = await fixture.proxied({ lease: 5000 });
        const rival = await fixture.connect();
        const before = await locks.acquire('job');
        proxy[fault]();
        const waiting = background(locks.acquire('job'));
        await (await rival.acquire('job')).release();
        proxy.heal();

        const after = await within(20_000, waiting);
        expect(after.token).toBeGreaterThan(before.token);
        await expect(rival.acquire('job', { wait: locks.lease * 1.5 })).rejects.toThrow(LockBusyError);
        expect([before.held, after.held]).toEqual([false, true]);
      },
    );
  }

  withNetwork('while the store is silent no call hangs, and none says "busy"', async (fixture) => {
    const [locks, proxy] = await fixture.proxied();
    const lock = await locks.acquire('job');
    proxy.silence();
    const unavailable = (ms: number, call: Promise<unknown>) =>
      expect(within(ms + NOISE_MS, call)).rejects.toThrow(StoreUnavailableError);
    await Promise.all([
      unavailable(5250, locks.tryAcquire('free')),
      unavailable(750, locks.acquire('free', { wait: 500 })),
      unavailable(750, locks.tryAcquire(['free', 'too'], { wait: 500 })),
      unavailable(5250, locks.once('free', { keep: '1h', ifRunning: 'skip' }, Date.now)),
      unavailable(750, locks.once('free', { keep: '1h', wait: 500 }, Date.now)),
      unavailable(5000, locks.inspect('job')),
      unavailable(5000, locks.list()),
      unavailable(5000, locks.revoke('job', { token: lock.token })),
      within(5000 + NOISE_MS, lock.release()),
    ]);
    await within(5000 + NOISE_MS, locks.close());
  });

  for (const direction of ['both', 'requests', 'replies'] as const) {
    withNetwork(`silence (${direction}): the holder's signal aborts before anyone else enters`, async (fixture) => {
      const [locks, proxy] = await fixture.proxied(SHORT);
      const rival = await fixture.connect();
      const lock = await locks.acquire('job');
      let told = false;
      lock.signal.addEventListener('abort', () => (told = true));
      const { entered } = await fixture.enqueue('job', () => rival.withLock('job', ({ token }) => ({ told, token })));
      proxy.silence(direction);

      await within(locks.lease + NOISE_MS, aborted(lock.signal));
      expect(lock.signal.reason).toBeInstanceOf(LockLostError);
      const next = await within(2 * locks.lease + RECOVERY_MS, entered);
      expect(next.told).toBe(true);
      expect(next.token).toBeGreaterThan(lock.token);
      await within(NOISE_MS, lock.release());
    });
  }

  withNetwork('a holder keeps its lock, and a waiter its place, when their connections are reset', async (fixture) => {
    const [locks, proxy] = await fixture.proxied({ lease: 6000 });
    const [waiter, last] = await Promise.all([fixture.connect({}, proxy), fixture.connect()]);
    const lock = await locks.acquire('job');
    const { entered } = await fixture.enqueue('job', () => waiter.acquire('job'));
    await fixture.enqueue('job', () => last.acquire('job'));
    for (const _ of range(3)) {
      proxy.reset();
      await sleep(locks.lease / 3);
    }
    expect(lock.held).toBe(true);
    await lock.release();
    await promptly(entered);
  });

  withNetwork('a holder keeps its lock when its connections stop responding but new ones work', async (fixture) => {
    const [locks, proxy] = await fixture.proxied({ lease: 10_000 });
    const lock = await locks.acquire('job');
    proxy.silence();
    proxy.admitNew();
    await sleep(locks.lease);
    expect(lock.held).toBe(true);
  });

  withNetwork('a waiter that was cut off when the lock came free enters soon after it is back', async (fixture) => {
    const [waiter, proxy] = await fixture.proxied();
    const lock = await (await fixture.connect()).acquire('job');
    const { entered } = await fixture.enqueue('job', () => waiter.acquire('job'));
    proxy.refuse();
    await lock.release();
    await until(async () => (await fixture.inspect('job')).holders[0]?.id !== lock.id);
    proxy.heal();
    await promptly(entered);
  });
}
