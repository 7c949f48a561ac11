import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { LockLostError, LockUsageError } from '../../../src/index.js';
import { aborted, background, deferred, within as inTime, promptly, range } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import { DISPATCHERS } from '../dispatchers.js';
import { NOISE_MS, type Suite } from '../suite.js';

const errorWith = (code: string, message: RegExp) => ({ code, message: expect.stringMatching(message) });

export function reentrancy({ check }: Suite) {
  check('a nested call enters with the same token, and its release keeps the lock', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    await locks.withLock('job', async (outer) => {
      const nested = () =>
        locks.withLock('job', { within: outer }, (within) => locks.withLock('job', { within }, ({ token }) => token));
      expect(await promptly(locks.withLock('another', nested))).toBe(outer.token);
      const joined = await promptly(locks.acquire('job', { within: outer }));
      expect(joined.token).toBe(outer.token);
      await joined.release();
      expect(await other.tryAcquire('job')).toBeNull();
      expect(outer.held).toBe(true);
    });
    await fixture.untilClaims('job', 0);
  });

  check('`within` takes a lock from acquire, and one that does not apply makes an ordinary call', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const [job, elsewhere, released] = await Promise.all(
      ['job', 'elsewhere', 'old'].map((name) => locks.acquire(name)),
    );
    await released.release();
    expect(await promptly(locks.withLock('job', { within: job }, ({ token }) => token))).toBe(job.token);
    for (const within of [undefined, elsewhere]) expect(await locks.tryAcquire('job', { within })).toBeNull();
    expect((await locks.acquire('old', { within: released })).token).toBeGreaterThan(released.token);
    await expect(other.acquire('job', { within: job })).rejects.toThrow(LockUsageError);
  });

  check('only `reentrant: true` joins by context, and only a withLock that has set it', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const join = (name: string, client = locks) => client.tryAcquire(name, { reentrant: true });
    await locks.acquire('a');
    expect(await join('a')).toBeNull();
    expect(await locks.withLock('b', { reentrant: false }, () => join('b'))).toBeNull();
    await locks.withLock('c', async ({ token }) => {
      expect(await locks.tryAcquire('c')).toBeNull();
      expect(await locks.tryAcquire('c', { reentrant: false })).toBeNull();
      expect(await join('c', other)).toBeNull();
      await using joined = await join('c');
      expect(joined?.token).toBe(token);
    });
  });

  for (const [route, makeDispatcher] of Object.entries(DISPATCHERS)) {
    check(`a second caller that arrives through ${route} waits, and no update is lost`, async (fixture) => {
      const locks = await fixture.connect();
      const dispatcher = makeDispatcher();
      const [arrived, finish] = [deferred(), deferred()];
      let balance = 0;
      const first = background(
        locks.withLock('account', async ({ token }) => {
          const read = balance;
          await dispatcher.useAsHolder();
          await finish;
          balance = read + 1;
          return token;
        }),
      );
      const second = background(
        dispatcher.submit(() => {
          arrived.resolve();
          return locks.withLock('account', ({ token }) => ++balance && token);
        }),
      );
      await arrived;
      await until(async () => second.settledAt || (await fixture.inspect('account')).waiters.length === 1);
      finish.resolve();
      const [firstToken, secondToken] = await Promise.all([first, second]);
      expect(balance).toBe(2);
      expect(secondToken).toBeGreaterThan(firstToken);
    });
  }

  check('a call that waits for its own caller ends in an error that names `within`', async (fixture) => {
    const locks = await fixture.connect({ lease: 4000 });
    await locks.withLock('job', async () => {
      const hint = /`within`.*`reentrant: false`/;
      await expect(locks.acquire('job', { wait: 0 })).rejects.toMatchObject(errorWith('LOCK_BUSY', hint));
      await expect(inTime(4000 + NOISE_MS, locks.acquire('job'))).rejects.toMatchObject(errorWith('LOCK_USAGE', hint));
      await fixture.untilClaims('job', 1);
    });
  });

  check('parallel nested calls take turns if exclusive, and overlap if shared', async (fixture) => {
    const locks = await fixture.connect();
    let inside = 0;
    const write = async () => {
      expect(++inside).toBe(1);
      await sleep(5);
      inside--;
    };
    await locks.withLock('job', (within) => Promise.all(range(4).map(() => locks.withLock('job', { within }, write))));

    const read = () => {
      inside++;
      return until(() => inside === 3);
    };
    const readTogether = (within) =>
      Promise.all(range(3).map(() => locks.withLock('job', { mode: 'shared', within }, read)));
    for (const mode of ['shared', 'exclusive'] as const) {
      inside = 0;
      await locks.withLock('job', { mode }, readTogether);
    }
  });

  check('the outer release waits for a nested holder', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const [entered, finish] = [deferred<any>(), deferred()];
    const outer = background(
      locks.withLock('job', async (within) => {
        background(locks.withLock('job', { within }, (lock) => entered.resolve(lock) ?? finish));
        await entered;
      }),
    );
    const nested = await entered;
    expect(await other.tryAcquire('job', { wait: 1000 })).toBeNull();
    expect([nested.held, outer.settledAt]).toEqual([true, undefined]);
    finish.resolve();
    await promptly(outer);
    await fixture.untilClaims('job', 0);
  });

  check('after a loss a nested call throws, and the outer release waits for no nested holder', async (fixture) => {
    const locks = await fixture.connect();
    let late: unknown;
    const outer = locks.withLock('job', { maxHold: 500 }, async (within) => {
      const nested = await locks.acquire('job', { within });
      await Promise.all([aborted(within.signal), aborted(nested.signal)]);
      late = await locks.withLock('job', { within }, () => 'entered').catch((error) => error);
    });
    await expect(promptly(outer)).rejects.toThrow(LockLostError);
    expect(late).toBeInstanceOf(LockLostError);
    await fixture.untilClaims('job', 0);
  });

  check('a task that outlives the callback queues like anyone else', async (fixture) => {
    const [locks, other] = await fixture.clients(2);
    const resume = deferred();
    const { task } = await locks.withLock('job', (within) => ({
      task: resume.then(() => locks.acquire('job', { within })),
    }));
    const between = await other.acquire('job');
    const { entered } = await fixture.enqueue('job', () => resume.resolve() ?? task);
    await between.release();
    expect((await promptly(entered)).token).toBeGreaterThan(between.token);
  });

  check('an upgrade, or an array that the lock holds only part of, is refused at once', async (fixture) => {
    const locks = await fixture.connect();
    const upgrade = locks.withLock('doc', { mode: 'shared' }, (within) => locks.acquire('doc', { within }));
    await expect(promptly(upgrade)).rejects.toThrow(LockUsageError);
    await expect(promptly(locks.withLock('a', (within) => locks.acquire(['a', 'b'], { within })))).rejects.toThrow(
      LockUsageError,
    );
    await locks.withLock(['a', 'b', 'c'], async (within) => {
      const { tokens } = within;
      expect(await promptly(locks.withLock('b', { within }, ({ token }) => token))).toBe(tokens.get('b'));
      expect(await promptly(locks.withLock(['c', 'a'], { within }, (lock) => lock.tokens.get('c')))).toBe(
        tokens.get('c'),
      );
    });
  });
}
