import { expect } from 'vitest';
import type { Check, Fixture } from '../../support/fixture.js';
import { failureOf } from '../../support/helpers.js';
import { sqlSession, startScript } from './helpers.js';

/** What every SQL fence does. */
export function fences(check: Check) {
  async function freezeAndOvertake(fixture: Fixture, guard: 'fence' | 'none') {
    const table = `account_${fixture.namespace}`;
    const session = await sqlSession(fixture);
    await session.createFenceTable();
    await session.query(`CREATE TABLE ${table} (balance int)`);
    await session.query(`INSERT INTO ${table} VALUES (0)`);
    const locks = await fixture.connect({ namespace: 'fencepost' });
    const first = startScript(fixture, 'test/stores/sql/frozen-holder.mjs', [fixture.url(), table, guard]);
    await first.prints(/read/);
    await locks.withLock(table, (lock) =>
      session.transaction(async () => {
        if (guard === 'fence') await session.fence(lock);
        await session.query(`UPDATE ${table} SET balance = balance + 100`);
      }),
    );
    first.child.kill('SIGCONT');
    const { stdout } = await first.result;
    return [stdout.split('\n')[1], (await session.query(`SELECT balance FROM ${table}`))[0].balance];
  }

  check('a holder that is frozen past its lease gets StaleTokenError, and the data is intact', async (fixture) => {
    expect(await freezeAndOvertake(fixture, 'fence')).toEqual(['StaleTokenError', 100]);
  });

  check("without the fence, the same holder wipes out its successor's update", async (fixture) => {
    expect(await freezeAndOvertake(fixture, 'none')).toEqual(['written', 1]);
  });

  check(
    'a fence passes an equal or greater token, name by name, and forgets one that was rolled back',
    async (fixture) => {
      const session = await sqlSession(fixture);
      const options = { table: fixture.namespace };
      await session.createFenceTable(options);
      await session.createFenceTable(options);
      const pass = (lock: object) => session.transaction(() => session.fence(lock, options));
      const names = ['a', 'A', 'a ', 'á', "';--\\?\0$1", '😀', '😁', 'x'.repeat(512)];
      for (const [index, name] of names.entries()) await pass({ name, token: Number.MAX_SAFE_INTEGER - index });
      for (const [index, name] of names.entries()) {
        await pass({ name, token: Number.MAX_SAFE_INTEGER - index });
        const error = await failureOf(pass({ name, token: Number.MAX_SAFE_INTEGER - index - 1 }));
        expect(error).toMatchObject({
          code: 'STALE_TOKEN',
          message: expect.stringContaining(`${2 ** 53 - 1 - index}`),
        });
      }

      const many = (b: number) => ({ tokens: new Map(Object.entries({ c: 9, b })) });
      await pass({ name: 'b', token: 5 });
      expect(await failureOf(pass(many(4)))).toMatchObject({ code: 'STALE_TOKEN' });
      await pass({ name: 'c', token: 1 });
      await pass(many(6));
      expect(await failureOf(pass({ name: 'c', token: 8 }))).toMatchObject({ code: 'STALE_TOKEN' });
      await pass({ tokens: new Map(Array.from({ length: 1000 }, (_, index) => [`many${index}`, index])) });
    },
  );

  check('a fence refuses to run outside a transaction, without its table, or for a shared lock', async (fixture) => {
    const session = await sqlSession(fixture);
    const options = { table: fixture.namespace };
    const lock = { name: 'job', token: 1 };
    const refusal = async (call: Promise<unknown>) => {
      const error = await failureOf(call);
      expect(error.code).toBe('LOCK_USAGE');
      return error.message;
    };
    expect(await refusal(session.transaction(() => session.fence(lock, options)))).toContain('createFenceTable');
    await session.createFenceTable(options);
    expect(await refusal(session.fence(lock, options))).toContain('outside a transaction');
    expect(await refusal(session.fence(lock, { table: 'a; DROP TABLE b' }))).toContain('letters');
    const reader = await (await fixture.connect()).acquire('job', { mode: 'shared' });
    expect(await refusal(session.fence(reader, options))).toContain('exclusive');
  });
}
