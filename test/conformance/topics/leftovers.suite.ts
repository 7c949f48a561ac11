import { expect } from 'vitest';
import type { Fixture } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import { spawnChild } from '../child.js';
import { SHORT, type Suite } from '../suite.js';

/** The allowance for records that belong to a client or a call, and not to a name. */
const FEW = 8;

const names = (count: number) => range(count).map((n) => `name ${n}`);

/** Records the store's size. `untilShrunk` waits for that size again, while one client does other work. */
async function recordSize(fixture: Fixture) {
  const locks = await fixture.connect(SHORT);
  const work = () => locks.withLock('other work', () => {});
  await work();
  const before = await fixture.size();
  const shrunk = async () => {
    await work();
    expect(await fixture.size()).toBeLessThanOrEqual(before + FEW);
    return true;
  };
  return {
    expectGrown: async () => expect(await fixture.size()).toBeGreaterThan(before + FEW),
    untilShrunk: () => until(shrunk, { timeoutMs: 30_000, everyMs: 250, what: 'the store to shrink' }),
  };
}

export function leftovers({ check, withProcesses }: Suite) {
  withProcesses("a killed client's claims are swept, though nobody asks for those names again", async (fixture) => {
    const size = await recordSize(fixture);
    const child = spawnChild(fixture, 'hold', { name: names(60) }, { options: SHORT });
    await child.event('held');
    await size.expectGrown();
    await child.kill();
    await size.untilShrunk();
  });

  check('expired `once` marks are swept, and others stay', async (fixture) => {
    const size = await recordSize(fixture);
    const locks = await fixture.connect();
    await locks.once('yearly', { keep: '365d' }, () => {});
    await Promise.all(names(40).map((name) => locks.once(name, { keep: '3s' }, () => {})));
    await size.expectGrown();
    await locks.close();
    await size.untilShrunk();
    expect(await (await fixture.connect()).once('yearly', { keep: '365d' }, () => {})).toEqual({
      ran: false,
      reason: 'done',
    });
  });

  check('released names leave nothing, and their tokens do not start again', async (fixture) => {
    const size = await recordSize(fixture);
    const locks = await fixture.connect();
    const held = await Promise.all(names(150).map((name) => locks.acquire(name)));
    await size.expectGrown();
    await Promise.all(held.map((lock) => lock.release()));
    await size.untilShrunk();
    for (const { name, token } of [held[0], held[149]])
      expect((await locks.acquire(name)).token).toBeGreaterThan(token);
  });

  check('calls that are refused, time out or are cancelled at any point leave nothing', async (fixture) => {
    const size = await recordSize(fixture);
    const [holder, locks] = await fixture.clients(2);
    const busy = await holder.acquire(names(20));
    const cancelledAfter = (ms: number) => ({ signal: AbortSignal.timeout(ms) });
    await Promise.allSettled(
      names(20).flatMap((name, index) => [
        locks.tryAcquire(name),
        locks.acquire(name, { wait: index + 1 }),
        locks.acquire(['free', name], cancelledAfter(index * 3)),
        locks.withLock(`free ${name}`, cancelledAfter(index), () => {}),
      ]),
    );
    await busy.release();
    await until(async () => (await holder.list()).length === 0, { everyMs: 100 });
    await size.untilShrunk();
  });

  check('clients that have closed leave nothing', async (fixture) => {
    const size = await recordSize(fixture);
    for (const name of names(FEW + 4)) {
      const locks = await fixture.connect();
      await locks.acquire(name);
      await locks.close();
    }
    await size.untilShrunk();
  });
}
