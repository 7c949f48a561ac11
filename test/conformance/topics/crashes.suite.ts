import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { until } from '../../support/until.js';
import { NOISE_MS, promptly, RECOVERY_MS, SHORT, type Suite, within } from '../suite.js';

export function crashes({ check, withProcesses }: Suite) {
  withProcesses("a killed holder costs its own lease, not the waiter's longer one", async (scene) => {
    const locks = await scene.connect();
    const child = scene.spawn('hold', { name: 'job' }, { options: SHORT });
    const { token, lease } = await child.event('held');
    const { entered } = await scene.enqueue('job', () => locks.acquire('job'));
    await child.kill();
    expect((await within(lease + RECOVERY_MS, entered)).token).toBeGreaterThan(token);
  });

  withProcesses('a killed holder and 139 killed waiters, of seven clients, cost one lease', async (scene) => {
    const locks = await scene.connect();
    const child = scene.spawn('crowd', { name: 'job', count: 7, callsEach: 20 }, { options: SHORT });
    const { lease } = await child.event('ready');
    await scene.untilClaims('job', 1, 139);
    await child.kill();
    await within(lease + RECOVERY_MS, locks.acquire('job'));
    await scene.untilClaims('job', 1);
  });

  withProcesses('a killed waiter lets nobody past a live holder', async (scene) => {
    const [holder, last] = await scene.clients(2);
    const lock = await holder.acquire('job');
    const child = scene.spawn('crowd', { name: 'job', count: 1 }, { options: SHORT });
    const { lease } = await child.event('ready');
    await scene.untilClaims('job', 1, 1);
    const { entered } = await scene.enqueue('job', () => last.acquire('job'));
    await child.kill();
    await sleep(lease + 1000);
    expect(entered.settledAt).toBeUndefined();
    await lock.release();
    await within(RECOVERY_MS, entered);
  });

  withProcesses('a holder that overruns its lease knows it, and its late release frees nothing', async (scene) => {
    const [locks, other] = await scene.clients(2);
    const child = scene.spawn('hold', { name: 'job' }, { options: SHORT });
    const { token, lease } = await child.event('held');
    await child.freeze();
    const lock = await within(lease + RECOVERY_MS, locks.acquire('job'));
    expect(lock.token).toBeGreaterThan(token);
    child.cue();
    child.signal('SIGCONT');
    expect((await child.event('cued')).held).toBe(false);
    await child.finished();
    expect(await other.tryAcquire('job')).toBeNull();
    expect((await scene.inspect('job')).holders).toMatchObject([{ id: lock.id }]);
    expect(lock.held).toBe(true);
  });

  withProcesses('a waiter whose lease lapses rejoins at the back', async (scene) => {
    const [holder, patient] = await scene.clients(2);
    const lock = await holder.acquire('job');
    const child = scene.spawn('hold', { name: 'job' }, { options: { ...SHORT, label: 'sleeper' } });
    await scene.untilClaims('job', 1, 1);
    const { entered } = await scene.enqueue('job', () => patient.acquire('job'));
    await child.freeze();
    await sleep(SHORT.lease + 500);
    child.signal('SIGCONT');
    const labels = async () => (await scene.inspect('job')).waiters.map(({ label }) => label).join();
    await until(async () => (await labels()) === 'client 1,sleeper', { everyMs: 50 });
    await lock.release();
    const second = await promptly(entered);
    await second.release();
    expect((await child.event('held')).token).toBeGreaterThan(second.token);
  });

  withProcesses('when the reader with the shorter lease dies, the other keeps its lock', async (scene) => {
    const [reader, writer] = await scene.clients(2);
    const lock = await reader.acquire('doc', { mode: 'shared' });
    const child = scene.spawn('hold', { name: 'doc', mode: 'shared' }, { options: SHORT });
    const { lease } = await child.event('held');
    const { entered } = await scene.enqueue('doc', () => writer.acquire('doc'));
    await child.kill();
    await sleep(lease + 1500);
    expect([lock.held, entered.settledAt]).toEqual([true, undefined]);
    await lock.release();
    await within(RECOVERY_MS, entered);
  });

  withProcesses("a killed holder's place in a semaphore is given to the next", async (scene) => {
    const locks = await scene.connect();
    const live = await locks.acquire('pool', { limit: 2 });
    const child = scene.spawn('hold', { name: 'pool', limit: 2 }, { options: SHORT });
    const { lease } = await child.event('held');
    await child.kill();
    await within(lease + RECOVERY_MS, locks.acquire('pool', { limit: 2 }));
    expect(await locks.tryAcquire('pool', { limit: 2 })).toBeNull();
    expect(live.held).toBe(true);
  });

  withProcesses("a killed holder's limit binds nobody after its lease", async (scene) => {
    const child = scene.spawn('hold', { name: 'pool', limit: 2 }, { options: SHORT });
    const { lease } = await child.event('held');
    await child.kill();
    await sleep(lease + RECOVERY_MS);
    expect(await (await scene.connect()).tryAcquire('pool', { limit: 3 })).not.toBeNull();
  });

  check('after the event loop was blocked past the lease, held is false and release returns at once', async (scene) => {
    const child = scene.spawn('stall', {}, { options: SHORT });
    const [woke, released] = [await child.event('woke'), await child.event('released')];
    expect(woke).toMatchObject({ before: true, after: false, error: 'LOCK_LOST' });
    expect(released.reason).toBe('LOCK_LOST');
    expect(released.at - woke.at).toBeLessThan(NOISE_MS);
    await child.finished();
  });

  withProcesses('SIGTERM during a wait: the callback never runs, and no claim stays', async (scene) => {
    const lock = await (await scene.connect()).acquire('job');
    const child = scene.spawn('waitUntilSigterm', { name: 'job' });
    await scene.untilClaims('job', 1, 1);
    child.signal('SIGTERM');
    await child.event('ended');
    await lock.release();
    await child.finished();
    expect(child.events.map(({ type }) => type)).toEqual(['ended']);
    await scene.untilClaims('job', 0);
  });
}
