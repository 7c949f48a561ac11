// During a rolling upgrade, clients of format 1 run beside this version's. The two must never hold one lock together.

import { beforeAll, expect } from 'vitest';
import { parseStoreUrl } from '../../src/clients/url.js';
import { storeFromUrl } from '../../src/stores/index.js';
import { describeNeeding } from '../needs.js';
import { checksOn, sharedStore } from '../support/fixture.js';
import { background, now } from '../support/helpers.js';
import { until } from '../support/until.js';
import { connectOld, describeWithOldClients, LEASE } from './released.js';
import { FIRST_STORES } from './stores/index.js';

/** Longer than an old client needs to evict a lease that it takes for dead, and to open another of its own. */
const OLD_WAIT = '7s';

/** Old and new clients share these stores. The others shut old clients out. */
const STILL_FORMAT_1 = ['zookeeper', 'etcd'];

describeWithOldClients('a mixed fleet', () => {
  for (const [name, { needs, start }] of Object.entries(FIRST_STORES)) {
    describeNeeding(name, needs, () => {
      const server = sharedStore(() => start() as Promise<any>);
      const check = checksOn(() => server().url());
      // Compiling a store's modules must not count against the timeout of `connect`.
      beforeAll(() => storeFromUrl(parseStoreUrl(server().url().split('?')[0])));

      for (const options of [{}, { grace: 0 }]) {
        check(`a new client enters only after an old holder, with ${JSON.stringify(options)}`, async (fixture) => {
          const [holder, waiter] = await Promise.all([connectOld(fixture), connectOld(fixture)]);
          expect(await holder('once', 'done')).toBe(true);
          await holder('acquire', 'job');
          background(waiter('acquire', 'job'));
          await until(async () => (await holder('waiters', 'job')) === 1);

          const locks = await fixture.connect({ lease: LEASE, ...options });
          const entering = background(locks.acquire('job', { wait: '40s' }));
          if (STILL_FORMAT_1.includes(name)) {
            await fixture.untilClaims('job', 1, 2);
            await holder('release');
            await until(async () => (await waiter('grants')).length > 0);
            await waiter('release');
          }
          const lock = await entering;

          expect((await locks.once('done', { keep: '1h' }, () => {})).ran).toBe(false);
          for (const grant of [...(await holder('grants')), ...(await waiter('grants'))]) {
            expect(grant.heldAt).toBeLessThan(entering.settledAt!);
            expect(grant.token).toBeLessThan(lock.token);
          }
        });
      }

      check('no old client enters beside a new holder', async (fixture) => {
        const idle = await connectOld(fixture);
        await idle('acquire', 'job');
        await idle('release');
        const lock = await (await fixture.connect({ grace: 0 })).acquire('job');
        const enteredAt = now();

        const tries = [Promise.resolve(idle), connectOld(fixture)].map(async (old) =>
          (await old)('acquire', 'job', { wait: OLD_WAIT }),
        );
        for (const tried of await Promise.allSettled(tries)) expect(tried).toMatchObject({ status: 'rejected' });
        expect((await idle('grants')).filter(({ heldAt }) => heldAt > enteredAt)).toEqual([]);
        expect(lock.held).toBe(true);
        expect((await fixture.inspect('job')).holders).toMatchObject([{ token: lock.token }]);
      });
    });
  }
});
