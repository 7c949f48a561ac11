import { expect, onTestFinished, test, vi } from 'vitest';
import { connect, LockError, LockUsageError } from '../../src/index.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { range } from '../support/helpers.js';
import { faultyStore, INSTANT } from './faulty-store.js';

async function expectUsageError(call: Promise<unknown>, cause: RegExp) {
  const error: any = await call.catch((error) => error);
  expect(error).toBeInstanceOf(LockUsageError);
  expect(error).toBeInstanceOf(LockError);
  expect(error).toMatchObject({ code: 'LOCK_USAGE', name: 'LockUsageError', message: expect.stringMatching(cause) });
}

async function open(url: string, options?: object) {
  const locks = await connect(url, options);
  onTestFinished(() => locks.close());
  return locks;
}

const nothing = () => {};

const BAD_CALLS: [RegExp, (locks: any) => Promise<unknown>][] = [
  [/empty/, (locks) => locks.acquire('')],
  [/string/, (locks) => locks.acquire(42)],
  [/string/, (locks) => locks.withLock(undefined, nothing)],
  [/512/, (locks) => locks.acquire('x'.repeat(513))],
  [/512/, (locks) => locks.tryAcquire('€'.repeat(171))],
  [/surrogate/, (locks) => locks.acquire('\ud83d')],
  [/array/, (locks) => locks.acquire([])],
  [/1000/, (locks) => locks.acquire(range(1001).map((n) => `${n}`))],
  [/string/, (locks) => locks.acquire(['a', null])],
  [/function/, (locks) => locks.withLock('a')],
  [/function/, (locks) => locks.withLock('a', { wait: 5 })],
  [/object/, (locks) => locks.acquire('a', 5000)],
  [/timeout/, (locks) => locks.acquire('a', { timeout: 5000 })],
  [/wait/, (locks) => locks.acquire('a', { wait: -1 })],
  [/wait/, (locks) => locks.acquire('a', { wait: Number.NaN })],
  [/wait/, (locks) => locks.acquire('a', { wait: '10' })],
  [/wait/, (locks) => locks.acquire('a', { wait: 2 ** 31 + 1 })],
  [/maxHold/, (locks) => locks.acquire('a', { maxHold: 0 })],
  [/maxHold/, (locks) => locks.acquire('a', { maxHold: 2 ** 31 + 1 })],
  [/mode/, (locks) => locks.acquire('a', { mode: 'read' })],
  [/limit/, (locks) => locks.acquire('a', { limit: 0 })],
  [/limit/, (locks) => locks.acquire('a', { limit: 1.5 })],
  [/limit/, (locks) => locks.acquire('a', { limit: 2, mode: 'shared' })],
  [/signal/, (locks) => locks.acquire('a', { signal: new AbortController() })],
  [/reentrant/, (locks) => locks.acquire('a', { reentrant: 'no' })],
  [/memo/, (locks) => locks.acquire('a', { memo: 'x'.repeat(1025) })],
  [/within/, (locks) => locks.acquire('a', { within: { name: 'a', token: 1 } })],
  [/ifRunning/, (locks) => locks.once('a', { keep: '1h', ifRunning: 'no' }, nothing)],
  [/not both/, (locks) => locks.once('a', { keep: '1h', ifRunning: 'skip', wait: '1s' }, nothing)],
  [/keep/, (locks) => locks.once('a', {}, nothing)],
  [/keep/, (locks) => locks.once('a', { keep: 0 }, nothing)],
  [/function/, (locks) => locks.once('a', { keep: '1h' })],
  [/function/, (locks) => locks.lead('a')],
  [/wait/, (locks) => locks.lead('a', nothing, { wait: 5 })],
  [/empty/, (locks) => locks.inspect('')],
  [/prefix/, (locks) => locks.list({ prefix: 5 })],
  [/token/, (locks) => locks.revoke('a', { token: '5' })],
  [/token/, (locks) => locks.revoke('a')],
  [/drain/, (locks) => locks.close({ drain: 'soon' })],
];

test.each(BAD_CALLS)('a usage error says %s, before any I/O, for %s', async (cause, call) => {
  const network = vi.fn(() => INSTANT);
  const locks = await connect(faultyStore(memoryStore(''), network), { lease: '1h' });
  onTestFinished(() => locks.close());
  network.mockClear();
  await expectUsageError(call(locks), cause);
  await new Promise(setImmediate);
  expect(network).not.toHaveBeenCalled();
  expect(await locks.withLock('a', () => 'still works')).toBe('still works');
});

test.each([
  [{ lease: 499 }, /lease/],
  [{ lease: '10' }, /lease/],
  [{ lease: Number.POSITIVE_INFINITY }, /lease/],
  [{ lease: 2 ** 31 + 1 }, /lease/],
  [{ lease: '5s', grace: '4s' }, /grace/],
  [{ namespace: '' }, /namespace/],
  [{ namespace: 'a ' }, /namespace/],
  [{ label: 7 }, /label/],
  [{ ttl: 5000 }, /ttl/],
])('connect refuses %o before it reaches the store', async (options: any, cause) => {
  const store = { kind: 'unused', connect: vi.fn() };
  await expectUsageError(connect(store, options), cause);
  expect(store.connect).not.toHaveBeenCalled();
});

test.each([undefined, null, '', '  ', {}, 'nowhere://host'])('connect has no default store for %j', (target: any) =>
  expectUsageError(connect(target), /URL/),
);

test('in a URL a bare number is milliseconds, parameters are case-insensitive, and an option overrides them', async () => {
  expect((await open('MEMORY:?Lease=1500')).lease).toBe(1500);
  expect((await open('memory:?lease=1500', { lease: '10 S' })).lease).toBe(10_000);
});

test('memory URLs with the same name share a store, and one with no name gets a new store', async () => {
  for (const url of ['memory:shared', 'memory:']) await (await open(url)).acquire('job');
  expect(await (await open('memory:shared')).tryAcquire('job')).toBeNull();
  for (const url of ['memory:other', 'memory:']) expect(await (await open(url)).tryAcquire('job')).not.toBeNull();
});

test('the longest wait and maxHold do not end at once, as an overflowing timer would', async () => {
  const locks = await open('memory:');
  const lock = await locks.acquire('job', { maxHold: '24d' });
  const waiters = ['24d', Number.POSITIVE_INFINITY].map((wait) => locks.withLock('job', { wait }, () => 'entered'));
  expect(await locks.tryAcquire('job', { wait: 300.5 })).toBeNull();
  expect(lock.held).toBe(true);
  await lock.release();
  expect(await Promise.all(waiters)).toEqual(['entered', 'entered']);
});
