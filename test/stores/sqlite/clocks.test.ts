import { join } from 'node:path';
import { expect } from 'vitest';
import { describeNeeding } from '../../needs.js';
import { offsetClock } from '../../support/clock.js';
import { tempFolder } from '../../support/reaper.js';
import { until } from '../../support/until.js';
import { ask, type Stage, staged } from '../sql/stage.js';

const check = staged(() => `sqlite:${join(tempFolder('sqlite'), 'locks.db')}`);
const HOUR = 3_600_000;

/** `hrtime` is the client's reading of that clock as it starts, in seconds. */
function client(stage: Stage, settings: object, env = {}) {
  const { url, namespace } = stage;
  return stage.node('test/stores/sqlite/client.mjs', [JSON.stringify({ url, namespace, ...settings })], env);
}

async function attempt(...args: Parameters<typeof client>) {
  const { stdout, stderr } = await client(...args).result;
  return (stdout + stderr).trim();
}

for (const [where, hrtime] of [
  ['starts with the process', 0],
  ['is offset', 1e7],
] as const) {
  check(`a process whose monotonic clock ${where} neither evicts a live holder nor is evicted`, async (stage) => {
    const locks = await stage.connect();
    await locks.acquire('ours');
    expect(await attempt(stage, { hrtime, name: 'ours' })).toBe('busy');
    await client(stage, { hrtime, lease: '40s', ending: 'stay' }).prints(/held/);
    expect(await locks.tryAcquire('job')).toBeNull();
  });

  check(`short-lived processes whose monotonic clock ${where} evict a dead one like them`, async (stage) => {
    expect(await attempt(stage, { hrtime, lease: '2s', ending: 'die' })).toBe('held');
    await until(async () => (await attempt(stage, { hrtime })) === 'held', { everyMs: 500 });
  });
}

check('a holder from before a reboot is evicted at once', async (stage) => {
  const locks = await stage.connect();
  const { id, lease } = await stage.bareLease();
  await lease.add([ask(1, 'job')]);
  // The machine had been up for an hour longer than it has now, and took a minute to start.
  await stage.edit(
    `UPDATE ${stage.tables.leases} SET beat = beat + 3.6e9, renewed_at = renewed_at - 60000 WHERE id = '${id}'`,
  );
  expect(await locks.tryAcquire('job')).not.toBeNull();
});

check('an earlier version, which goes by the beat alone, can end only a lease that is overdue', async (stage) => {
  const { lease } = await stage.bareLease();
  const { leases } = stage.tables;
  await stage.edit(`UPDATE ${leases} SET ended = 1`);
  expect(await lease.renew([])).toBe(true);
  await stage.edit(`UPDATE ${leases} SET renewed_at = renewed_at - 41000; UPDATE ${leases} SET ended = 1`);
  expect(await lease.renew([])).toBe(false);
});

describeNeeding('the wall clock', ['gcc'], () => {
  for (const hrtime of [undefined, 0]) {
    check(`set ahead or back, it evicts no live holder (hrtime from ${hrtime ?? 'boot'})`, async (stage) => {
      const lock = await (await stage.connect()).acquire('job');
      for (const ms of [HOUR, HOUR, -HOUR, 0]) {
        expect(await attempt(stage, { hrtime }, offsetClock(ms).env)).toBe('busy');
      }
      expect(lock.held).toBe(true);
    });
  }

  check('a waiter evicts a dead holder although the clock was set back', async (stage) => {
    const locks = await stage.connect();
    expect(await attempt(stage, { lease: '2s', ending: 'die' }, offsetClock(HOUR).env)).toBe('held');
    await locks.acquire('job', { wait: '10s' });
  });

  check('so do short-lived processes, after a reboot', async (stage) => {
    expect(await attempt(stage, { hrtime: 1e7, lease: '2s', ending: 'die' }, offsetClock(HOUR).env)).toBe('held');
    await until(async () => (await attempt(stage, {})) === 'held', { everyMs: 500 });
  });
});
