// What only a faulty network causes, staged by calling the store's lease directly.

import assert from 'node:assert/strict';
import { randomId } from '../../store/random-id.js';
import { ignore } from '../../util/promises.js';
import { assertAbove, assertMatches } from '../assertions.js';
import { openBareLease } from '../bare-lease.js';
import { RECOVERY_MS, SHORT, type Suite } from '../suite.js';
import { now, within } from '../waiting.js';

const DETACHABLE = { isDetachable: true };
const HOUR_MS = 3_600_000;

export function leases({ check }: Suite): void {
  check('a lease that is not renewed keeps its lock for its length, and then loses it', async (fixture) => {
    const locks = await fixture.connect();
    const start = now();
    const { connection, lease, take } = await openBareLease(fixture, SHORT.lease);
    const { token } = await take('job');
    await connection.close();
    const next = await within(lease.leaseMs + RECOVERY_MS, locks.acquire('job'));
    assertAbove(now() - start, lease.leaseMs * 0.99);
    assertAbove(next.token, token);
  });

  check('a removal that comes again frees nothing', async (fixture) => {
    const { lease, take } = await openBareLease(fixture);
    const first = await take('job');
    await lease.remove([first]);
    const second = await take('job');
    await lease.remove([first]);
    assertMatches((await fixture.inspect('job')).holders, [{ token: second.token }]);
  });

  check('an add after the close of its lease leaves no claim', async (fixture) => {
    const { lease, request } = await openBareLease(fixture);
    await lease.close();
    await within(1000, lease.add([request('job')])).catch(ignore);
    assert.ok(await (await fixture.connect()).tryAcquire('job', { wait: 2000 }));
  });

  check('detach and adopt can be repeated, and the old owner no longer affects the claim', async (fixture) => {
    const [owner, adopter] = await Promise.all([openBareLease(fixture), openBareLease(fixture)]);
    const claim = await owner.take('job', { ...DETACHABLE, memo: 'order 42' });
    const to = { id: randomId(), ttlMs: HOUR_MS };
    assert.equal(await owner.lease.detach(claim, to), 'detached');
    assert.equal(await owner.lease.detach(claim, to), 'detached');
    await owner.lease.remove([claim]);

    const adopted = { ...adopter.request('job', DETACHABLE), token: claim.token };
    assert.equal(await adopter.lease.adopt(adopted, to.id), 'order 42');
    assert.equal(await adopter.lease.adopt(adopted, to.id), 'order 42');
    await owner.lease.detach(claim, to);
    await owner.lease.abandon([claim]);
    await owner.lease.close();
    assertMatches((await fixture.inspect('job')).holders, [{ token: claim.token, detachedUntil: undefined }]);
    assert.equal(await adopter.lease.renew([adopted]), true);
    await adopter.lease.remove([adopted]);
    await fixture.untilClaims('job', 0);
  });

  check('a detach that comes after the removal or the revocation of its claim moves nothing', async (fixture) => {
    const [{ lease, take }, operator] = await Promise.all([openBareLease(fixture), fixture.connect()]);
    const [removed, revoked] = [await take('removed', DETACHABLE), await take('revoked', DETACHABLE)];
    await lease.remove([removed]);
    assert.equal(await lease.detach(removed, { id: randomId(), ttlMs: HOUR_MS }), 'gone');
    assert.equal(await operator.revoke('revoked', { token: revoked.token }), true);
    assertMatches((await fixture.inspect('revoked')).holders, [{ revoked: true }]);
    assert.equal(await lease.detach(revoked, { id: randomId(), ttlMs: HOUR_MS }), 'revoked');
    await lease.remove([revoked]);
    await Promise.all([fixture.untilClaims('removed', 0), fixture.untilClaims('revoked', 0)]);
  });

  check("a late mark neither replaces a later holder's result nor undoes forget", async (fixture) => {
    const [{ lease, take }, locks] = await Promise.all([openBareLease(fixture), fixture.connect()]);
    const claim = await take('fill');
    await lease.remove([claim]);
    const late = { ...claim, keepMs: HOUR_MS, result: '"old"' };
    const fill = (): Promise<unknown> => locks.once('fill', { keep: '1h', share: true }, () => 'new');
    await fill();
    assert.deepEqual(await lease.mark([late]), [false]);
    assert.deepEqual(await fill(), { ran: false, reason: 'done', value: 'new' });
    await locks.forget('fill');
    assert.deepEqual(await lease.mark([late]), [false]);
    assert.deepEqual(await fill(), { ran: true, value: 'new' });
  });
}
