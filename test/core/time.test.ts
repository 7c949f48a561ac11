import { beforeEach, expect, test, vi } from 'vitest';
import { connect, LockBusyError, LockLostError, StoreUnavailableError } from '../../src/index.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { background } from '../support/helpers.js';
import { type Fate, faultyStore, PROMPT, SILENT } from './faulty-store.js';
import { pass, useVirtualTime } from './virtual-time.js';

beforeEach(useVirtualTime);

/** A client that holds `job`. `fates` can be changed as the test goes, and `sent` has the times of each kind of call. */
async function holding(lease: number) {
  const fates: Record<string, Fate> = {};
  const sent: Record<string, number[]> = {};
  const fateOf = (call: string) => {
    sent[call] = [...(sent[call] ?? []), performance.now()];
    return fates[call] ?? PROMPT;
  };
  const locks = await connect(faultyStore(memoryStore(''), fateOf), { lease });
  const lock = locks.acquire('job');
  await pass(0);
  return { locks, lock: await lock, fates, sent };
}

test('one renewal every quarter lease serves any number of locks', async () => {
  const { locks, sent } = await holding(10_000);
  background(locks.acquire(Array.from({ length: 1000 }, (_, n) => `${n}`)));
  await pass(10_000);
  expect(sent.renew).toEqual([2500, 5000, 7500, 10_000]);
});

test.each([
  [10_000, 8900],
  [1000, 790],
])(
  'a lease of %i ms is trusted for %i ms from the sending of the last renewal that was answered',
  async (lease, ms) => {
    const { lock, fates } = await holding(lease);
    const told = vi.fn();
    lock.signal.addEventListener('abort', told);
    fates.renew = { arrivesMs: 50, replyMs: 100 };
    await pass(lease / 4);
    fates.renew = SILENT;
    await pass(ms - 1);
    expect(lock.held).toBe(true);
    await pass(1);
    expect(told).toHaveBeenCalledOnce();
    expect(lock.signal.reason).toBeInstanceOf(LockLostError);
  },
);

test('after a suspend, which only the wall clock shows, the lock is lost at the next statement', async () => {
  const { lock } = await holding(10_000);
  vi.setSystemTime(Date.now() + 10_000);
  expect(lock.held).toBe(false);
  vi.setSystemTime(Date.now() - 10_000);
  expect(lock.held).toBe(false);
});

test('a wall clock that is set back does not lengthen the lease', async () => {
  const { lock, fates } = await holding(10_000);
  fates.renew = SILENT;
  vi.setSystemTime(Date.now() - 3_600_000);
  await pass(9000);
  expect(lock.held).toBe(false);
});

test.each([
  ['has been removed', { arrivesMs: 100, replyMs: 20 }, 120],
  ['has had 250 ms to be removed', SILENT, 250],
])('a call that times out rejects when its claim %s', async (_, fate, ms) => {
  const { locks, fates } = await holding(10_000);
  fates.remove = fate;
  const call = background(locks.acquire('job', { wait: 1000 }));
  await pass(1000 + ms - 2);
  expect(call.settledAt).toBeUndefined();
  await pass(4);
  expect(call.settledAt).toBeDefined();
  await expect(call).rejects.toThrow(LockBusyError);
});

test('a wait that ends during an outage says so, even if the lock was busy before', async () => {
  const { locks, fates } = await holding(2000);
  const call = background(locks.acquire('job', { wait: 5000 }));
  await pass(100);
  for (const kind of ['renew', 'check', 'open', 'close', 'notice']) fates[kind] = SILENT;
  await pass(6000);
  await expect(call).rejects.toThrow(StoreUnavailableError);
});

test.each(['abandon', 'check'])('credentials refused at %s end a wait at once, but not a hold', async (kind) => {
  const { locks, lock, fates } = await holding(60_000);
  const error = new StoreUnavailableError('wrong password');
  if (kind === 'abandon') fates.add = { ...SILENT, fails: 'at once' };
  fates[kind] = { ...SILENT, fails: 'at once', error };
  const call = background(locks.acquire('job'));
  await pass(2000);
  expect(call.settledAt).toBeDefined();
  await expect(call).rejects.toBe(error);
  expect(lock.held).toBe(true);
});
