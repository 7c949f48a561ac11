import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { type CasRecords, casStore, ThrottledError } from '../../../src/entries/store.js';
import { connect, type Locks, LockUsageError, StoreUnavailableError } from '../../../src/index.js';
import { advance, sleep, useVirtualTime } from '../../core/virtual-time.js';
import { claimRequest, randomLeaseId } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { type Call, Database, type Features, type Network } from './database.js';

const NEVER = new Promise<never>(() => {});
const FILTERING: Features = { shortcuts: true, filters: true };

let database: Database;
let calls: Call[];
let tick: Promise<unknown> | undefined;
let restoreTime: () => void;

beforeEach(() => {
  restoreTime = useVirtualTime();
  database = new Database();
  calls = [];
  tick = undefined;
});
afterEach(() => restoreTime());

/** Advances time until the call has settled. */
async function run<T>(call: Promise<T>, stepMs = 5): Promise<T> {
  let isSettled = false;
  call.catch(() => {}).finally(() => (isSettled = true));
  for (const start = performance.now(); !isSettled; await advance(stepMs)) {
    if (performance.now() - start > 120_000) throw new Error('The call did not settle.');
  }
  return call;
}

/** All calls share one timer, because fake ones are slow. */
function nextMs() {
  tick ??= sleep(1).then(() => (tick = undefined));
  return tick;
}

/** A round trip takes 2 ms. A call that `isLost` never arrives. */
function network(isLost = (_call: Call) => false): Network {
  return async (call, execute) => {
    if (isLost(call)) return NEVER;
    if (call.method !== 'hint') calls.push(call);
    await nextMs();
    const reply = execute();
    await nextMs();
    return reply;
  };
}

/** The database times reads by a clock that is ahead of the one that stamps writes. */
function readingAhead(ms: number): Network {
  return (call, execute) =>
    network()(call, () => {
      database.clockOffsetMs = call.method === 'put' ? 0 : ms;
      const reply = execute();
      database.clockOffsetMs = 0;
      return reply;
    });
}

function client(features?: Features, isLost?: (call: Call) => boolean) {
  return connect(casStore(database.adapter(features, network(isLost))), { label: 'client' });
}

const clients = (count: number, features?: Features) => run(Promise.all(range(count).map(() => client(features))));

const create = (key: string, value: string) =>
  database.connect().put(key, value, undefined, new AbortController().signal);

async function callsOf(work: () => Promise<unknown>) {
  calls = [];
  await run(work());
  return calls.map(({ method, key }) => `${method} ${key.split('/')[0]}`);
}

async function bareLease(via = network()) {
  const settings = { namespace: 'n', label: 'bare', leaseMs: 10_000, graceMs: undefined };
  const connection = await casStore(database.adapter({}, via)).connect(settings, new AbortController().signal);
  const id = randomLeaseId();
  return { id, connection, lease: await connection.open(id, { granted() {}, lost() {}, found() {}, ended() {} }) };
}

describe('cost', () => {
  test('a name in use costs one write to take and one to release, and new names share a read', async () => {
    const [locks] = await clients(1);
    await advance(100);
    const cycle = () => Promise.all(range(50).map((n) => locks.withLock(`name ${n}`, () => {})));
    const puts = (count: number) => Array(count).fill('put lock');
    expect(await callsOf(cycle)).toEqual([...puts(50), 'get namespace', ...puts(100)]);
    expect(await callsOf(cycle)).toEqual(puts(100));
    const cleanUp = await callsOf(() => sleep(2200));
    expect(cleanUp).toEqual(['get namespace', 'put namespace', ...Array(50).fill('delete lock')]);
  });

  test("a client's calls on one name share their writes", async () => {
    const [locks] = await clients(1);
    await run(locks.withLock('job', () => {}));
    const burst = await callsOf(() => Promise.all(range(100).map(() => locks.withLock('job', () => {}))));
    expect(burst.filter((call) => call.endsWith('lock')).length).toBeLessThan(5);
  });

  test('an idle client only renews and checks on the sweeper, and only one of many lists', async () => {
    await clients(20);
    const minute = await callsOf(() => sleep(60_000));
    expect(minute.length / 20).toBeLessThan(24 + 3 + 2);
    expect(minute.filter((call) => call === 'list lock').length).toBeLessThanOrEqual(4);
  });

  test('a waiter behind a lasting holder makes about two calls a second', async () => {
    const [holder, waiter] = await clients(2);
    await run(holder.acquire('leader'));
    void waiter.acquire('leader');
    await advance(5000);
    const reads = (await callsOf(() => sleep(60_000))).filter((call) => call.startsWith('get'));
    expect(reads.length).toBeLessThan(150);
  });

  test('late renewals do not make each waiter read the lease of every other', async () => {
    let isSlow = false;
    for (const n of range(40)) {
      const slowed: Network = async (call, execute) => {
        if (isSlow && n % 4 === 0 && call.method === 'put') await sleep(3000);
        return network()(call, execute);
      };
      const locks = await run(connect(casStore(database.adapter({}, slowed))));
      void locks.acquire('job').catch(() => {});
      await advance(30);
    }
    await advance(1000);
    isSlow = true;
    const reads = (await callsOf(() => sleep(5000))).filter((call) => call === 'get lease');
    expect(reads.length / 40).toBeLessThan(30);
  });

  test('when every renewal is late at once, what a waiter reads does not follow the length of the queue', async () => {
    let slowUntil = 0;
    for (const n of range(60)) {
      const slowed: Network = async (call, execute) => {
        const leftMs = slowUntil - performance.now();
        if (call.method === 'put' && leftMs > 0) await sleep(leftMs + ((n * 137) % 500));
        return network()(call, execute);
      };
      void (await run(connect(casStore(database.adapter({}, slowed))))).acquire('job').catch(() => {});
      await advance(30);
    }
    slowUntil = performance.now() + 4000;
    const reads = (await callsOf(() => sleep(6000))).filter((call) => call === 'get lease');
    // Five leases at each tick, for as long as they are late.
    expect(reads.length / 60).toBeLessThan(80);
  });

  test.each([
    [true, 8],
    [false, 13],
  ])('with values in hints %s, slow turns do not make every waiter read at each hand-off', async (shortcuts, most) => {
    const all = await clients(30, { shortcuts });
    for (const locks of all) {
      void locks.withLock('hot', () => sleep(200)).then(() => locks.withLock('hot', () => sleep(200)));
      await advance(5);
    }
    await advance(3000);
    const made = await callsOf(() => sleep(20 * 200));
    expect(made.filter((call) => call.endsWith('lock')).length / 20).toBeLessThan(most);
  });

  test('a waiter that is given the record with its hint enters and releases with one call', async () => {
    const [holder, first, second] = await clients(3, { shortcuts: true });
    const lock = await run(holder.acquire('job'));
    const entered = first.acquire('job');
    await advance(100);
    const done = second.withLock('job', () => {});
    await advance(1900);
    await run(lock.release());
    expect(await callsOf(async () => Promise.all([(await entered).release(), done]))).toEqual(['put lock', 'put lock']);
  });

  test('waiters that go from polling to watching at each turn do not slow the queue down', async () => {
    const all = await clients(60, { shortcuts: true });
    const start = performance.now();
    const contend = async (locks: Locks) => {
      for (const _ of range(4)) await locks.withLock('hot', () => sleep(1));
    };
    await run(Promise.all(all.map(contend)));
    expect((performance.now() - start) / (4 * 60)).toBeLessThan(8);
  });

  test.each([
    [true, 100, 1],
    [false, 30, 1],
    [false, 30, 50],
  ])('with watch %s, %i clients take fair turns of %i ms', async (watch, count, holdMs) => {
    const turns: number[] = [];
    const contend = async (locks: Locks, index: number) => {
      for (const _ of range(3)) await locks.withLock('hot', () => turns.push(index) && sleep(holdMs));
    };
    const all = await clients(count, { watch });
    const start = performance.now();
    const made = await callsOf(() => Promise.all(all.map(contend)));
    const handOffMs = (performance.now() - start) / turns.length - holdMs;
    expect(made.length / turns.length).toBeLessThan(30);
    expect(handOffMs).toBeLessThan(20);
    // Nobody is still trying to join when the others have had two turns each.
    expect(new Set(turns.slice(0, 2 * count)).size).toBe(count);
  });

  test("a waiter behind its own client's permit gets another client's at once", async () => {
    const [locks, other] = await clients(2);
    await run(locks.acquire('pool', { limit: 2 }));
    const permit = await run(other.acquire('pool', { limit: 2 }));
    const entered = locks.acquire('pool', { limit: 2 });
    await advance(1000);
    const start = performance.now();
    await run(Promise.all([permit.release(), entered]));
    expect(performance.now() - start).toBeLessThan(20);
  });

  test('renewals go on while every other call hangs', async () => {
    let hangs = false;
    const locks = await run(client({ maxInFlight: 2 }, ({ key }) => hangs && !key.startsWith('lease/')));
    const lock = await run(locks.acquire('kept'));
    hangs = true;
    for (const n of range(100)) void locks.acquire(`name ${n}`);
    await advance(30_000);
    expect(lock.held).toBe(true);
  });
});

describe('recovery', () => {
  test.each([
    [true, 4, 11_000],
    [true, 12, 11_000],
    [false, 4, 11_000],
    [false, 12, 14_000],
  ])('with ageMs %s, %i dead clients delay the next by under %i ms', async (ageMs, count, withinMs) => {
    let isDead = false;
    for (const _ of range(count)) {
      void (await run(client({ ageMs }, () => isDead))).acquire('job').catch(() => {});
      await advance(30);
    }
    const entered = (await run(client({ ageMs }))).acquire('job');
    await advance(5000);
    isDead = true;
    const diedAt = performance.now();
    await run(entered, 50);
    expect(performance.now() - diedAt).toBeGreaterThan(7500);
    expect(performance.now() - diedAt).toBeLessThan(withinMs);
  });

  test('a row of dead waiters is evicted at once when reads go by a clock that is ahead', async () => {
    let isDead = false;
    for (const _ of range(24)) {
      void (await run(client({}, () => isDead))).acquire('job').catch(() => {});
      await advance(30);
    }
    const entered = (await run(connect(casStore(database.adapter({}, readingAhead(5000)))))).acquire('job');
    await advance(1000);
    // While they live, it follows only the nearest four.
    calls = [];
    await advance(3000);
    const looks = calls.filter(({ method, key }) => method === 'get' && key.startsWith('lease/'));
    expect(looks.length).toBeLessThan(200);
    isDead = true;
    const diedAt = performance.now();
    await run(entered, 50);
    expect(performance.now() - diedAt).toBeLessThan(14_000);
  });

  test.each([
    [true, 3000],
    [false, 10_000],
  ])('with ageMs %s, a newcomer watches a long-dead holder for %i ms', async (ageMs, watchMs) => {
    let isDead = false;
    await run((await run(client({ ageMs }, () => isDead))).acquire('job'));
    isDead = true;
    await advance(60_000);
    const start = performance.now();
    await run((await run(client({ ageMs }))).acquire('job'));
    expect(performance.now() - start - watchMs).toSatisfy((lateMs: number) => lateMs > 0 && lateMs < 1000);
  });

  test('a holder that renews keeps its lock when reads and a contender go by a clock that is ahead', async () => {
    const lock = await run((await run(client())).acquire('job'));
    const contend = async () => (await connect(casStore(database.adapter({}, readingAhead(60_000))))).tryAcquire('job');
    expect(await run(contend())).toBeFalsy();
    // What it stored now looks a minute old, as it would to a client whose clock is that far ahead.
    for (const [key, record] of database.records) {
      if (key !== 'sweep') record.value = record.value.replace(/(?<="stamp":)\d+/g, (at) => `${Number(at) - 60_000}`);
    }
    expect(await run(contend())).toBeFalsy();
    expect(lock.held).toBe(true);
  });

  test('contenders that each leave at once evict a dead holder together, and leave nothing of it', async () => {
    let isDead = false;
    await run((await run(client({}, () => isDead))).acquire('job'));
    isDead = true;
    await advance(60_000);
    const [first] = await clients(1);
    await run(first.acquire('job', { wait: 100 }).catch(() => first.close()));
    await advance(3100);
    const [second] = await clients(1);
    await run(second.acquire('job', { wait: 1000 }));
    await advance(65_000);
    expect([database.keys('lease/').length, database.keys('seen/')]).toEqual([1, []]);
  });

  test('a holder of many locks hears of a revocation at its next renewal, and of a deletion in its turn', async () => {
    const [locks, operator] = await clients(2);
    const held = await run(Promise.all(range(160).map((n) => locks.acquire(`name ${n}`))));
    await run(operator.revoke('name 150', { token: held[150].token }));
    database.records.delete('lock/name 140');
    await advance(2600);
    expect(held[150].signal.reason).toMatchObject({ reason: 'revoked' });
    await advance(25_000);
    expect(held.filter((lock) => !lock.held)).toEqual([held[140], held[150]]);
  });

  test('after the database is emptied, holders are told and tokens still rise', async () => {
    const [locks] = await clients(1);
    const first = await run(locks.acquire('job'));
    await advance(100);
    database.records.clear();
    const other = await run(locks.acquire('other'));
    expect([first.held, other.held]).toEqual([false, true]);
    expect((await run(locks.acquire('job'))).token).toBeGreaterThan(first.token);
  });
});

describe('calls', () => {
  /** A client whose calls are all refused while `retryAfterMs` gives a time. */
  const throttled = (retryAfterMs: (call: Call) => number | undefined, sent = network()) => {
    const via: Network = (call, execute) =>
      sent(call, () => {
        const ms = retryAfterMs(call);
        if (ms !== undefined) throw new ThrottledError(ms);
        return execute();
      });
    return run(connect(casStore(database.adapter({}, via))));
  };

  test('a throttled client sends only renewals until the pause is over, and then one call at a time', async () => {
    let [refusals, inFlight, most] = [0, 0, 0];
    const counted: Network = (call, execute) => {
      if (call.key.startsWith('lease/')) return network()(call, execute);
      most = Math.max(most, ++inFlight);
      return network()(call, execute).finally(() => inFlight--);
    };
    const locks = await throttled(() => (refusals-- > 0 ? 3000 : undefined), counted);
    await advance(100);
    const burst = () => Promise.all(range(10).map((n) => locks.withLock(`name ${n}`, () => {})));
    refusals = 10;
    const done = burst();
    await advance(10);
    expect(await callsOf(() => sleep(2900))).toEqual(['put lease']);
    most = 0;
    await run(done);
    expect(most).toBe(1);
    await advance(12_000);
    await run(burst());
    expect(most).toBeGreaterThanOrEqual(10);
  });

  test('a call that is throttled in its turn pauses those behind it', async () => {
    let isThrottled = false;
    const locks = await throttled(({ key }) => (isThrottled && key.startsWith('lock/') ? 1000 : undefined));
    isThrottled = true;
    for (const n of range(10)) void locks.acquire(`name ${n}`);
    await advance(500);
    expect((await callsOf(() => sleep(3000))).filter((call) => call === 'put lock').length).toBeLessThanOrEqual(3);
  });

  test('a renewal is sent again within its lease, however long a pause is asked for', async () => {
    let refusals = 0;
    const locks = await throttled(({ key }) => (key.startsWith('lease/') && refusals-- > 0 ? 60_000 : undefined));
    const lock = await run(locks.acquire('job'));
    refusals = 4;
    await advance(20_000);
    expect([refusals < 0, lock.held]).toEqual([true, true]);
  });

  test('a renewal that hangs after it was throttled does not hold up the next', async () => {
    let faults: string[] = [];
    const via: Network = (call, execute) => {
      const fault = call.method === 'put' && call.key.startsWith('lease/') && faults.shift();
      if (fault === 'throttled') return Promise.reject(new ThrottledError(100));
      return fault === 'lost' ? NEVER : network()(call, execute);
    };
    const locks = await run(connect(casStore(database.adapter({}, via)), { lease: 5000 }));
    const lock = await run(locks.acquire('job'));
    faults = ['throttled', 'lost', 'throttled'];
    await advance(10_000);
    expect([faults, lock.held]).toEqual([[], true]);
  });

  test('a caller is told of throttling, and a pause of no time is not a tight loop', async () => {
    let isThrottled = false;
    const locks = await throttled(() => (isThrottled ? 0 : undefined));
    isThrottled = true;
    const failure = locks.inspect('job').catch((error) => error.message);
    expect((await callsOf(() => failure)).length).toBeLessThan(200);
    expect(await failure).toMatch(/throttling/);
  });

  test("a call's signal aborts at its timeout or at the close, and not once it is answered", async () => {
    const signals = new Map<string, AbortSignal>();
    const records = database.connect({}, network());
    const get: CasRecords['get'] = (key, signal) => {
      if (!signals.has(key)) signals.set(key, signal);
      return key.startsWith('lock/') ? NEVER : records.get(key, signal);
    };
    const locks = await run(connect(casStore({ kind: 'cas', connect: async () => ({ ...records, get }) })));
    const aborted = () => ['namespace', 'lock/first', 'lock/second'].map((key) => signals.get(key)?.aborted);
    await expect(run(locks.inspect('first'), 100)).rejects.toThrow('in time');
    void locks.inspect('second').catch(() => {});
    await advance(100);
    expect(aborted()).toEqual([false, true, false]);
    await run(locks.close());
    expect(aborted()).toEqual([false, true, true]);
  });

  test('a list may come in pages that overlap, and have other keys', async () => {
    const records = database.connect({ pageSize: 2 }, network());
    const list: CasRecords['list'] = async (_prefix, cursor, signal) => {
      const page = await records.list('', cursor, signal);
      return { ...page, records: [...page.records, ...(await records.list('lock/', undefined, signal)).records] };
    };
    const locks = await run(connect(casStore({ kind: 'cas', connect: async () => ({ ...records, list }) })));
    await run(locks.acquire(['a', 'b', 'c', 'd', 'e']));
    expect((await run(locks.list())).map(({ name }) => name)).toEqual(['a', 'b', 'c', 'd', 'e']);
  });
});

describe('streams', () => {
  test.each([4, 30])('that filter tell only the next of %i clients, which enters at once', async (count) => {
    let hints = 0;
    const via: Network = (call, execute) => {
      if (call.method === 'hint') hints++;
      return network()(call, execute);
    };
    const adapter = database.adapter(FILTERING, via);
    const [holder, ...waiters] = await run(Promise.all(range(count).map(() => connect(casStore(adapter)))));
    const lock = await run(holder.acquire('job'));
    const entries = waiters.map((locks) => locks.withLock('job', () => sleep(10)));
    await advance(5000);
    hints = 0;
    const start = performance.now();
    await run(Promise.all([lock.release(), ...entries]), 1);
    expect(hints).toBe(waiters.length);
    expect((performance.now() - start) / waiters.length).toBeLessThan(20);
  });

  test.each([3, 100])('that filter tell all %i readers that one write lets in, in a full record', async (count) => {
    const [writer, ...readers] = await clients(1 + count, { filters: true, maxValueBytes: 2500 + 200 * count });
    const lock = await run(writer.acquire('doc'));
    const entries = readers.map((locks) => locks.acquire('doc', { mode: 'shared' }));
    await advance(10_000);
    const fillers = Promise.allSettled(range(100).map(() => writer.withLock('doc', () => {})));
    await advance(100);
    const start = performance.now();
    await run(lock.release(), 1);
    const locks = await run(Promise.all(entries), 1);
    expect(performance.now() - start).toBeLessThan(20);
    await run(Promise.all(locks.map((each) => each.release())));
    expect((await run(fillers)).at(-1)).toMatchObject({ reason: { message: expect.stringMatching(/is full/) } });
  });

  test('that filter let a waiter in as soon as they reopen, however far back it last saw itself', async () => {
    const slowToOpen: Network = async (call, execute) => {
      if (call.method === 'watch') await sleep(20);
      return network()(call, execute);
    };
    const [holder, ...others] = await clients(8, FILTERING);
    const waiter = await run(connect(casStore(database.adapter(FILTERING, slowToOpen))));
    let [lock] = await run(Promise.all([holder.acquire('job'), holder.acquire('other')]));
    const ahead = [];
    for (const locks of others) {
      ahead.push(locks.acquire('job'));
      await advance(20);
    }
    const entered = waiter.acquire('job');
    await advance(5000);
    for (const next of ahead) [lock] = await run(Promise.all([next, lock.release()]), 1);
    void waiter.acquire('other');
    await advance(15);
    const start = performance.now();
    await run(Promise.all([lock.release(), entered]), 1);
    expect(performance.now() - start).toBeLessThan(40);
  });

  test("that filter tell a writer that it let its own waiter in, when the write's reply is lost", async () => {
    let losesReply = false;
    const via: Network = async (call, execute) => {
      const reply = await network()(call, execute);
      return losesReply && call.method === 'put' && call.key === 'lock/pool' ? NEVER : reply;
    };
    const locks = await run(connect(casStore(database.adapter(FILTERING, via))));
    await run((await run(client())).acquire('pool', { limit: 2 }));
    const permit = await run(locks.acquire('pool', { limit: 2 }));
    const entered = locks.acquire('pool', { limit: 2 });
    await advance(3000);
    losesReply = true;
    const start = performance.now();
    void permit.release();
    await run(entered, 1);
    expect(performance.now() - start).toBeLessThan(20);
  });

  test('that filter keep a second holder up to date, so that its release is one write', async () => {
    const all = await clients(4, FILTERING);
    const permits = [];
    for (const locks of all.slice(0, 3)) {
      permits.push(locks.acquire('pool', { limit: 2 }));
      await advance(100);
    }
    await run((await permits[1]).release());
    const permit = await run(permits[2]);
    void all[3].acquire('pool', { limit: 2 });
    await advance(15);
    expect((await callsOf(() => permit.release())).filter((call) => call === 'put lock')).toHaveLength(1);
  });

  test('are kept only by the front of a long queue, and the rest enter in time when it suddenly moves', async () => {
    const [holder, ...waiters] = await clients(81, { shortcuts: true });
    const lock = await run(holder.acquire('job'));
    const entries = waiters.map((locks) => locks.withLock('job', () => performance.now()));
    await advance(5000);
    expect(database.streams).toHaveLength(32);
    const releasedAt = performance.now();
    await run(lock.release());
    const times = [releasedAt, ...(await run(Promise.all(entries))).sort((a, b) => a - b)];
    const pauses = times.slice(1).map((at, index) => at - times[index]);
    expect(Math.max(...pauses)).toBeLessThan(1050);
  });

  test('follow the names that are waited for, take all when those are many, and end with the last', async () => {
    const [holder, waiter] = await clients(2, { watchLimits: { streams: 2, keys: 2 } });
    const held = await run(Promise.all(range(5).map((n) => holder.acquire(`${n}`))));
    const streamsAfter = async (ms: number) => (await advance(ms)) && database.streams;
    for (const n of range(3)) void waiter.withLock(`${n}`, () => {});
    expect(await streamsAfter(100)).toEqual([['lock/0', 'lock/1'], ['lock/2']]);
    void waiter.withLock('3', () => {});
    expect((await callsOf(() => sleep(100))).filter((call) => call === 'watch ')).toHaveLength(1);
    void waiter.withLock('4', () => {});
    expect(await streamsAfter(100)).toEqual([undefined]);
    await run(Promise.all(held.slice(1).map((lock) => lock.release())));
    expect(await streamsAfter(5000)).toEqual([['lock/0']]);
    await run(held[0].release());
    expect(await streamsAfter(5000)).toEqual([]);
  });

  test.each([
    [new Error('reset'), 30, 60],
    [new StoreUnavailableError('not allowed'), 3, 6],
    [new ThrottledError(30_000), 1, 2],
    [new ThrottledError(2 ** 31), 1, 1],
  ])('are opened again after a pause that suits %s', async (error, least, most) => {
    await run((await run(client())).acquire('job'));
    const refusing: Network = (call, execute) =>
      network()(call, () => {
        if (call.method === 'watch') throw error;
        return execute();
      });
    void (await run(connect(casStore(database.adapter({}, refusing))))).acquire('job');
    const opens = (await callsOf(() => sleep(60_000))).filter((call) => call === 'watch ').length;
    expect(opens).toBeGreaterThanOrEqual(least);
    expect(opens).toBeLessThanOrEqual(most);
  });
});

describe('a lease', () => {
  test('is not revived by a renewal after its eviction', async () => {
    const { id, lease } = await run(bareLease());
    database.records.delete(`lease/${id}`);
    expect(await run(lease.renew([]))).toBe(false);
    expect(await run(lease.add([claimRequest(1, 'job')]))).toEqual([{ state: 'retry' }]);
    expect(database.keys('l')).toEqual([]);
  });

  test('adopts nothing if an abandon overtakes the adoption, and does not detach a revoked claim', async () => {
    const { id, lease, connection } = await run(bareLease());
    const [{ token }] = (await run(lease.add([claimRequest(1, 'job')]))) as any;
    const held = (seq: number) => ({ ...claimRequest(seq, 'job'), token });
    const to = { id: randomLeaseId(), ttlMs: 60_000 };
    expect(await run(lease.detach(held(1), to))).toBe('detached');
    expect(await run(Promise.all([lease.adopt(held(2), to.id), lease.abandon([held(2)])]))).toEqual([
      undefined,
      undefined,
    ]);
    expect(await run(lease.adopt(held(3), to.id))).toBe('');
    await run(connection.revoke({ name: 'job', leaseId: id, seq: 3, token }));
    expect(await run(lease.detach(held(3), { ...to, id: randomLeaseId() }))).toBe('revoked');
    expect(database.keys('lease/')).toEqual([`lease/${id}`]);
  });

  test('is not left with the claim when an adoption arrives after its retry was refused', async () => {
    let arrive: (() => unknown) | undefined;
    let delaysNext = false;
    const { lease } = await run(
      bareLease((call, execute) => {
        if (!delaysNext || call.method !== 'put' || call.key !== 'lock/job') return network()(call, execute);
        [delaysNext, arrive] = [false, execute];
        return NEVER;
      }),
    );
    const [{ token }] = (await run(lease.add([claimRequest(1, 'job')]))) as any;
    const held = (seq: number) => ({ ...claimRequest(seq, 'job'), token });
    const to = { id: randomLeaseId(), ttlMs: 2000 };
    await run(lease.detach(held(1), to));
    delaysNext = true;
    await expect(run(lease.adopt(held(2), to.id), 100)).rejects.toThrow('in time');
    expect(await run(lease.adopt(held(2), to.id))).toBeUndefined();
    arrive!();
    expect(database.value('lock/job').claims).toMatchObject([{ lease: to.id }]);
  });

  test('stops following a queue at its close, although a check is in flight', async () => {
    await run((await run(client())).acquire('job'));
    let isDown = false;
    const { lease } = await run(bareLease(network(({ method }) => isDown && method === 'put')));
    await run(lease.add([claimRequest(1, 'job')]));
    isDown = true;
    await run(Promise.allSettled([lease.check([claimRequest(1, 'job')]), lease.close()]), 100);
    expect(database.streams).toEqual([]);
  });
});

describe('records', () => {
  test("a runner that got its grant with a hint deletes an earlier runner's placeholder", async () => {
    const [holder, runner] = await clients(2, { shortcuts: true });
    const lock = await run(holder.acquire('job'));
    const found = runner.once('job', { keep: '1h' }, () => database.keys('mark/'));
    await advance(3100);
    await run(create('mark/job', '{"keepMs":0,"until":0,"result":""}'));
    void lock.release();
    expect(await run(found)).toEqual({ ran: true, value: [] });
  });

  test('a full queue refuses only the call that does not fit, and everything else still works', async () => {
    const [locks, other] = await clients(2, { maxValueBytes: 4000 });
    const first = await run(locks.acquire('job', { detachable: true }));
    const results = Promise.allSettled(range(30).map(() => other.withLock('job', () => {})));
    await advance(100);
    const { waiters } = await run(locks.inspect('job'));
    expect(waiters.length).toBeGreaterThan(5);
    const adopter = await run(
      connect(casStore(database.adapter({ maxValueBytes: 4000 })), { label: '\0'.repeat(256) }),
    );
    const adopted = await run(adopter.adopt(await run(first.detach({ ttl: '1h' }))));
    expect(await run(locks.revoke('job', { token: first.token }))).toBe(true);
    await run(adopted.release());
    const errors = (await run(results)).flatMap((result) => (result.status === 'rejected' ? result.reason : []));
    expect(errors).toHaveLength(30 - waiters.length);
    expect(errors[0]).toBeInstanceOf(StoreUnavailableError);
    expect(errors[0]).toMatchObject({ lockName: 'job', message: expect.stringMatching(/"job" is full.* 4000 bytes/) });
  });

  test("a refused call does not hold up its client's reads", async () => {
    const [holder, locks] = await clients(2, { maxValueBytes: 3000 });
    await run(holder.acquire('job'));
    await expect(run(locks.acquire('job', { memo: 'x'.repeat(1000) }))).rejects.toThrow('is full');
    expect(await run(locks.inspect('job'))).toMatchObject({ holders: [{ label: 'client' }], waiters: [] });
  });

  test('a result that does not fit is dropped, and its job does not run again', async () => {
    const [locks, other] = await clients(2, { maxValueBytes: 4000 });
    const options = { keep: '1h', share: true } as const;
    expect((await run(locks.once('job', options, () => 'x'.repeat(5000)))).ran).toBe(true);
    await expect(run(other.once('job', options, () => 'again'))).rejects.toThrow(LockUsageError);
  });

  test('the adapter is told who holds a lock', async () => {
    const [locks] = await clients(1);
    const holder = () => database.records.get('lock/doc')?.holder;
    const readers = await run(Promise.all(range(3).map(() => locks.acquire('doc', { mode: 'shared' }))));
    expect(holder()).toBe('client and 2 more');
    await run(Promise.all(readers.map((lock) => lock.release())));
    expect(holder()).toBeUndefined();
  });

  test('another format is refused, and the adapter is closed', async () => {
    await run(create('namespace', '{"format":2}'));
    let closes = 0;
    const store = casStore({
      kind: 'cas',
      connect: async () => ({ ...database.connect(), close: async () => void closes++ }),
    });
    await expect(run(connect(store))).rejects.toThrow(/has format 2, .* only format 1/);
    expect([closes, database.keys()]).toEqual([1, ['namespace']]);
  });
});
