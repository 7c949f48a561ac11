import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { connect, LockLostError, LockUsageError, StoreUnavailableError } from '../../src/index.js';
import { formatTicket, parseTicket } from '../../src/lock/ticket.js';
import { memoryStore } from '../../src/stores/memory/index.js';
import { background, deferred, failureOf } from '../support/helpers.js';
import { seeded } from '../support/scale.js';
import { type Delivery, DROPPED, faultyStore, INSTANT } from './faulty-store.js';
import { advance, useVirtualTime } from './virtual-time.js';

const DETACHABLE = { detachable: true };
const HOUR = { ttl: '1h' };
const RESET: Delivery = { ...DROPPED, fails: 'at once' };

/** `dropped` has the calls that the first client's network loses, and `faults` what it does to others. */
async function setUp() {
  onTestFinished(useVirtualTime());
  const [store, dropped, calls] = [memoryStore(''), new Set<string>(), [] as string[]];
  const faults = new Map<string, Delivery>();
  const locks = await connect(
    faultyStore(store, (call) => (calls.push(call) && dropped.has(call) ? DROPPED : (faults.get(call) ?? INSTANT))),
  );
  const settled = async <T>(call: Promise<T>, ms = 100) => {
    background(call);
    await advance(ms);
    return call;
  };
  return { locks, other: await connect(store), dropped, faults, calls, settled };
}

test.each([
  [{ detachable: true, mode: 'shared' }, /detachable needs an exclusive lock/],
  [{ minHold: '1s', limit: 2 }, /minHold needs an exclusive lock/],
  [{ minHold: '1s', detachable: true }, /not both/],
  [{ detachable: 'yes' }, /detachable must be true or false/],
  [{ minHold: Infinity }, /minHold must be at most/],
  [{ weight: 2 }, /weight needs limit/],
  [{ weight: 9, limit: 8 }, /weight of 9 is above the limit of 8/],
  [{ weight: 0, limit: 8 }, /weight must be a whole number/],
  [{ weight: 1.5, limit: 8 }, /weight must be a whole number/],
])('%o is a usage error', async (options: any, message) => {
  const { locks } = await setUp();
  await expect(locks.acquire('job', options)).rejects.toThrow(LockUsageError);
  await expect(locks.acquire('job', options)).rejects.toThrow(message);
});

test('a detach that cannot work is a usage error, and keeps the lock', async () => {
  const { locks, settled } = await setUp();
  await expect(locks.acquire(['a', 'b'], DETACHABLE)).rejects.toThrow(/one name/);
  for (const [name, options, detachOptions] of [
    ['plain', {}, HOUR],
    ['minHold', { minHold: '1h' }, HOUR],
    ['no ttl', DETACHABLE, undefined],
    ['for ever', DETACHABLE, { ttl: Infinity }],
  ] as const) {
    const lock = await settled(locks.acquire(name, options));
    await expect(lock.detach(detachOptions as any)).rejects.toThrow(LockUsageError);
    await expect(locks.acquire(name, { ...DETACHABLE, within: lock })).rejects.toThrow(/outer call/);
    expect(lock.held).toBe(true);
  }
});

test('detach waits for nested calls, then tells the holder, and only then sends', async () => {
  const { locks, calls, settled } = await setUp();
  const lock = await settled(locks.acquire('job', DETACHABLE));
  const finish = deferred();
  void locks.withLock('job', { within: lock }, () => finish);
  let sentWhenTold: boolean | undefined;
  lock.signal.addEventListener('abort', () => (sentWhenTold = calls.includes('detach')));
  const ticket = background(lock.detach(HOUR));
  await advance(1000);
  expect([lock.held, ticket.settledAt, sentWhenTold]).toEqual([true, undefined, undefined]);
  finish.resolve();
  await settled(ticket);
  expect([lock.held, sentWhenTold]).toEqual([false, false]);
  expect(() => lock.assertHeld()).toThrow(/has been detached/);
  await expect(lock.detach(HOUR)).rejects.toThrow(LockLostError);
});

test('an adoption that never reached the store leaves the ticket good', async () => {
  const { locks, other, dropped, settled } = await setUp();
  const ticket = await settled(other.withLock('job', DETACHABLE, (lock) => lock.detach(HOUR)));
  dropped.add('adopt');
  expect(await settled(failureOf(locks.adopt(ticket)), 5000)).toBeInstanceOf(StoreUnavailableError);
  dropped.clear();
  expect((await settled(locks.adopt(ticket), 6000)).held).toBe(true);
});

test('minHold lasts through an outage that the lease survives', async () => {
  const { locks, other, dropped, settled } = await setUp();
  dropped.add('detach');
  await settled(
    locks.withLock('job', { minHold: '1min' }, () => {}),
    20_000,
  );
  dropped.clear();
  await advance(10_000);
  await settled(locks.close());
  const next = background(other.acquire('job'));
  await advance(29_000);
  expect(next.settledAt).toBeUndefined();
  await settled(next, 2000);
});

test('minHold lasts if the connection breaks at the release, and the client then closes', async () => {
  const { locks, other, faults, settled } = await setUp();
  const lock = await settled(locks.acquire('job', { minHold: '1min' }));
  faults.set('detach', RESET);
  await settled(lock.release(), 1);
  faults.clear();
  await settled(locks.close());
  expect(await settled(other.tryAcquire('job'))).toBeNull();
});

test('the release of a lost lock does not wait for its minHold, whose retries end', async () => {
  const { locks, dropped, calls, settled } = await setUp();
  const lock = await settled(locks.acquire('job', { minHold: '1h' }));
  for (const call of ['renew', 'detach', 'notice']) dropped.add(call);
  await advance(9000);
  expect(lock.held).toBe(false);
  const release = background(lock.release());
  await advance(1);
  expect.soft(release.settledAt).toBeDefined();
  await advance(10_000);
  calls.length = 0;
  await advance(60_000);
  expect(calls).not.toContain('detach');
});

test('a revocation that is read between two tries of a detach is not lost', async () => {
  const { locks, other, dropped, settled } = await setUp();
  const lock = await settled(locks.acquire('job', DETACHABLE));
  dropped.add('detach');
  const failure = background(failureOf(lock.detach(HOUR)));
  await advance(100);
  await other.revoke('job', { token: lock.token });
  await advance(100);
  // No retry may follow, because a store can clear a revocation that it has reported.
  expect(failure.value).toMatchObject({ code: 'LOCK_LOST', reason: 'revoked' });
  expect(await settled(other.tryAcquire('job'))).not.toBeNull();
});

test('a detach that the store refuses does not fail those sent beside it', async () => {
  const { locks, other, faults, calls, settled } = await setUp();
  const held = await settled(Promise.all(['a', 'b'].map((name) => locks.acquire(name, DETACHABLE))));
  const refusal = { ...RESET, error: new StoreUnavailableError('refused') };
  faults.get = (call) =>
    call === 'detach' && calls.filter((made) => made === call).length === 1 ? refusal : undefined;
  const [first, second] = await settled(Promise.allSettled(held.map((lock) => lock.detach(HOUR))));
  expect(first).toMatchObject({ status: 'rejected', reason: { message: 'refused' } });
  expect(await settled(other.adopt((second as PromiseFulfilledResult<string>).value))).toMatchObject({ name: 'b' });
});

test('close waits for its releases after a detach has used up its time', async () => {
  const { locks, other, dropped, faults, settled } = await setUp();
  await settled(Promise.all([locks.acquire('cron', { minHold: '1h' }), locks.acquire('plain')]));
  dropped.add('detach');
  faults.set('close', { arrivesMs: 500, replyMs: 0 });
  const state = await settled(
    locks.close().then(() => other.inspect('plain')),
    6000,
  );
  expect(state.holders).toEqual([]);
});

test('a drain lets an adoption that has been sent finish', async () => {
  const { locks, other, faults, settled } = await setUp();
  const ticket = await settled(other.withLock('job', DETACHABLE, (lock) => lock.detach(HOUR)));
  faults.set('adopt', { arrivesMs: 0, replyMs: 50 });
  const adoption = background(locks.adopt(ticket));
  await advance(10);
  const closing = locks.close({ drain: '1s' });
  const next = await settled((await settled(adoption)).detach(HOUR));
  await settled(closing);
  expect((await settled(other.adopt(next))).held).toBe(true);
});

test('a retried adoption works after a later add has been abandoned', async () => {
  const { locks, other, faults, settled } = await setUp();
  const ticket = await settled(other.withLock('job', DETACHABLE, (lock) => lock.detach(HOUR)));
  faults.set('adopt', RESET).set('add', RESET);
  const adoption = background(locks.adopt(ticket));
  await advance(10);
  background(locks.acquire('other'));
  await advance(100);
  faults.clear();
  expect((await settled(adoption, 1000)).held).toBe(true);
});

test('a ticket of another store is a usage error', async () => {
  const { locks, settled } = await setUp();
  const ticket = await settled(locks.withLock('job', DETACHABLE, (lock) => lock.detach(HOUR)));
  await expect((await connect('memory:')).adopt(ticket)).rejects.toThrow(/another store or namespace/);
});

test('nested calls share the places that the outer call took', async () => {
  const { locks, settled } = await setUp();
  const within = await settled(locks.acquire('gpu', { limit: 8, weight: 3 }));
  await expect(locks.acquire('gpu', { within, limit: 8, weight: 4 })).rejects.toThrow(/only 3/);
  await locks.acquire('gpu', { within, limit: 8, weight: 2 });
  expect(await locks.tryAcquire('gpu', { within, limit: 8, weight: 2 })).toBeNull();
  expect(await locks.tryAcquire('gpu', { within, limit: 8 })).not.toBeNull();
});

test.each([undefined, Number.NaN, 1n, { at: new Set() }, [() => {}], new Error('no')])(
  'the result %o cannot be shared',
  async (value) => {
    const { locks, settled } = await setUp();
    const error = await settled(failureOf(locks.once('job', { keep: '1h', share: true }, () => value)));
    expect(error).toMatchObject({ code: 'LOCK_USAGE', lockName: 'job' });
  },
);

test('the caller that ran the job gets the same form of its result as the others', async () => {
  const { locks, settled } = await setUp();
  const call = locks.once('job', { keep: '1h', share: true }, () => ({ at: new Date(0), none: undefined }));
  expect((await settled(call)).value).toStrictEqual({ at: '1970-01-01T00:00:00.000Z' });
});

const hex = (length: number) => fc.stringMatching(new RegExp(`^[0-9a-f]{${length}}$`));
const tickets = fc.record(
  {
    name: fc.string({ unit: 'binary', minLength: 1, maxLength: 128 }),
    token: fc.maxSafeNat(),
    leaseId: hex(24),
    scope: hex(8),
  },
  { noNullPrototype: true },
);

test('a ticket needs no quoting, and reads back as it was written', () => {
  const property = fc.property(tickets, (ticket) => {
    const text = formatTicket(ticket);
    expect(encodeURIComponent(text)).toBe(text);
    expect(parseTicket(text)).toEqual(ticket);
  });
  fc.assert(property, seeded(500));
});

test('a ticket that has been changed anywhere is a usage error', () => {
  const property = fc.property(tickets, fc.nat(), fc.nat(3), fc.string({ maxLength: 3 }), (ticket, at, cut, added) => {
    const text = formatTicket(ticket);
    const changed = text.slice(0, at % text.length) + added + text.slice((at % text.length) + cut);
    fc.pre(changed.trim() !== text);
    expect(() => parseTicket(changed)).toThrow(LockUsageError);
  });
  fc.assert(property, seeded(2000));
  for (const other of [undefined, null, 7, {}, '', 'x'.repeat(10_000_000)]) {
    expect(() => parseTicket(other)).toThrow(LockUsageError);
  }
});
