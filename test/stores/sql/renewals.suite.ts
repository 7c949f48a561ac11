import { expect, vi } from 'vitest';
import { type Check, claimRequest } from '../../support/fixture.js';
import { sqlSession, tablesFor } from './helpers.js';

/** These set this process's clocks, so they run one at a time. */
export function renewals(check: Check) {
  check('a renewal that arrives after a later one does not shorten the lease', async (fixture) => {
    const [rival, { id, lease }] = [await fixture.connect(), await fixture.bareLease()];
    await lease.add([claimRequest(1, 'job')]);
    const leaseAgo = { wall: Date.now() - 41_000, uptime: process.hrtime.bigint() - 41_000_000_000n };
    vi.spyOn(Date, 'now').mockReturnValue(leaseAgo.wall);
    vi.spyOn(process.hrtime, 'bigint').mockReturnValue(leaseAgo.uptime);
    const late = lease.renew([]);
    vi.restoreAllMocks();
    await late;
    if (!fixture.url().startsWith('sqlite:')) {
      // As if the server's clock had jumped ahead, which alone must evict nobody.
      await (await sqlSession(fixture)).query(
        `UPDATE ${tablesFor(fixture).leases} SET renewed_at = 0 WHERE id = '${id}'`,
      );
    }
    expect(await rival.tryAcquire('job')).toBeNull();
  });
}
