import { expect } from 'vitest';
import { StoreUnavailableError } from '../../../src/index.js';
import type { Fixture } from '../../support/fixture.js';
import { background, promptly } from '../../support/helpers.js';
import type { TcpProxy } from '../../support/proxy.js';
import { until } from '../../support/until.js';
import { observed } from '../observed.js';
import { SHORT, type Suite } from '../suite.js';

/** Short enough to wait out, and long enough for a busy machine to see a claim before it expires. */
const MEDIUM = { lease: 4000 };

/**
 * Waits until the proxy holds a request that names this lock, as text or as the hex that SQL stores send. Earlier ones
 * pass: if background calls have all of a driver's pooled connections, that request follows a new one's handshake.
 */
function untilRequested(proxy: TcpProxy, name: string) {
  return until(() => {
    const isHeld = [name, Buffer.from(name).toString('hex')].some((text) => proxy.isHolding(text, 'requests'));
    if (!isHeld) proxy.pass('requests');
    return isHeld;
  });
}

/** Under `hold`, passes one round trip at a time, until the name has a holder and the reply that says so is held. */
async function untilGrantIsHeld(fixture: Fixture, proxy: TcpProxy, name: string) {
  for (;;) {
    await until(() => proxy.backlog() > 0);
    const replies = proxy.backlog('replies');
    const { holders } = await fixture.inspect(name);
    if (holders.length > 0) return until(() => proxy.backlog('replies') > 0);
    // Only replies from before that read are known not to be the grant.
    if (proxy.backlog('replies') === replies) proxy.pass(replies > 0 ? 'replies' : 'requests');
  }
}

export function lateMessages({ withNetwork }: Suite) {
  withNetwork(
    'a renewal that arrives after another client has taken and released the lock does not revive it',
    async (fixture) => {
      const { locks, proxy, watch } = await observed(fixture, SHORT);
      const rival = await fixture.connect();
      const lock = await locks.acquire('job');
      proxy.hold('requests');
      await watch('renew').begun();
      await until(() => proxy.backlog() > 0);
      proxy.hold();
      await rival.withLock('job', () => expect(lock.held).toBe(false));
      proxy.heal();
      await locks.withLock('back again', () => {});
      await fixture.untilClaims('job', 0);
      expect(await rival.tryAcquire('job')).not.toBeNull();
      expect([lock.held, lock.signal.aborted]).toEqual([false, true]);
    },
  );

  // A store without wake-ups grants only in a reply.
  for (const way of ['a reply', 'a wake-up']) {
    withNetwork(`a grant that arrives after the lease, in ${way}, is not accepted`, async (fixture) => {
      const rival = await fixture.connect();
      await fixture.inspect('job');
      const [locks, proxy] = await fixture.proxied({ ...MEDIUM, label: 'late' });
      let entered;
      if (way === 'a reply') {
        proxy.hold();
        entered = background(locks.acquire('job'));
        await untilGrantIsHeld(fixture, proxy, 'job');
      } else {
        const first = await rival.acquire('job');
        ({ entered } = await fixture.enqueue('job', () => locks.acquire('job')));
        proxy.hold('replies');
        await first.release();
      }
      await until(() => proxy.backlog('replies') > 0);
      proxy.hold();
      expect((await fixture.untilClaims('job', 1)).holders[0].label).toBe('late');
      const second = await rival.acquire('job');
      proxy.heal();
      await fixture.untilClaims('job', 1, 1);
      expect(entered.settledAt).toBeUndefined();
      await second.release();
      expect((await promptly<any>(entered)).token).toBeGreaterThan(second.token);
    });
  }

  for (const route of ['before its undo', 'after its undo']) {
    withNetwork(`a request that timed out, and reaches the store ${route}, leaves no claim`, async (fixture) => {
      const { locks, proxy, watch } = await observed(fixture);
      const kept = await locks.acquire('kept');
      const undo = watch('remove', 'abandon');
      proxy.hold('requests');
      const call = background(locks.acquire('job', { wait: 400 }));
      await untilRequested(proxy, 'job');
      await expect(call).rejects.toThrow(StoreUnavailableError);
      const deliver = route === 'after its undo' ? proxy.strand() : undefined;
      proxy.heal();
      await undo.answered();
      await deliver?.();

      await fixture.untilClaims('job', 0);
      await promptly((await fixture.connect()).acquire('job'));
      expect(kept.held).toBe(true);
    });
  }

  withNetwork('a request that is sent again, and then arrives twice, makes one claim', async (fixture) => {
    const [locks, proxy] = await fixture.proxied();
    proxy.hold('requests');
    const call = background(locks.acquire('job'));
    await untilRequested(proxy, 'job');
    const deliver = proxy.strand();
    await (await call).release();
    await deliver();
    await fixture.untilClaims('job', 0);
    await promptly((await fixture.connect()).acquire('job'));
  });

  withNetwork('a release that arrives late does not free a later lock of the same client', async (fixture) => {
    const { locks, proxy, watch } = await observed(fixture);
    const first = await locks.acquire('job');
    const removal = watch('remove');
    proxy.hold('requests');
    background(first.release());
    await removal.begun();
    // Every store's release is longer than this. HTTP/2's acknowledgements, which get no answer, are shorter.
    await until(() => proxy.backlog() >= 40);
    const deliver = proxy.strand();
    const second = await promptly(locks.acquire('job'));
    await deliver();
    expect((await fixture.untilClaims('job', 1)).holders[0].id).toBe(second.id);
    expect(await (await fixture.connect()).tryAcquire('job')).toBeNull();
  });

  withNetwork('an acquire whose reply is lost does not wait behind its own claim', async (fixture) => {
    const [locks, proxy] = await fixture.proxied();
    await fixture.inspect('job');
    proxy.hold();
    const call = background(locks.acquire('job'));
    await untilGrantIsHeld(fixture, proxy, 'job');
    proxy.reset();
    proxy.heal();
    const lock = await promptly(call);
    expect((await fixture.untilClaims('job', 1)).holders[0]).toMatchObject({ id: lock.id, token: lock.token });
  });

  withNetwork('a renewal in flight during release causes no loss, and brings no claim back', async (fixture) => {
    const { locks, proxy, watch } = await observed(fixture, MEDIUM);
    const lock = await locks.acquire('job');
    const { signal } = lock;
    const removal = watch('remove');
    proxy.hold('requests');
    const renewal = await watch('renew').begun();
    const released = lock.release();
    await removal.begun();
    proxy.heal();
    await released;
    await until(() => renewal.state !== 'pending');
    // Any effect of that renewal is over by the end of the next one.
    await watch('renew').answered();
    expect(await fixture.inspect('job')).toMatchObject({ holders: [], waiters: [] });
    expect(signal.aborted).toBe(false);
  });

  withNetwork('a release that lands before the waiter gets its reply lets it in promptly', async (fixture) => {
    const holder = await fixture.connect();
    // Joining a queue can take several round trips, so the release is tried before the reply to each.
    for (let replies = 0; ; replies++) {
      const name = `job ${replies}`;
      const lock = await holder.acquire(name);
      const { locks, proxy, watch } = await observed(fixture);
      const add = watch('add');
      const untilReply = () => until(() => proxy.backlog() > 0 || add.isAnswered());
      proxy.hold('replies');
      const entered = background(locks.acquire(name));
      await untilReply();
      for (let passed = 0; passed < replies; passed++) {
        proxy.pass('replies');
        await untilReply();
      }
      const hasHeard = add.isAnswered();
      await lock.release();
      proxy.heal();
      await promptly(entered);
      await locks.close();
      if (hasHeard) return expect(replies).toBeGreaterThan(0);
    }
  });
}
