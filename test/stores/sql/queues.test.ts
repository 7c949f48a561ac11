import { describe, expect, test, vi } from 'vitest';
import type { ClaimRequest, Lease } from '../../../src/store/contract.js';
import { MysqlDatabase } from '../../../src/stores/sql/mysql/database.js';
import { MAX_LIMIT_TO_COUNT } from '../../../src/stores/sql/permits.js';
import { PostgresDatabase } from '../../../src/stores/sql/postgres/database.js';
import { SqliteDatabase } from '../../../src/stores/sql/sqlite/database.js';
import { describeNeeding } from '../../needs.js';
import { claimRequest, Fixture, sharedStore } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { startMariadb } from '../../support/servers/mysql.js';
import { startPostgres } from '../../support/servers/postgres.js';
import { startSqlite } from '../../support/servers/sqlite.js';
import { until } from '../../support/until.js';
import { editTables, tablesFor } from './helpers.js';

const LARGE = { mode: 'semaphore', limit: MAX_LIMIT_TO_COUNT + 1 } as const;

const states = async (outcomes: ReturnType<Lease['add']>) => (await outcomes).map(({ state }) => state);

function suite(start: () => any, { prototype }: { prototype: any }) {
  const store = sharedStore<any>(async () => start());
  // They watch the dialect's class, so they cannot run together.
  const check = (name: string, body: (fixture: Fixture) => Promise<void>) =>
    test.sequential(name, (context) => body(new Fixture(context, store())));

  /** The calls to the database that concern a queue: each method's name, or the SQL of a `run`. */
  async function callsOf(work: () => Promise<unknown>) {
    const methods = ['takeIfFree', 'append', 'probe', 'remove', 'run'];
    const spies = methods.map((method) => vi.spyOn(prototype, method));
    try {
      await work();
      return methods.flatMap((method, index) =>
        spies[index]!.mock.calls.flatMap(([sql]) =>
          method !== 'run' ? method : /c\.mode/.test(`${sql}`) ? `${sql}` : [],
        ),
      );
    } finally {
      for (const spy of spies) spy.mockRestore();
    }
  }

  check('an exchange is one call, for a new name or the same one', async (fixture) => {
    const { lease } = await fixture.bareLease();
    await lease.add([claimRequest(1, 'a')]);
    const swap = (from: ClaimRequest, to: ClaimRequest) =>
      callsOf(async () => expect(await states(lease.exchange!([from], [to]))).toEqual(['held']));
    expect(await swap(claimRequest(1, 'a'), claimRequest(2, 'b'))).toEqual(['takeIfFree']);
    expect(await swap(claimRequest(2, 'b'), claimRequest(3, 'b'))).toEqual(['append']);
    await swap(claimRequest(3, 'b'), claimRequest(4, 'b', { mayQueue: false }));
    await fixture.untilClaims('a', 0);
    await fixture.untilClaims('b', 1);
  });

  check('an exchange removes its claims though its adds are rejected', async (fixture) => {
    const { lease } = await fixture.bareLease();
    await lease.add([claimRequest(1, 'a')]);
    await lease.abandon([claimRequest(2, 'b')]);
    expect(await states(lease.exchange!([claimRequest(1, 'a')], [claimRequest(2, 'b')]))).toEqual(['retry']);
    expect((await fixture.inspect('a')).holders).toEqual([]);
  });

  check('a claim is a successor only directly behind an exclusive claim of its lease', async (fixture) => {
    const [{ lease }, other] = [await fixture.bareLease(), await fixture.bareLease()];
    const aheadOf = async (...claims: ClaimRequest[]) =>
      (await lease.add(claims)).map((outcome: any) => outcome.successor?.of);
    await lease.add([claimRequest(1, 'job')]);
    await other.lease.add([claimRequest(1, 'elsewhere')]);
    expect(await aheadOf(claimRequest(2, 'job'), claimRequest(3, 'job'))).toEqual([1, 2]);
    expect(await aheadOf(claimRequest(4, 'job'))).toEqual([3]);
    let seq = 4;
    for (const kind of [{}, { mode: 'shared' }, { mode: 'semaphore', limit: 2 }] as const) {
      await other.lease.add([claimRequest(++seq, 'job', kind)]);
      expect(await aheadOf(claimRequest(++seq, 'job'))).toEqual([undefined]);
    }
    const behindReader = [claimRequest(++seq, 'job', { mode: 'shared' }), claimRequest(++seq, 'job')];
    expect(await aheadOf(...behindReader)).toEqual([undefined, undefined]);
  });

  check('a second reader, or a semaphore claim with room, holds after at most two calls', async (fixture) => {
    const [{ lease }, other] = [await fixture.bareLease(), await fixture.bareLease()];
    for (const [seq, kind] of ([{ mode: 'shared' }, { mode: 'semaphore', limit: 2 }, LARGE] as const).entries()) {
      const claim = claimRequest(seq + 1, `job${seq}`, kind);
      await other.lease.add([claim]);
      const calls = await callsOf(async () => expect(await states(lease.add([claim]))).toEqual(['held']));
      expect(calls).toEqual(['takeIfFree', 'append']);
    }
  });

  check('a waiter far back polls less often than the next in line', async (fixture) => {
    const [{ lease }, other] = [await fixture.bareLease(), await fixture.bareLease()];
    await other.lease.add([claimRequest(1, 'short'), ...range(50).map((n) => claimRequest(n + 2, 'long'))]);
    const [next, far]: any[] = await lease.add([claimRequest(1, 'short'), claimRequest(2, 'long')]);
    expect(far.recheckMs).toBeGreaterThan(Math.max(20, next.recheckMs));
  });

  check('a poll of a semaphore reads about as many rows as it has holders, whatever its limit', async (fixture) => {
    const [{ lease }, other] = [await fixture.bareLease(), await fixture.bareLease()];
    const claim = (seq: number, weight: number) => claimRequest(seq, 'job', { mode: 'semaphore', limit: 1e6, weight });
    const rowsRead = async (waiter: ClaimRequest) =>
      (await callsOf(() => lease.check([waiter])))
        .flatMap((sql) => /LIMIT (\d+)\) front/.exec(sql)?.[1] ?? [])
        .map(Number);
    await other.lease.add([claim(1, 500_000)]);
    await other.lease.add(range(100).map((n) => claim(n + 2, 1)));
    await other.lease.add(range(100).map((n) => claim(n + 102, 1)));
    const heavy = claim(1, 499_802);
    expect(await states(lease.add([heavy, claim(2, 1)]))).toEqual(['queued', 'queued']);
    expect([await rowsRead(heavy), await rowsRead(heavy)]).toEqual([[3, 129, 1032], []]);
    await other.lease.remove([claim(3, 1)]);
    expect(await rowsRead(heavy)).toEqual([3, 253]);
    await other.lease.remove([claim(2, 1)]);
    expect(await states(lease.check([heavy, claim(2, 1)]))).toEqual(['held', 'queued']);
  });

  check('a semaphore of equal weights and limits is counted once, with no running total', async (fixture) => {
    const [{ lease }, other] = [await fixture.bareLease(), await fixture.bareLease()];
    const claim = (seq: number) => claimRequest(seq, 'job', { mode: 'semaphore', limit: 7, weight: 2 });
    await other.lease.add(range(3).map((n) => claim(n + 1)));
    await lease.add([claim(1), claim(2)]);
    const calls = await callsOf(async () => expect(await states(lease.check([claim(1)]))).toEqual(['queued']));
    expect(calls).toEqual(['probe', expect.not.stringContaining('OVER')]);
  });

  describe('a full, large semaphore', () => {
    /** Three leases have one waiter each, and have polled. */
    async function fullSemaphore(fixture: Fixture) {
      const [holder, ...waiters] = await Promise.all(range(4).map(() => fixture.bareLease()));
      const held = range(LARGE.limit).map((n) => claimRequest(n + 1, 'job', LARGE));
      await holder!.lease.add(held);
      const claim = claimRequest(1, 'job', LARGE);
      const poll = async (index: number) => (await states(waiters[index]!.lease.check([claim])))[0];
      for (const [index, { lease }] of waiters.entries()) {
        await lease.add([claim]);
        expect(await poll(index)).toBe('queued');
      }
      const counts = async (index: number) => (await callsOf(() => poll(index))).some((sql) => /COUNT/.test(sql));
      return { waiters, claim, poll, counts, release: (count: number) => holder!.lease.remove(held.splice(1, count)) };
    }

    check('is counted only by its first waiter', async (fixture) => {
      const { waiters, claim, counts } = await fullSemaphore(fixture);
      expect([await counts(0), await counts(1), await counts(2)]).toEqual([true, false, false]);
      await waiters[0]!.lease.remove([claim]);
      expect([await counts(1), await counts(2)]).toEqual([true, false]);
    });

    check('admits as many waiters as it has permits, in any order once the first has seen them', async (fixture) => {
      const { poll, release } = await fullSemaphore(fixture);
      await release(2);
      expect([await poll(0), await poll(2), await poll(1)]).toEqual(['held', 'queued', 'held']);
      await release(1);
      expect(await poll(2)).toBe('held');
    });

    check('gives a try-lock a free permit before the waiters ahead have seen theirs', async (fixture) => {
      const [{ release }, { lease }] = [await fullSemaphore(fixture), await fixture.bareLease()];
      await release(4);
      const tryLock = (seq: number) => states(lease.add([claimRequest(seq, 'job', { ...LARGE, mayQueue: false })]));
      expect([await tryLock(1), await tryLock(2)]).toEqual([['held'], ['busy']]);
    });

    check('evicts a dead holder, though no claim has left since the last count', async (fixture) => {
      const [{ lease }, other] = [await fixture.bareLease(), await fixture.bareLease()];
      const claim = (weight: number) => claimRequest(1, 'job', { ...LARGE, weight });
      await (await fixture.bareLease()).lease.add([claim(1)]);
      await other.lease.add([claim(LARGE.limit - 1)]);
      await lease.add([claim(1)]);
      expect(await states(lease.check([claim(1)]))).toEqual(['queued']);
      await editTables(fixture, `UPDATE ${tablesFor(fixture).leases} SET ended = 1 WHERE id = '${other.id}'`);
      await until(async () => (await states(lease.check([claim(1)])))[0] === 'held');
    });

    check('evicts a dead waiter that holds up the rest', async (fixture) => {
      const { waiters, poll, release } = await fullSemaphore(fixture);
      await release(1);
      await editTables(fixture, `UPDATE ${tablesFor(fixture).leases} SET ended = 1 WHERE id = '${waiters[0]!.id}'`);
      await until(async () => (await poll(1)) === 'held');
    });
  });
}

describe('queues on sqlite', () => suite(startSqlite, SqliteDatabase));
describeNeeding('queues on mysql', ['mysqld'], () => suite(startMariadb, MysqlDatabase));
describeNeeding('queues on postgres', ['postgres', 'initdb'], () => suite(startPostgres, PostgresDatabase));
