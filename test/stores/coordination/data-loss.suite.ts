import { expect, test } from 'vitest';
import type { Store } from '../../../src/store/contract.js';
import { checksOn, untilClaims } from '../../support/fixture.js';
import { background, range } from '../../support/helpers.js';
import type { TestEnsemble } from '../../support/servers/ensemble.js';
import { until } from '../../support/until.js';

export interface Restorable {
  factory(options: { hosts: string }): Store;
  /** Takes a backup, and gives a function that restarts the server from it. */
  backUp(): Promise<() => Promise<unknown>>;
}

/** Running clients of a server that is rebuilt, or restored from a backup. */
export function dataLossTests(store: () => TestEnsemble, server: Restorable) {
  const check = checksOn(store, test);

  check('after a rebuild the holder is told, the waiter enters on a new claim, and reading works', async (fixture) => {
    const viewer = await fixture.bareConnection(server.factory({ hosts: `127.0.0.1:${store().ports[0]}` }));
    const holder = await fixture.connect({ lease: '6s' });
    const waiter = await fixture.connect({ lease: '8s' });
    // Puts the revision or zxid beyond any that the new server will reach.
    for (let turn = 0; turn < 100; turn++) await holder.withLock('x', () => {});
    const held = await holder.acquire('x');
    const next = background(waiter.acquire('x'));
    await until(async () => (await viewer.read('x', 2)).length === 2);

    await store().restartEmpty();
    const lock = await next;
    expect(await until(() => viewer.read('x', 2))).toMatchObject([{ id: lock.id, token: lock.token }]);
    await until(() => held.signal.aborted);
    await held.release().catch(() => {});
    const again = background(holder.acquire('x'));
    await untilClaims(waiter, 'x', 1, 1);
    await lock.release();
    await again;
    expect(await holder.once('job', { keep: '1h' }, () => {})).toMatchObject({ ran: true });
    expect(await viewer.isUsed()).toBe(true);
  });

  check('after a restore, released claims that came back are removed, and lost ones are reported', async (fixture) => {
    const proxy = await fixture.proxy();
    const locks = await fixture.connect({ lease: '20s' }, proxy);
    const kept = await locks.acquire('kept');
    const released = await locks.acquire('released');
    const earlier = await locks.acquire('retaken');
    const restore = await server.backUp();
    await earlier.release();
    // On etcd this claim has the same key as the one in the backup.
    const retaken = await locks.acquire('retaken');
    await released.release();
    const added = await Promise.all(range(100).map((n) => locks.acquire(`added ${n}`)));

    proxy.refuse();
    await restore();
    const other = await fixture.connect();
    // ZooKeeper takes a session back only once its zxid has caught up.
    for (let turn = 0; turn < 30; turn++) await other.withLock('other', () => {});
    expect(await other.revoke('released', { token: released.token })).toBe(true);
    proxy.heal();

    await other.acquire('released', { wait: '15s' });
    await until(() => [retaken, ...added].every(({ signal }) => signal.aborted));
    await retaken.release().catch(() => {});
    expect(await other.tryAcquire('retaken')).not.toBeNull();
    expect(kept.held).toBe(true);
    expect(await other.tryAcquire('kept')).toBeNull();
  });
}
