import { expect, test } from 'vitest';
import { Audit, NEWEST_CLAIMS } from '../../../src/stores/coordination/audit.js';
import { KeyedClaim } from '../../../src/stores/coordination/own-claim.js';
import type { OwnClaim } from '../../../src/stores/coordination/queues.js';
import { claimRequest } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';

/** A restore has lost every claim. The oldest is still listed, as on etcd when the backup has an earlier use of its key. */
function afterRestore(beforeRead: (claims: readonly OwnClaim[]) => unknown) {
  const claims = range(4 * NEWEST_CLAIMS).map((n) => new KeyedClaim(claimRequest(n + 1, `x${n}`), `${n}`, n, n));
  const queues = {
    reconcile: async () => claims.slice(1),
    async missing(page: readonly OwnClaim[]) {
      await beforeRead(page);
      return [...page];
    },
  };
  const audit = new Audit(queues, (claim) => Object.assign(claim, { state: 'leaving' }));
  return { run: () => audit.run(claims, false), unreported: () => claims.filter(({ state }) => state !== 'leaving') };
}

test('an audit finds a lost claim that is still listed, though its listing reports the newer ones first', async () => {
  const { run, unreported } = afterRestore((page) => page.length <= NEWEST_CLAIMS && new Promise(setImmediate));
  await run();
  expect(unreported()).toHaveLength(0);
});

test('an audit goes on past the claims that an earlier one reported before it failed', async () => {
  let reads = 0;
  const { run, unreported } = afterRestore((page) => {
    if (page.length <= NEWEST_CLAIMS && ++reads === 2) throw new Error('no answer');
  });
  await run();
  await run();
  expect(unreported()).toHaveLength(0);
});
