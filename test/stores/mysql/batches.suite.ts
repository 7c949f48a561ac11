import { expect, vi } from 'vitest';
import { MysqlConnection } from '../../../src/clients/sql/mysql/connection.js';
import { BUCKETS, hashOf } from '../../../src/stores/sql/layout.js';
import { BUCKET_ROWS } from '../../../src/stores/sql/mysql/buckets.js';
import { type Check, claimRequest, type Fixture } from '../../support/fixture.js';
import { background, range } from '../../support/helpers.js';
import type { SqlServer } from '../../support/servers/sql.js';
import { until } from '../../support/until.js';
import { sqlSession, tablesFor } from '../sql/helpers.js';

const POLLING = { everyMs: 120 };

const claimsOn = (names: string[]) => names.map((name, index) => claimRequest(index + 1, name));
const namesOf = (count: number, prefix: string) => ['job', ...range(count - 1).map((n) => `${prefix}${n}`)];

/** `waitingFor` selects the statements with this text that wait for a row. */
export function batches(check: Check, server: () => SqlServer, waitingFor: (text: string) => string) {
  const waiting = async (fixture: Fixture) => (await server().query(waitingFor(fixture.namespace))).length;

  /** Starts an add that takes its locks, and then stops at its lease's late-add guard until `resume`. */
  async function pausedAdd(fixture: Fixture, names: string[]) {
    const [{ id, lease }, session] = [await fixture.bareLease(), await sqlSession(fixture)];
    await session.query('BEGIN');
    await session.query(`SELECT 1 FROM ${tablesFor(fixture).gates} WHERE lease = '${id}' FOR UPDATE`);
    const adding = background(lease.add(claimsOn(names)));
    await until(() => waiting(fixture), POLLING);
    return { resume: () => session.query('COMMIT').then(() => adding) };
  }

  for (const sizes of ['1 3', '3 1', '3 4', '3 100', '100 3']) {
    check(`adds of ${sizes.replace(' ', ' and ')} names that share one take turns`, async (fixture) => {
      const [first, second] = sizes.split(' ').map(Number);
      const { lease } = await fixture.bareLease();
      const paused = await pausedAdd(fixture, namesOf(first!, 'a'));
      const adding = background(lease.add(claimsOn(namesOf(second!, 'b'))));
      await until(async () => adding.settledAt ?? (await waiting(fixture)) > 1, POLLING);
      expect([(await paused.resume())[0]!.state, (await adding)[0]!.state]).toEqual(['held', 'queued']);
    });
  }

  check('a batch does not wait for one with other names in the same buckets', async (fixture) => {
    const [{ lease }, session] = [await fixture.bareLease(), await sqlSession(fixture)];
    const neighbourOf = (name: string) =>
      range(1000)
        .map((n) => `${n} more`)
        .find((other) => hashOf(other) % BUCKETS === hashOf(name) % BUCKETS)!;
    const random = vi.spyOn(Math, 'random').mockReturnValue(0);
    fixture.onEnd(() => random.mockRestore());
    const paused = await pausedAdd(fixture, ['job', 'other']);
    // Another turnstile.
    random.mockReturnValue(0.5);
    const outcomes = await lease.add(claimsOn([neighbourOf('job'), neighbourOf('other')]));
    expect(outcomes).toMatchObject([{ state: 'held' }, { state: 'held' }]);
    expect(await session.query(`SELECT 1 FROM ${tablesFor(fixture).claims}`)).toHaveLength(2);
    await paused.resume();
  });

  for (const seqs of [
    [1, 2, 3, 4],
    [4, 1, 2],
    [1, 1, 3],
  ]) {
    check(`a release of ${seqs} deletes just those, and waits for no other lease's claim`, async (fixture) => {
      const [{ id, lease }, session] = [await fixture.bareLease(), await sqlSession(fixture)];
      const [table, claims] = [tablesFor(fixture).claims, claimsOn(['a', 'b', 'c', 'd'])];
      await lease.add(claims);
      await session.query('BEGIN');
      // The rows on either side, in the order of the key.
      await session.query(`INSERT INTO ${table} (lease, seq, name, mode, capacity, memo, since)
        VALUES ('!', 1, '!', 0, 0, '', 0), ('z', 1, 'z', 0, 0, '', 0)`);
      await lease.remove(seqs.map((seq) => claims[seq - 1]!));
      const left = await session.query(`SELECT seq FROM ${table} WHERE lease = '${id}' ORDER BY seq`);
      expect(left.map(({ seq }) => Number(seq))).toEqual([1, 2, 3, 4].filter((seq) => !seqs.includes(seq)));
    });
  }

  check("a batch's tokens are those of its rows, also with names taken or another increment", async (fixture) => {
    const rival = await fixture.bareLease();
    const { id, lease } = await fixture.bareLease();
    let seq = 0;
    async function expectStoredTokens(...names: string[]) {
      const claims = names.map((name) => claimRequest(++seq, name));
      const outcomes: any[] = await lease.add(claims);
      const rows = await server().query(`SELECT token, name = 'taken' AS waits FROM ${tablesFor(fixture).claims}
        WHERE lease = '${id}' AND seq >= ${claims[0]!.seq} ORDER BY seq`);
      expect(outcomes.map(({ token }) => token)).toEqual(
        rows.map((row) => (row.waits ? undefined : Number(row.token))),
      );
    }
    await rival.lease.add([claimRequest(1, 'taken')]);
    await expectStoredTokens('c', 'b', 'a');
    await expectStoredTokens('d', 'taken', 'e');
    await expectStoredTokens('f', 'g');
    // As if a proxy had moved the connection to a session with other settings.
    const queryAll = MysqlConnection.prototype.queryAll;
    const spy = vi.spyOn(MysqlConnection.prototype, 'queryAll').mockImplementation(async function (this: any, sql) {
      await queryAll.call(this, ['SET auto_increment_increment = 3']);
      return queryAll.call(this, sql);
    });
    fixture.onEnd(() => spy.mockRestore());
    await expectStoredTokens('h', 'i', 'j');
  });

  check('a table that has only the buckets gets the other rows, under a holder', async (fixture) => {
    const [table, session] = [tablesFor(fixture).named('buckets'), await sqlSession(fixture)];
    await (await fixture.connect()).acquire('job');
    await session.query(`DELETE FROM ${table} WHERE id NOT BETWEEN 0 AND ${BUCKETS - 1}`);
    const { lease } = await fixture.bareLease();
    expect(await lease.add(claimsOn(['job', 'other']))).toMatchObject([{ state: 'queued' }, { state: 'held' }]);
    expect(await session.query(`SELECT 1 FROM ${table}`)).toHaveLength(BUCKET_ROWS);
  });
}
