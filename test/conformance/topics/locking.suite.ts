import { writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { LockBusyError, LockLostError } from '../../../src/index.js';
import { aborted, background, deferred, now, promptly, range } from '../../support/helpers.js';
import { tempFolder } from '../../support/reaper.js';
import { spawnChild } from '../child.js';
import { expectRising, SHORT, type Suite } from '../suite.js';

export function locking({ check, withProcesses }: Suite) {
  check('a callback that runs for several leases keeps its lock', async (fixture) => {
    const [locks, rival] = await fixture.clients(2, SHORT);
    await locks.withLock('job', async (lock) => {
      await expect(rival.acquire('job', { wait: 3 * locks.lease })).rejects.toThrow(LockBusyError);
      expect(lock.held).toBe(true);
    });
  });

  check('a waiter with a short lease keeps its place, and does not judge the holder by that lease', async (fixture) => {
    const [holder, waiter] = await Promise.all([fixture.connect(), fixture.connect(SHORT)]);
    const lock = await holder.acquire('job');
    const { entered } = await fixture.enqueue('job', () => waiter.acquire('job'));
    const before = await fixture.inspect('job');
    await sleep(2 * waiter.lease);
    expect(await fixture.inspect('job')).toEqual(before);
    await lock.release();
    await promptly(entered);
  });

  check('a lock shows its fields, and release is idempotent and reports no loss', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const lock = await locks.acquire('job');
    expect([lock.name, lock.mode, lock.held]).toEqual(['job', 'exclusive', true]);
    lock.assertHeld();
    await Promise.all([lock.release(), lock.release()]);
    expect([lock.held, lock.signal.aborted]).toEqual([false, false]);
    expect(() => lock.assertHeld()).toThrow();

    const next = await promptly(locks.acquire('job'));
    await lock.release();
    expect(next.id).not.toBe(lock.id);
    expect(await other.tryAcquire('job')).toBeNull();
  });

  check('`await using` releases', async (fixture) => {
    const locks = await fixture.connect();
    {
      await using _lock = await locks.acquire('job');
      await fixture.untilClaims('job', 1);
    }
    await fixture.untilClaims('job', 0);
  });

  check("withLock gives the callback's result or error, and releases either way", async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const failure = new Error('declined');
    expect(await locks.withLock('job', () => 42)).toBe(42);
    await expect(promptly(other.withLock('job', () => Promise.reject(failure)))).rejects.toBe(failure);
    await fixture.untilClaims('job', 0);
  });

  check('tasks in one client and in several exclude each other, with rising tokens', async (fixture) => {
    const tokens: number[] = [];
    let inside = 0;
    const work = async ({ token }) => {
      expect(++inside).toBe(1);
      tokens.push(token);
      await sleep(1);
      inside--;
    };
    const task = async (locks) => {
      for (const _ of range(4)) await locks.withLock('job', work);
    };
    await Promise.all((await fixture.clients(3)).flatMap((locks) => range(3).map(() => task(locks))));
    expect(tokens).toHaveLength(36);
    expectRising(tokens);
  });

  withProcesses('processes that update one file lose no update', async (fixture) => {
    const file = join(tempFolder(), 'tokens.json');
    writeFileSync(file, '[]');
    const children = range(3).map(() => spawnChild(fixture, 'increment', { file, times: 12 }));
    await Promise.all(children.map((child) => child.event('ready')));
    for (const child of children) child.send();
    await Promise.all(children.map((child) => child.finished()));
    const tokens = JSON.parse(await readFile(file, 'utf8'));
    expect(tokens).toHaveLength(36);
    expectRising(tokens);
  });

  check('tokens keep rising after every client has closed', async (fixture) => {
    const tokens: number[] = [];
    for (const _ of range(3)) {
      const locks = await fixture.connect();
      tokens.push(await locks.withLock('job', ({ token }) => token), (await locks.acquire('job')).token);
      await locks.close();
    }
    expectRising(tokens);
  });

  check('tryAcquire gives the lock if it is free, and null if it is busy', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    expect((await locks.tryAcquire('job'))?.held).toBe(true);
    expect(await locks.tryAcquire('job')).toBeNull();
    expect(await other.tryAcquire('job')).toBeNull();
    expect(await other.tryAcquire('job', { wait: '1s' })).toBeNull();
    await fixture.untilClaims('job', 1);
  });

  check('a wait that runs out names the holder, and leaves no claim', async (fixture) => {
    const [holder, other] = await fixture.clients(2);
    await holder.acquire('job');
    await expect(other.acquire('job', { wait: 0 })).rejects.toThrow(LockBusyError);
    const start = now();
    const error = await promptly(other.withLock('job', { wait: '1.5s' }, () => 'entered').catch((error) => error));
    expect(now() - start).toBeGreaterThan(1450);
    expect(error).toBeInstanceOf(LockBusyError);
    expect(error.message).toContain('client 0');
    await fixture.untilClaims('job', 1);
  });

  check("a cancelled wait rejects with the signal's reason, and leaves no claim", async (fixture) => {
    const [holder, other] = await fixture.clients(2);
    const reason = new Error('the request went away');
    await expect(other.acquire('job', { signal: AbortSignal.abort(reason) })).rejects.toBe(reason);
    await holder.acquire('job');
    const cancel = new AbortController();
    const { entered } = await fixture.enqueue('job', () => other.acquire('job', { signal: cancel.signal }));
    cancel.abort(reason);
    await expect(promptly(entered)).rejects.toBe(reason);
    await fixture.untilClaims('job', 1);
  });

  check('a signal cancels only the wait, not the lock', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const cancel = new AbortController();
    const lock = await locks.acquire('job', { signal: cancel.signal });
    cancel.abort();
    expect(await other.tryAcquire('job')).toBeNull();
    expect(lock.held).toBe(true);
  });

  check('maxHold ends the lock, and the next one enters when the callback has ended', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const [lost, finish] = [deferred<any>(), deferred()];
    const start = now();
    const call = background(
      locks.withLock('job', { maxHold: 300 }, async (lock) => {
        await aborted(lock.signal);
        lost.resolve(lock);
        await finish;
      }),
    );
    const lock = await promptly(lost);
    expect(now() - start).toBeGreaterThan(290);
    expect(lock.held).toBe(false);
    expect(lock.signal.reason).toBeInstanceOf(LockLostError);
    const { entered } = await fixture.enqueue('job', () => other.acquire('job'));
    finish.resolve();
    await expect(call).rejects.toThrow(LockLostError);
    expect((await promptly(entered)).token).toBeGreaterThan(lock.token);
  });

  check('a callback that throws after a loss gives the caller its own error', async (fixture) => {
    const failure = new Error('rolled back');
    const call = (await fixture.connect()).withLock('job', { maxHold: 50 }, async ({ signal }) => {
      await aborted(signal);
      throw failure;
    });
    await expect(call).rejects.toBe(failure);
  });
}
