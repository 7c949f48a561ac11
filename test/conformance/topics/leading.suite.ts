import { expect } from 'vitest';
import { aborted, background, deferred, promptly, range } from '../../support/helpers.js';
import { until } from '../../support/until.js';
import type { Child } from '../child.js';
import { spawnChild } from '../child.js';
import { expectRising, SHORT, type Suite } from '../suite.js';

export function leading({ check, withNetwork, withManyProcesses }: Suite) {
  withManyProcesses(
    'killing the leader 20 times gives 20 successors, with rising tokens and no overlap',
    async (fixture) => {
      const candidate = () => spawnChild(fixture, 'lead', { name: 'scheduler' }, { options: { lease: 1000 } });
      const children = range(2).map(candidate);
      const killedAt = new Map<Child, number>();
      const leads = (child: Child) => !killedAt.has(child) && child.events.at(-1)?.type === 'elected';
      const nextLeader = () => until(() => children.find(leads), { timeoutMs: 30_000 });

      for (const _ of range(20)) {
        const leader = await nextLeader();
        // Its successor is campaigning by now, so a store that let it in early would be caught.
        await until(async () => (await fixture.inspect('scheduler')).waiters.length > 0, { everyMs: 50 });
        killedAt.set(leader, await leader.kill());
        if (killedAt.size < 20) children.push(candidate());
      }
      await nextLeader();

      const terms = children
        .flatMap((child) =>
          child.all('elected').map(({ token, at }, term) => ({
            token,
            start: at,
            end: child.all('deposed')[term]?.at ?? killedAt.get(child) ?? Number.POSITIVE_INFINITY,
          })),
        )
        .sort((a, b) => a.start - b.start);
      expect(children.filter((child) => child.all('elected').length > 0)).toHaveLength(21);
      expectRising(terms.map(({ token }) => token));
      for (const [index, term] of terms.slice(1).entries()) expect(term.start).toBeGreaterThan(terms[index].end);
    },
  );

  withNetwork('a leader that is cut off ends its term before it starts another', async (fixture) => {
    const [locks, proxy] = await fixture.proxied(SHORT);
    const rival = await fixture.connect();
    const terms: any[] = [];
    const windDown = deferred();
    const leading = background(
      locks.lead('scheduler', async (lock) => {
        if (terms.push(lock) === 1) await aborted(lock.signal).then(() => windDown);
      }),
    );
    await until(() => terms.length === 1);
    proxy.refuse();
    const between = await rival.acquire('scheduler');
    expect(terms[0].signal.aborted).toBe(true);
    await between.release();
    proxy.heal();
    await locks.withLock('back again', () => {});
    expect(terms).toHaveLength(1);
    windDown.resolve();
    await leading;
    expectRising([terms[0].token, between.token, terms[1].token]);
  });

  check('a revoked leader campaigns again, even if its callback throws', async (fixture) => {
    const [locks, operator] = await Promise.all([fixture.connect(SHORT), fixture.connect()]);
    const tokens: number[] = [];
    await locks.lead('scheduler', async ({ token, signal }) => {
      if (tokens.push(token) > 1) return;
      await operator.revoke('scheduler', { token });
      await aborted(signal);
      signal.throwIfAborted();
    });
    expect(tokens).toHaveLength(2);
    expectRising(tokens);
  });

  check('lead ends when its callback returns or throws', async (fixture) => {
    const locks = await fixture.connect();
    const failure = new Error('bad schedule');
    await promptly(locks.lead('scheduler', () => {}));
    await expect(promptly(locks.lead('scheduler', () => Promise.reject(failure)))).rejects.toBe(failure);
    await fixture.untilClaims('scheduler', 0);
  });

  check(
    "its signal ends a campaign, or aborts the leader's lock and hands over after the callback",
    async (fixture) => {
      const [leader, follower, next] = await fixture.clients(3);
      const [stop, elected, told, windDown] = [new AbortController(), deferred(), deferred(), deferred()];
      let terms = 0;
      const work = async ({ signal }) => {
        terms++;
        elected.resolve();
        told.resolve(void (await aborted(signal)));
        await windDown;
      };
      const leading = background(leader.lead('scheduler', work, { signal: stop.signal }));
      await elected;
      const campaign = await fixture.enqueue('scheduler', () =>
        follower.lead('scheduler', work, { signal: stop.signal }),
      );
      const successor = await fixture.enqueue('scheduler', () => next.acquire('scheduler'));
      stop.abort();
      await promptly(Promise.all([told, campaign.entered]));
      await fixture.untilClaims('scheduler', 1, 1);
      expect([leading.settledAt, successor.entered.settledAt]).toEqual([undefined, undefined]);
      windDown.resolve();
      await promptly(Promise.all([leading, successor.entered]));
      expect(terms).toBe(1);
    },
  );
}
