import { expect, vi } from 'vitest';
import { ask, type Check } from './stage.js';

/** These set this process's clocks, so they run one at a time. */
export function renewals(check: Check) {
  check('a renewal that arrives after a later one does not shorten the lease', async (stage) => {
    const [rival, { id, lease }] = [await stage.connect(), await stage.bareLease()];
    await lease.add([ask(1, 'job')]);
    const leaseAgo = { wall: Date.now() - 41_000, uptime: process.hrtime.bigint() - 41_000_000_000n };
    vi.spyOn(Date, 'now').mockReturnValue(leaseAgo.wall);
    vi.spyOn(process.hrtime, 'bigint').mockReturnValue(leaseAgo.uptime);
    const late = lease.renew([]);
    vi.restoreAllMocks();
    await late;
    if (!stage.url.startsWith('sqlite:')) {
      // As if the server's clock had jumped ahead, which alone must evict nobody.
      await (await stage.session()).query(`UPDATE ${stage.tables.leases} SET renewed_at = 0 WHERE id = '${id}'`);
    }
    expect(await rival.tryAcquire('job')).toBeNull();
  });
}
