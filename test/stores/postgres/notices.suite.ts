import { expect, vi } from 'vitest';
import { PostgresConnection } from '../../../src/clients/sql/postgres/connection.js';
import { type Check, claimRequest, type Fixture } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { until } from '../../support/until.js';

/** They watch the connection's class, so they cannot run together. */
export function notices(check: Check) {
  /** A lease that has had a notice, and so has been listening. */
  async function listener(fixture: Fixture) {
    const listen = vi.spyOn(PostgresConnection.prototype, 'listen');
    fixture.onEnd(() => listen.mockRestore());
    const [waiter, rival] = [await fixture.bareLease(), await fixture.bareLease()];
    await rival.lease.add([claimRequest(1, 'first')]);
    await waiter.lease.add([claimRequest(1, 'first')]);
    await rival.lease.remove([claimRequest(1, 'first')]);
    await until(() => waiter.granted.length === 1);
    await listen.mock.results[0]!.value;
    const connection = listen.mock.contexts[0] as PostgresConnection;
    // An UNLISTEN that goes with the query takes effect at the commit.
    const isListening = async () =>
      (await connection.query('BEGIN; COMMIT; SELECT pg_listening_channels()')).length > 0;
    return { ...waiter, rival: rival.lease, isListening, own: connection };
  }

  check('a waiter far back does not listen, and is woken once it is near the front', async (fixture) => {
    const { lease, rival, granted, isListening } = await listener(fixture);
    const [ahead, claim] = [range(2000).map((n) => claimRequest(n + 2, 'job')), claimRequest(2, 'job')];
    await rival.add(ahead);
    await lease.add([claim]);
    expect(await isListening()).toBe(false);
    await rival.remove(ahead.splice(0, 1995));
    await lease.check([claim]);
    await until(isListening);
    // A bare lease never polls.
    await rival.remove(ahead);
    await until(() => granted.length === 2);
    expect(await isListening()).toBe(false);
  });

  check('a lease with no waiter stops listening at a renewal, and its next append starts again', async (fixture) => {
    const { lease, rival, granted, isListening, own } = await listener(fixture);
    expect(await isListening()).toBe(true);
    await lease.renew([claimRequest(1, 'first')]);
    expect(await isListening()).toBe(false);

    await rival.add([claimRequest(2, 'job')]);
    const query = vi.spyOn(own, 'query');
    await lease.add([claimRequest(2, 'job')]);
    await rival.remove([claimRequest(2, 'job')]);
    await until(() => granted.length === 2);
    // LISTEN took no request of its own.
    expect(query.mock.calls).not.toContainEqual(['']);
  });

  check('a waiter listens again once its connection has been replaced', async (fixture) => {
    const { lease, rival, granted, own } = await listener(fixture);
    await rival.add([claimRequest(2, 'job')]);
    await lease.add([claimRequest(2, 'job')]);
    await own.query('SELECT pg_terminate_backend(pg_backend_pid())').catch(() => {});
    await until(() => own.channel === undefined);
    await until(() => lease.renew([]));
    await rival.remove([claimRequest(2, 'job')]);
    await until(() => granted.length === 2);
  });
}
