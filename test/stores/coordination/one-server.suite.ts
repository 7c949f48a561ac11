import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { connect, type LockOptions, type Locks } from '../../../src/index.js';
import type { Lease, Store } from '../../../src/store/contract.js';
import type { Queues } from '../../../src/stores/coordination/queues.js';
import { checksOn, Fixture, LONG, untilClaims } from '../../support/fixture.js';
import { background, range } from '../../support/helpers.js';
import { seeded } from '../../support/scale.js';
import type { TestEnsemble } from '../../support/servers/ensemble.js';
import { until } from '../../support/until.js';

export class Meter {
  requests = 0;
  /** Requests that were sent while none was in flight. */
  roundTrips = 0;
  /** How many keys the replies named. */
  keys = 0;
  #inFlight = 0;

  async count<T>(call: Promise<T>): Promise<T> {
    this.requests++;
    if (this.#inFlight++ === 0) this.roundTrips++;
    const reply = await call.finally(() => this.#inFlight--);
    this.keys += JSON.stringify(reply)?.match(/[\da-f]{24}-\d+-/g)?.length ?? 0;
    return reply;
  }
}

export interface ServerView {
  /** The server's own counts of watches that are set, and of those that have fired. */
  watches(): Promise<{ set: number; fired: number }>;
  /** What one watch on a whole queue adds to the count of those set. */
  queueWatchCount: number;
  /** Counts the traffic of all clients until the test ends. */
  meter(): Meter;
  /** Adds a semaphore claim that waits and never says that it holds, like an older client's. Gives a way to remove it. */
  addSilentClaim(path: string, limit: number): Promise<() => Promise<unknown>>;
  /** The prototypes of the store's lease and queues. */
  lease: Lease;
  queues: Queues;
  factory(options: { hosts: string }): Store;
  /** Deletes a claim on a lock, as an operator might: the first, unless told another's position. */
  deleteClaim(path: string, position?: number): Promise<unknown>;
  setFormat(root: string, format: string): Promise<unknown>;
}

/** What ZooKeeper and etcd must both do, beyond the conformance suite. */
export function oneServerTests(store: () => TestEnsemble, server: ServerView) {
  const check = checksOn(store, test);
  const untilWatches = (count: number) => until(async () => (await server.watches()).set === count);

  check('with 100 waiting clients, one release wakes one of them', async (fixture) => {
    await untilWatches(0);
    const all = await fixture.clients(101);
    const held = await all[0]!.acquire('x');
    const waiters = all.slice(1).map((locks) => background(locks.acquire('x')));
    await untilWatches(100);
    const before = await server.watches();

    await held.release();
    await Promise.race(waiters);
    await untilWatches(99);
    expect((await server.watches()).fired - before.fired).toBe(1);
    expect(waiters.filter(({ value }) => value)).toHaveLength(1);
  });

  check('a wait that is cancelled leaves no watch, and a refused tryAcquire wakes nobody', async (fixture) => {
    await untilWatches(0);
    const [holder, waiter, other] = await fixture.clients(3);
    await holder!.acquire('x', { mode: 'shared' });
    const { fired } = await server.watches();
    const refusals = Array.from({ length: 200 }, async () => waiter!.tryAcquire('x'));
    for (let round = 0; round < 20; round++) await (await other!.tryAcquire('x', { mode: 'shared' }))!.release();
    expect(new Set(await Promise.all(refusals))).toEqual(new Set([null]));

    const cancel = new AbortController();
    background(waiter!.acquire('x', { signal: cancel.signal }));
    await untilWatches(1);
    cancel.abort();
    await untilWatches(0);
    expect((await server.watches()).fired).toBe(fired);
  });

  /** A full semaphore, and a waiter on each of `count` clients, in order. */
  async function fullSemaphore(fixture: Fixture, limit: number, count: number) {
    const holder = await fixture.connect(LONG);
    const held = await Promise.all(range(limit).map(() => holder.acquire('x', { limit })));
    const join = async (locks: Locks) => {
      const cancel = new AbortController();
      const ahead = (await holder.inspect('x')).waiters.length;
      const call = Object.assign(background(locks.acquire('x', { limit, signal: cancel.signal })), { cancel });
      await untilClaims(holder, 'x', limit, ahead + 1);
      return { call };
    };
    const waiters = [];
    for (const locks of await fixture.clients(count, LONG)) waiters.push((await join(locks)).call);
    return { held, waiters, join };
  }

  test.for([20, 300])(
    'waiters for a full semaphore of %i set two watches at most, and enter in turn',
    async (limit, context) => {
      await untilWatches(0);
      const { held, waiters } = await fullSemaphore(new Fixture(context, store()), limit, 12);
      await untilWatches(2 * server.queueWatchCount + 10 * 2);
      for (const { cancel } of waiters.splice(4, 3)) cancel.abort();
      for (const [index, waiter] of waiters.slice(0, 4).entries()) {
        await held.splice(limit / 2, 1)[0]!.release();
        await waiter;
        expect(waiters[index + 1]!.value).toBeUndefined();
      }
      await Promise.all(held.slice(0, 5).map((lock) => lock.release()));
      await Promise.all(waiters);
    },
  );

  check('a frozen waiter for a large semaphore takes one permit, and holds up nobody', async (fixture) => {
    const { held, waiters, join } = await fullSemaphore(fixture, 20, 3);
    const [frozen, proxy] = await fixture.proxied(LONG);
    const { call: late } = await join(frozen);
    proxy.hold();
    for (const locks of await fixture.clients(3, LONG)) waiters.push((await join(locks)).call);
    await Promise.all(held.slice(0, 7).map((lock) => lock.release()));
    await Promise.all(waiters);
    expect(late.value).toBeUndefined();
    proxy.heal();
    await late;
  });

  check("a large semaphore's waiter enters behind claims that never say that they hold", async (fixture) => {
    const { held, join } = await fullSemaphore(fixture, 20, 0);
    for (const _ of range(3)) fixture.onEnd(await server.addSilentClaim(`/${fixture.namespace}/x`, 20));
    const { call } = await join(await fixture.connect(LONG));
    await Promise.all(held.slice(0, 4).map((lock) => lock.release()));
    await call;
  });

  check("a large semaphore's first waiter finds a release that it missed while disconnected", async (fixture) => {
    const { held, join } = await fullSemaphore(fixture, 20, 0);
    const [locks, proxy] = await fixture.proxied(LONG);
    const { call } = await join(locks);
    await untilWatches(server.queueWatchCount);
    proxy.refuse();
    await held[7]!.release();
    proxy.heal();
    await call;
  });

  test.for([{}, { limit: 250 }])('tryAcquire does not read a long queue: %j', async (kind, context) => {
    const fixture = new Fixture(context, store());
    const [busy, other] = await fixture.clients(2, LONG);
    for (const _ of range(400)) background(busy!.acquire('x', kind));
    await untilClaims(busy!, 'x', kind.limit ?? 1, 400 - (kind.limit ?? 1));
    const meter = server.meter();
    expect(await other!.tryAcquire('x', kind)).toBeNull();
    expect(meter.keys).toBeLessThan(100);
  });

  check('a shared tryAcquire does not read a long queue again while a writer stays in it', async (fixture) => {
    const [busy, other] = await fixture.clients(2, LONG);
    const shared = { mode: 'shared' } as const;
    await Promise.all(range(200).map(() => busy!.acquire('x', shared)));
    const cancel = new AbortController();
    await fixture.enqueue('x', () => busy!.acquire('x', { signal: cancel.signal }));
    expect(await other!.tryAcquire('x', shared)).toBeNull();
    const meter = server.meter();
    expect(await other!.tryAcquire('x', shared)).toBeNull();
    expect(meter.keys).toBeLessThan(100);
    cancel.abort();
    await fixture.untilClaims('x', 200);
    expect(await other!.tryAcquire('x', shared)).not.toBeNull();
  });

  check('tryAcquire goes by its own limit and weight in a long queue', async (fixture) => {
    const [busy, other] = await fixture.clients(2, LONG);
    await Promise.all(range(70).map(() => busy!.acquire('x', { limit: 200, weight: 2 })));
    for (const kind of [{ limit: 3 }, { limit: 140 }, { limit: 150, weight: 11 }]) {
      expect(await other!.tryAcquire('x', kind)).toBeNull();
    }
    expect(await other!.tryAcquire('x', { limit: 150, weight: 10 })).not.toBeNull();
  });

  check('heavy waiters at the largest limit set two watches at most, and enter in turn', async (fixture) => {
    await untilWatches(0);
    const kind = { limit: 1_000_000, weight: 400_000 };
    const holder = await fixture.connect(LONG);
    const held = [await holder.acquire('x', kind), await holder.acquire('x', kind)];
    const waiters = [];
    for (const locks of await fixture.clients(6, LONG)) {
      waiters.push((await fixture.enqueue('x', () => locks.acquire('x', kind))).entered);
    }
    await untilWatches(2 * server.queueWatchCount + 4 * 2);
    for (const [index, waiter] of waiters.entries()) {
      await held.shift()!.release();
      held.push(await waiter);
      expect(waiters[index + 1]?.value).toBeUndefined();
    }
  });

  check('tryAcquire does not count the locks of a nested root as claims', async (fixture) => {
    const outer = await fixture.connect(LONG);
    const held = await outer.acquire('x');
    const inner = await fixture.connect(LONG, `${store().url()}/${fixture.namespace}/x`);
    await inner.acquire(range(70).map(String));
    await held.release();
    expect(await outer.tryAcquire('x')).not.toBeNull();
  });

  check('try-locks that race for a lock that was taken earlier leave no claim if they lose', async (fixture) => {
    const [holder, ...racers] = await fixture.clients(5, LONG);
    const held = await holder!.acquire('x');
    for (const locks of racers) expect(await locks.tryAcquire('x')).toBeNull();
    await held.release();
    // A loser's claim would make the lock look busy after the winner's release.
    const append = vi.spyOn(server.queues, 'append');
    onTestFinished(() => append.mockRestore());
    const results = await Promise.all(racers.map((locks) => locks.tryAcquire('x')));
    expect(results.filter(Boolean)).toHaveLength(1);
    expect(append).not.toHaveBeenCalled();
  });

  check('among thirty clients that take turns, a turn costs only a few requests', async (fixture) => {
    // How many renewals there are depends on the machine's speed. The lease outlasts the test without them.
    const renewals = vi.spyOn(server.lease, 'renew').mockResolvedValue(true);
    onTestFinished(() => renewals.mockRestore());
    const all = await fixture.clients(30, LONG);
    const takeTurns = (turns: number) =>
      Promise.all(
        all.map(async (locks) => {
          for (const _ of range(turns)) await locks.withLock('x', () => sleep(2));
        }),
      );
    await takeTurns(1);
    const meter = server.meter();
    await takeTurns(4);
    // The count varies with the order in which clients rejoin. Waking every waiter would cost over thirty.
    expect(meter.requests / 120).toBeLessThan(10);
  });

  test.for<LockOptions>([{ mode: 'shared' }, { limit: 3 }, { limit: 100 }])(
    'a second holder takes three round trips at most: %j',
    async (kind, context) => {
      const fixture = new Fixture(context, store());
      await (await fixture.connect(LONG)).acquire('x', kind);
      const locks = await fixture.connect(LONG);
      const meter = server.meter();
      await locks.withLock('x', kind, () => {});
      expect(meter.roundTrips).toBeLessThanOrEqual(3);
    },
  );

  test.for([{}, { limit: 3 }, { limit: 12 }])(
    'a long queue of many clients drains in order without being reread: %j',
    async (kind, context) => {
      const fixture = new Fixture(context, store());
      const all = await fixture.clients(20);
      const holders = await Promise.all(Array.from({ length: kind.limit ?? 1 }, () => all[0]!.acquire('x', kind)));
      const tokens: number[] = [];
      const calls: Promise<unknown>[] = [];
      for (let round = 1; round <= 20; round++) {
        calls.push(...all.map((locks) => locks.withLock('x', kind, ({ token }) => tokens.push(token))));
        await untilClaims(all[0]!, 'x', holders.length, calls.length);
      }
      const reads = [vi.spyOn(server.queues, 'readUpTo'), vi.spyOn(server.queues, 'readNear')];
      onTestFinished(() => reads.forEach((read) => void read.mockRestore()));
      // The semaphore's other holders stay for the whole time.
      await holders.at(-1)!.release();
      await Promise.all(calls);
      expect(tokens).toEqual(tokens.toSorted((a, b) => a - b));
      for (const { mock } of reads) expect(mock.calls.length).toBeLessThan(calls.length / 4);
    },
  );

  test.for([3, 9])(
    'after any mix of asks and departures, those that the store shows as holders are the ones told so: limit %i',
    async (limit, context) => {
      const fixture = new Fixture(context, store());
      const all = await fixture.clients(5);
      const others = [{ detachable: true }, { limit, weight: 2 }, { limit: 2 }, { limit: 4 * limit, weight: limit }];
      const kinds = fc.constantFrom<LockOptions>(
        {},
        { mode: 'shared' },
        ...Array(limit - 1).fill({ limit }),
        ...others,
      );
      const ask = fc.record({ who: fc.nat(4), kind: kinds, copies: fc.constantFrom(1, 1, 1, 2, 30) });
      const leave = fc.record({ leaves: fc.oneof(fc.nat(2), fc.nat(200)), copies: fc.constantFrom(1, 1, 2, 5) });
      const bursts = fc.array(fc.array(fc.oneof(ask, leave), { minLength: 1, maxLength: 4 }), { minLength: 10 });
      let run = 0;
      const property = fc.asyncProperty(bursts, async (steps) => {
        const name = `run ${++run}`;
        const calls: (ReturnType<typeof background<any>> & { cancel: AbortController })[] = [];
        const end = (count: number, at = 0) => {
          for (const call of calls.splice(at, count)) {
            call.cancel.abort();
            call.then((lock) => lock.release()).catch(() => {});
          }
        };
        for (const burst of steps) {
          for (const step of burst) {
            if ('leaves' in step) end(step.copies, step.leaves % (calls.length || 1));
            for (let copy = 0; 'who' in step && copy < step.copies; copy++) {
              const cancel = new AbortController();
              calls.push(
                Object.assign(background(all[step.who]!.acquire(name, { ...step.kind, signal: cancel.signal })), {
                  cancel,
                }),
              );
            }
          }
          await until(
            async () => {
              const { holders, waiters } = await all[0]!.inspect(name);
              expect(holders.length + waiters.length).toBe(calls.length);
              expect(calls.flatMap(({ value }) => value?.id ?? []).sort()).toEqual(holders.map(({ id }) => id).sort());
              return true;
            },
            { everyMs: 2 },
          );
        }
        end(Infinity);
      });
      await fc.assert(property, { ...seeded(8), endOnFailure: true });
    },
  );

  check('a nested root is created, and roots inside each other do not share locks', async (fixture) => {
    const root = `/${fixture.namespace}/shop`;
    const [outer, inner, same] = await Promise.all(
      [root, `${root}/locks`, `${root}//locks/?namespace=other`].map((path) =>
        fixture.connect({}, store().url() + path),
      ),
    );
    await inner!.acquire('orders');
    expect(await same!.tryAcquire('orders')).toBeNull();
    expect(await outer!.tryAcquire(['orders', 'locks', 'locks/orders'])).not.toBeNull();
    expect((await outer!.list()).map(({ name }) => name)).toEqual(['locks', 'locks/orders', 'orders']);
  });

  check("names that look like paths, escapes or the store's own records are separate locks", async (fixture) => {
    const locks = await fixture.connect();
    const names = ['%', '%2F', '%fencepost', '%fencepost/format', '.', '..', '/', '%2E', 'a', 'a/', 'a/b', 'zookeeper'];
    names.push('\0', '\u0085', '\ue000', '\uffff', '🔒'.repeat(128));
    expect(await locks.tryAcquire(names)).not.toBeNull();
    expect((await locks.list()).map(({ name }) => name).sort()).toEqual(names.sort());
    for (const name of names) expect(await locks.tryAcquire(name)).toBeNull();
  });

  check('the largest names, memos and labels fit in a batch, and in a listing', async (fixture) => {
    const locks = await fixture.connect({ label: '\0'.repeat(256) });
    const names = range(700).map((n) => String(n).padStart(512, '%'));
    const lock = await locks.acquire(names, { memo: '\0'.repeat(1024) });
    expect(await locks.list()).toHaveLength(700);
    await lock.release();
    expect(await locks.list()).toEqual([]);
  });

  check('a holder whose claim is deleted by hand is told', async (fixture) => {
    const { namespace } = fixture;
    const lock = await (await fixture.connect({ lease: '4s' })).acquire('x');
    await server.deleteClaim(`/${namespace}/x`);
    await until(() => lock.signal.aborted);
    expect(lock.signal.reason.message).toMatch(/no longer has its claim/);
  });

  check('a holder of many locks hears at the next renewal of any one that is deleted', async (fixture) => {
    const { namespace } = fixture;
    const locks = await fixture.connect({ lease: '4s' });
    const all = await Promise.all(range(3000).map((n) => locks.acquire(`${n}`)));
    await server.deleteClaim(`/${namespace}/1500`);
    await until(() => all[1500]!.signal.aborted, { timeoutMs: 10_000 });
    expect(all.filter(({ held }) => !held)).toHaveLength(1);
  });

  test.for(['another client', 'its own client'])(
    'a waiter behind %s does not enter on a claim that was deleted',
    async (whose, context) => {
      const fixture = new Fixture(context, store());
      const { namespace } = fixture;
      const [first, waiter, last] = await fixture.clients(3, { lease: '2m' });
      const held = await (whose === 'another client' ? first : waiter)!.acquire('x');
      // A reader, because a local hand-off would let an exclusive claim in.
      const deleted = background(waiter!.acquire('x', whose === 'another client' ? {} : { mode: 'shared' }));
      await untilClaims(last!, 'x', 1, 1);
      await server.deleteClaim(`/${namespace}/x`, 1);
      const next = background(last!.acquire('x'));
      await untilClaims(last!, 'x', 1, 1);

      await held.release();
      const lock = await next;
      await until(async () => deleted.value || (await last!.inspect('x')).waiters.length === 1);
      expect(deleted.value).toBeUndefined();
      await lock.release();
      expect((await deleted).token).toBeGreaterThan(lock.token);
    },
  );

  check(
    "a client's adjacent claims take turns while the server is silent, each with its own token",
    async (fixture) => {
      const [locks, proxy] = await fixture.proxied(LONG);
      const held = await locks.acquire('x');
      const tokens = [held.token];
      const enter = () => locks.withLock('x', ({ token }) => void tokens.push(token));
      const calls = range(5).map(enter);
      await fixture.untilClaims('x', 1, 5);
      calls.push(enter());
      await fixture.untilClaims('x', 1, 6);
      // Its claims are answered in order.
      await locks.tryAcquire('x');

      proxy.hold();
      calls.push(held.release());
      await until(() => tokens.length === 7);
      proxy.heal();
      await Promise.all(calls);
      tokens.push((await (await fixture.connect()).acquire('x')).token);
      expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
    },
  );

  test.for([0, 100])("no local hand-off passes another client's claim, behind %i others", async (ahead, context) => {
    const fixture = new Fixture(context, store());
    const [first, locks, other] = await fixture.clients(3, LONG);
    const held = await first!.acquire('x');
    const calls: Promise<unknown>[] = range(ahead).map(() => first!.withLock('x', () => {}));
    await fixture.untilClaims('x', 1, ahead);
    const entered: number[] = [];
    for (const [index, client] of [locks, other, locks, locks, other, locks].entries()) {
      calls.push((await fixture.enqueue('x', () => client!.withLock('x', () => entered.push(index)))).entered);
    }
    await Promise.all([held.release(), ...calls]);
    expect(entered).toEqual(range(6));
  });

  check('no local hand-off follows a claim that is detached', async (fixture) => {
    const locks = await fixture.connect(LONG);
    const held = await locks.acquire('x', { detachable: true });
    const add = vi.spyOn(server.lease, 'add');
    onTestFinished(() => add.mockRestore());
    const { entered } = await fixture.enqueue('x', () => locks.acquire('x'));
    expect(await add.mock.results[0]!.value).toMatchObject([{ state: 'queued', successor: undefined }]);
    const adopted = await (await fixture.connect(LONG)).adopt(await held.detach({ ttl: '1m' }));
    expect(await locks.tryAcquire('x')).toBeNull();
    expect(entered.value).toBeUndefined();
    await adopted.release();
    await entered;
  });

  check('a deleted claim that a local hand-off has let in is reported, like any holder', async (fixture) => {
    const locks = await fixture.connect(LONG);
    const renewals = vi.spyOn(server.lease, 'renew').mockResolvedValue(true);
    onTestFinished(() => renewals.mockRestore());
    const held = await locks.acquire('x');
    const { entered } = await fixture.enqueue('x', () => locks.acquire('x'));
    await locks.tryAcquire('x');
    await server.deleteClaim(`/${fixture.namespace}/x`, 1);
    await held.release();
    const lock = await entered;
    await until(() => lock.signal.aborted);
    expect(lock.signal.reason.message).toMatch(/no longer has its claim/);
  });

  check('reading creates nothing, needs no lease, and refuses a format that it does not know', async (fixture) => {
    const { namespace } = fixture;
    const connection = await fixture.bareConnection(server.factory({ hosts: `127.0.0.1:${store().ports[0]}` }));
    const list = async () => {
      const claims = [];
      for await (const page of connection.list('')) claims.push(...page);
      return claims;
    };
    const reads = [() => connection.read('x', 1), list];
    expect(await Promise.all(reads.map((read) => read()))).toEqual([[], []]);
    const unused = await connection.isUsed();
    expect(await store().size(namespace)).toBe(0);

    const { token } = await (await fixture.connect()).acquire('x');
    expect(await list()).toMatchObject([{ token }]);
    const used = await connection.isUsed();
    await server.setFormat(`/${namespace}`, '2');
    for (const read of reads) await expect(read()).rejects.toThrow('format "2"');
    expect([unused, used]).toEqual([false, true]);
  });

  check('a format that it does not know is refused', async (fixture) => {
    const { namespace } = fixture;
    await fixture.connect();
    await server.setFormat(`/${namespace}`, '2');
    await expect(connect(store().url(), { namespace })).rejects.toMatchObject({
      code: 'LOCK_USAGE',
      message: expect.stringContaining('format "2"'),
    });
  });
}
