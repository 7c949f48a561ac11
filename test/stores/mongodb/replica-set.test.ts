import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { expectRising } from '../../conformance/suite.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, sharedStore } from '../../support/fixture.js';
import { background, promptly, within } from '../../support/helpers.js';
import { LOOPBACK } from '../../support/ports.js';
import { startMongodb } from '../../support/servers/mongodb.js';
import { until } from '../../support/until.js';
import { ownClient } from './helpers.js';

describeNeeding('a MongoDB replica set of three', ['mongod'], () => {
  const set = sharedStore(() => startMongodb({ nodes: 3 }));
  const check = checksOn(set, test as never);
  const direct = (index: number) => `mongodb://${LOOPBACK}:${set().ports[index]}/app?directConnection=true`;

  check('a secondary answers nothing, even when it is the only server that the URL allows', async (fixture) => {
    const { records } = ownClient(fixture, { readPreference: 'secondary' }, direct(((await set().leader()) + 1) % 3));
    await expect(records.get('key')).rejects.toThrow(/primary/);
    await expect(records.put('key', '', undefined)).rejects.toThrow(/primary/);
  });

  check('a primary that cannot reach a majority confirms no read, no write and no refusal', async (fixture) => {
    const primary = await set().leader();
    const { records, db, name } = ownClient(fixture, { readConcernLevel: 'local', w: 1 }, direct(primary));
    const version = await records.put('key', 'old', undefined);
    const others = set().servers.filter((_, index) => index !== primary);
    for (const server of others) server.freeze();
    try {
      // By itself, the server still says that a condition has failed.
      const refusal = { q: { _id: 'key', version: 'other' }, u: { $set: { value: '' } } };
      const reply = await db.command({ update: name, updates: [refusal], writeConcern: { w: 'majority' } });
      expect([reply.n, reply.writeConcernError]).toEqual([0, undefined]);
      const calls: Promise<unknown>[] = [records.put('key', '', 'other'), records.delete('key', 'other')];
      await Promise.race([Promise.allSettled(calls), sleep(300)]);
      calls.push(
        records.get('key'),
        records.list(''),
        sleep(50).then(() => records.put('key', '', version)),
      );
      expect((await Promise.allSettled(calls)).map(({ status }) => status)).toEqual(Array(5).fill('rejected'));
    } finally {
      for (const server of others) server.thaw();
      await set().untilHealthy();
    }
  });

  check('when the primary is killed, a holder keeps its lock or is told first, and tokens rise', async (fixture) => {
    const [patient, hasty, waiter, ...workers] = await Promise.all([
      fixture.connect(),
      // Shorter than an election.
      fixture.connect({ lease: 1500 }),
      fixture.connect(),
      fixture.connect(),
      fixture.connect(),
    ]);
    const kept = await patient.acquire('kept');
    const afterKept = await fixture.enqueue('kept', () => waiter.acquire('kept'));
    const lost = await hasty.acquire('lost');
    const afterLost = background(waiter.withLock('lost', ({ token }) => ({ told: lost.signal.aborted, token })));

    const tokens: number[] = [];
    let [inside, isRunning] = [0, true];
    const working = workers.map(async (locks) => {
      while (isRunning) {
        await locks.withLock('hot', async ({ token }) => {
          expect(++inside).toBe(1);
          tokens.push(token);
          await sleep(2);
          inside--;
        });
      }
    });
    await until(() => tokens.length > 5);
    const old = await set().leader();
    await set().servers[old]!.kill();
    expect(await set().leader()).not.toBe(old);
    const before = tokens.length;
    await until(() => tokens.length > before + 10, { timeoutMs: 30_000 });
    isRunning = false;
    await Promise.all(working);
    expectRising(tokens);

    const next = await within(20_000, afterLost);
    expect([next.told, next.token > lost.token]).toEqual([true, true]);
    expect([kept.held, afterKept.entered.settledAt]).toEqual([true, undefined]);
    expect((await fixture.inspect('kept')).holders).toMatchObject([{ id: kept.id, token: kept.token }]);
    await kept.release();
    expect((await promptly(afterKept.entered)).token).toBeGreaterThan(kept.token);

    const { findings } = await waiter.diagnose();
    expect(findings).toMatchObject([{ level: 'warning', problem: expect.stringContaining(`:${set().ports[old]}`) }]);
  });
});
