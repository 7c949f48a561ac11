import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { LockBusyError, LockError, LockLostError, LockUsageError } from '../../../src/index.js';
import { aborted, background, deferred, now, promptly, range, within } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import type { Child } from '../child.js';
import { spawnChild } from '../child.js';
import { RECOVERY_MS, SHORT, type Suite } from '../suite.js';

const HOUR = { keep: '1h' };
const DONE = { ran: false, reason: 'done' };

export function once({ check, withNetwork, withProcesses, withManyProcesses }: Suite) {
  withManyProcesses('50 processes that call it over several seconds run it once', async (fixture) => {
    const children: Child[] = [];
    const start = async () => {
      const child = spawnChild(fixture, 'once', { name: 'invoice', workMs: 500 });
      children.push(child);
      await child.event('ready');
      return child;
    };
    // Eight race for it. The rest come one by one, while it runs and afterwards, which keeps the load down.
    for (const _ of range(8)) await start();
    for (const child of children) child.send(0);
    while (children.length < 50) {
      (await start()).send(0);
      await sleep(50);
    }
    await Promise.all(children.map((child) => child.finished()));
    expect(children.flatMap((child) => child.all('running'))).toHaveLength(1);
    expect(children.map((child) => child.all('result')[0].ran).sort()).toEqual([...Array(49).fill(false), true]);
  });

  withProcesses('if its process dies, a caller that comes at once runs it', async (fixture) => {
    const locks = await fixture.connect();
    const child = spawnChild(fixture, 'once', { name: 'invoice', workMs: 600_000 }, { options: SHORT });
    child.send(0);
    const [{ lease }] = await Promise.all([child.event('ready'), child.event('running')]);
    await child.kill();
    const call = locks.once('invoice', HOUR, () => 'sent');
    expect(await within(lease + RECOVERY_MS, call)).toEqual({ ran: true, value: 'sent' });
  });

  withProcesses('if its process dies, a caller that skips runs it after the lease', async (fixture) => {
    const child = spawnChild(fixture, 'once', { name: 'invoice', workMs: 600_000 }, { options: SHORT });
    child.send(0);
    const [{ lease }] = await Promise.all([child.event('ready'), child.event('running')]);
    await child.kill();
    // This client has not seen the holder before, like a job that cron starts.
    await sleep(lease + RECOVERY_MS);
    const call = (await fixture.connect()).once('invoice', { ...HOUR, ifRunning: 'skip' }, () => 'sent');
    expect(await call).toEqual({ ran: true, value: 'sent' });
  });

  withNetwork('it rejects if success cannot be recorded', async (fixture) => {
    const [locks, proxy] = await fixture.proxied(SHORT);
    await expect(locks.once('invoice', HOUR, () => proxy.refuse())).rejects.toThrow(LockError);
  });

  check('it can run again after keep, and not before', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const first = await locks.once('report', { keep: '2s' }, now);
    const again = async () => (await other.once('report', { keep: '2s' }, now)).value;
    expect((await until(again, { everyMs: 200 })) - first.value).toBeGreaterThan(1990);
  });

  check(
    'others resolve only when it is done, and it stays done for a year after its client has gone',
    async (fixture) => {
      const [locks, other, third] = await fixture.clients(3);
      const [running, finish, keep] = [deferred<any>(), deferred<string>(), '365d'];
      const call = background(locks.once('invoice', { keep }, (lock) => running.resolve(lock) ?? finish));
      expect((await running).held).toBe(true);
      const waiting = [other, third].map((client) => background(client.once('invoice', { keep }, () => {})));
      await until(async () => waiting[0].settledAt || (await fixture.inspect('invoice')).waiters.length === 2);
      expect(waiting.map(({ settledAt }) => settledAt)).toEqual([undefined, undefined]);
      const skip = () => promptly(other.once('invoice', { keep, ifRunning: 'skip' }, () => {}));
      expect(await skip()).toEqual({ ran: false, reason: 'running' });
      for (const wait of [0, 1500])
        await expect(other.once('invoice', { keep, wait }, now)).rejects.toThrow(LockBusyError);
      finish.resolve('sent');
      expect(await call).toEqual({ ran: true, value: 'sent' });
      expect(await promptly(Promise.all([...waiting, skip()]))).toEqual([DONE, DONE, DONE]);
      await locks.close();
      expect(await other.once('invoice', { keep }, () => {})).toEqual(DONE);
      expect(await other.once('invoice 2', { keep }, () => 2)).toEqual({ ran: true, value: 2 });
      expect((await promptly(other.acquire('invoice'))).held).toBe(true);
    },
  );

  check('if it throws, one waiting caller runs it', async (fixture) => {
    const [locks, ...others] = await fixture.clients(3);
    const [running, fail] = [deferred(), deferred()];
    const call = background(
      locks.once('invoice', HOUR, () => running.resolve() ?? fail.then(() => Promise.reject('jam'))),
    );
    await running;
    const waiting = Promise.all(others.map((other) => other.once('invoice', HOUR, () => 'sent')));
    await fixture.untilClaims('invoice', 1, 2);
    fail.resolve();
    await expect(call).rejects.toBe('jam');
    expect(await promptly(waiting)).toEqual(expect.arrayContaining([{ ran: true, value: 'sent' }, DONE]));
  });

  check('callers learn that it is done without waiting for whoever holds the name', async (fixture) => {
    const [locks, holder, other] = await fixture.clients(3);
    const [running, finish] = [deferred(), deferred()];
    const call = locks.once('invoice', HOUR, () => running.resolve() ?? finish);
    await running;
    const next = await fixture.enqueue('invoice', () => holder.acquire('invoice'));
    const behind = await fixture.enqueue('invoice', () => other.once('invoice', HOUR, now));
    finish.resolve();
    await call;
    await next.entered;
    expect(await promptly(behind.entered)).toEqual(DONE);
    for (const options of [{}, { wait: 0 }, { ifRunning: 'skip' }] as const) {
      expect(await promptly(other.once('invoice', { ...HOUR, ...options }, now))).toEqual(DONE);
    }
    await fixture.untilClaims('invoice', 1);
  });

  check('inside a lock on its name, it runs with `within`, and is a usage error without', async (fixture) => {
    const locks = await fixture.connect({ lease: 4000 });
    await locks.withLock('invoice', async (lock) => {
      await expect(locks.once('invoice', HOUR, now)).rejects.toThrow(LockUsageError);
      await expect(locks.once('invoice', { ...HOUR, ifRunning: 'skip' }, now)).rejects.toThrow(/`within`/);
      const result = await locks.once('invoice', { ...HOUR, within: lock }, ({ token }) => token);
      expect(result).toEqual({ ran: true, value: lock.token });
    });
    expect(await locks.once('invoice', HOUR, now)).toEqual(DONE);
  });

  check('if it throws, the next caller runs it', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const failure = new Error('no paper');
    await expect(locks.once('invoice', HOUR, () => Promise.reject(failure))).rejects.toBe(failure);
    expect(await other.once('invoice', HOUR, () => 'sent')).toEqual({ ran: true, value: 'sent' });
  });

  check('if its lock is lost it rejects, and the next caller runs it', async (fixture) => {
    const [locks, other] = await Promise.all([fixture.connect(SHORT), fixture.connect()]);
    const call = locks.once('invoice', HOUR, async ({ token, signal }) => {
      await other.revoke('invoice', { token });
      await aborted(signal);
    });
    await expect(call).rejects.toThrow(LockLostError);
    await fixture.untilClaims('invoice', 0);
    expect(await other.once('invoice', HOUR, () => 'sent')).toEqual({ ran: true, value: 'sent' });
  });

  check('of clients that race for it, exactly one runs it', async (fixture) => {
    const clients = await fixture.clients(4);
    for (const name of range(8).map(String)) {
      const results = await Promise.all([...clients, clients[0]].map((locks) => locks.once(name, HOUR, () => {})));
      expect(results.filter(({ ran }) => ran)).toHaveLength(1);
    }
  });
}
