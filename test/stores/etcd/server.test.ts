import { expect, onTestFinished, test, vi } from 'vitest';
import { EtcdClient } from '../../../src/clients/etcd/client.js';
import { put, remove, txn } from '../../../src/clients/etcd/requests.js';
import { Watches } from '../../../src/clients/etcd/watches.js';
import { etcdStore } from '../../../src/entries/etcd.js';
import type { LockOptions } from '../../../src/index.js';
import { EtcdLease } from '../../../src/stores/coordination/etcd/lease.js';
import { EtcdQueues } from '../../../src/stores/coordination/etcd/queues.js';
import { ensembleFromOptions } from '../../../src/stores/coordination/options.js';
import * as timersModule from '../../../src/util/timers.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, Fixture, LONG, randomLeaseId, sharedStore, untilClaims } from '../../support/fixture.js';
import { background, range } from '../../support/helpers.js';
import { launch } from '../../support/launch.js';
import { programPath } from '../../support/programs.js';
import { base64, startEtcd } from '../../support/servers/etcd.js';
import { until } from '../../support/until.js';
import { Meter, oneServerTests } from '../coordination/one-server.suite.js';

describeNeeding('one etcd member', ['etcd', 'etcdctl'], () => {
  const store = sharedStore(() => startEtcd());
  const check = checksOn(store, test);
  const folder = (path: string) => ({ key: base64(`${path}/`), range_end: base64(`${path}0`) });

  function meter() {
    const meter = new Meter();
    const { call } = EtcdClient.prototype;
    const spy = vi.spyOn(EtcdClient.prototype, 'call').mockImplementation(function (this: EtcdClient, request) {
      return meter.count(call.call(this, request));
    });
    onTestFinished(() => spy.mockRestore());
    return meter;
  }

  oneServerTests(store, {
    meter,
    queueWatchCount: 1,
    async addSilentClaim(path, limit) {
      const key = base64(`${path}/${randomLeaseId()}-0-s${limit}`);
      await store().post('kv/put', { key, value: base64('{"seq":1}') });
      return () => store().post('kv/deleterange', { key });
    },
    watches: async () => ({
      set: await store().metric('etcd_debugging_mvcc_watcher_total'),
      fired: await store().metric('etcd_debugging_mvcc_events_total'),
    }),
    lease: EtcdLease.prototype,
    queues: EtcdQueues.prototype,
    factory: etcdStore,
    async deleteClaim(path, position = 0) {
      const { kvs } = await store().post('kv/range', { ...folder(path), sort_target: 'CREATE', sort_order: 'ASCEND' });
      await store().post('kv/deleterange', { key: kvs[position].key });
    },
    setFormat: (root, format) =>
      store().post('kv/put', { key: base64(`${root}/%fencepost/format`), value: base64(format) }),
  });

  check('it shares a queue with etcdctl lock', async (fixture) => {
    const { namespace } = fixture;
    const locks = await fixture.connect();
    await locks.once('order:42', { keep: '1h' }, () => {});
    const first = await locks.acquire('order:42');
    const args = [`--endpoints=127.0.0.1:${store().ports[0]}`, 'lock', `/${namespace}/order:42`];
    const etcdctl = launch(programPath('etcdctl'), args);
    onTestFinished(() => void etcdctl.child.kill());
    await untilClaims(locks, 'order:42', 1, 1);
    const second = background(locks.acquire('order:42', { mode: 'shared' }));
    await untilClaims(locks, 'order:42', 1, 2);
    expect(await locks.revoke('order:42', { token: first.token })).toBe(true);
    expect(etcdctl.output.stdout).toBe('');

    await first.release();
    const [, key] = await etcdctl.prints(/order:42\/(\w+)\n/);
    const [{ holders }] = (await locks.list()) as any;
    expect(holders).toMatchObject([{ mode: 'exclusive', id: key, label: 'another library' }]);
    await expect(locks.revoke('order:42', { token: holders[0].token })).rejects.toMatchObject({ code: 'LOCK_USAGE' });
    expect(await locks.tryAcquire('order:42')).toBeNull();
    expect(second.value).toBeUndefined();

    etcdctl.child.kill('SIGINT');
    expect((await second).token).toBeGreaterThan(holders[0].token);
  });

  check('a waiter whose watch starts after a compaction goes on waiting, then enters', async (fixture) => {
    const proxy = await fixture.proxy();
    const holder = await fixture.connect();
    const waiter = await fixture.connect({}, proxy);
    const [kept, freed] = await Promise.all([holder.acquire('kept'), holder.acquire('freed')]);
    const [behindKept, behindFreed] = ['kept', 'freed'].map((name) => background(waiter.acquire(name)));
    await until(async () => (await store().metric('etcd_debugging_mvcc_watcher_total')) === 2);

    proxy.refuse();
    await freed.release();
    const { header } = await store().post('kv/put', { key: base64('later') });
    await store().post('kv/compaction', { revision: header.revision, physical: true });
    proxy.heal();
    await behindFreed!;
    expect(behindKept!.value).toBeUndefined();
    await kept.release();
    await behindKept!;
  });

  check('a client uses its keys again, and those behind it tell the new claim from the old', async (fixture) => {
    const { namespace } = fixture;
    const [first, second] = await fixture.clients(2);
    const keys = new Set<string>();
    const takeTurns = async (locks: typeof first) => {
      for (let turn = 0; turn < 50; turn++) {
        await locks!.withLock('x', async () => {
          for (const { key } of (await store().post('kv/range', folder(`/${namespace}/x`))).kvs) keys.add(key);
        });
      }
    };
    await Promise.all([takeTurns(first), takeTurns(second)]);
    expect(keys.size).toBe(2);
  });

  check('a watch that has fired serves the next wait for the same key, unless that key has gone', async (fixture) => {
    const client = new EtcdClient(ensembleFromOptions({ hosts: `127.0.0.1:${store().ports[0]}` }, 0), 30_000);
    const watches = new Watches(client);
    fixture.onEnd(() => client.close());
    const key = `/${fixture.namespace}/key`;
    const write = async (operation: string) => (await client.call(txn([operation]))).revision;
    const started = () =>
      store().metric('grpc_server_msg_received_total{grpc_method="Watch",grpc_service="etcdserverpb.Watch"');
    await until(async () => (await store().metric('etcd_debugging_mvcc_watcher_total')) === 0);
    const before = await started();
    // The watch must not time out between turns, however slow the machine is.
    const timers = vi.spyOn(timersModule, 'setTimeout').mockImplementation(() => setTimeout(() => {}, 0));
    onTestFinished(() => timers.mockRestore());
    for (const _ of range(3)) {
      const created = await write(put(key, ''));
      const { result } = watches.watch(key, { created, seenAt: created });
      await until(async () => (await store().metric('etcd_debugging_mvcc_watcher_total')) === 1);
      await write(remove(key));
      expect(await result).toMatchObject({ isGone: true });
    }
    expect((await started()) - before).toBe(1);

    const created = await write(put(key, ''));
    const missed = watches.watch(key, { created, seenAt: created });
    await write(remove(key));
    await missed.result;
    expect(await watches.watch(key, { created, seenAt: created }).result).toMatchObject({ isGone: true });
  });

  check('a waiter whose lease was revoked by hand queues again on a new one', async (fixture) => {
    const { namespace } = fixture;
    const [holder, waiter] = await fixture.clients(2, { lease: '10m' });
    const held = await holder!.acquire('x');
    const next = background(waiter!.acquire('x'));
    await untilClaims(holder!, 'x', 1, 1);
    const { kvs } = await store().post('kv/range', folder(`/${namespace}/x`));
    await store().post('lease/revoke', {
      ID: kvs.find((pair: any) => Number(pair.create_revision) > held.token).lease,
    });
    await held.release();
    const { id } = await next;
    expect((await holder!.inspect('x')).holders).toMatchObject([{ id }]);
  });

  check(
    'a reader joins other readers without reading them, but not past a writer or an older reader',
    async (fixture) => {
      const [many, one, writer] = await fixture.clients(3, LONG);
      const counts = meter();
      const shared = { mode: 'shared' } as const;
      const readers = await Promise.all(range(200).map(() => many!.acquire('x', shared)));
      await one!.withLock('x', shared, () => {});
      expect(counts.keys).toBe(0);
      expect(new Set(readers.map(({ token }) => token)).size).toBe(200);

      await store().post('kv/put', {
        key: base64(`/${fixture.namespace}/x/${randomLeaseId()}-0-r`),
        value: base64('{}'),
      });
      await one!.withLock('x', shared, () => {});
      background(writer!.acquire('x'));
      await untilClaims(one!, 'x', 201, 1);
      expect(await one!.tryAcquire('x', shared)).toBeNull();
    },
  );

  test.for<[LockOptions, LockOptions]>([
    [{}, {}],
    [{ limit: 3 }, { limit: 3 }],
    [{ limit: 12 }, { limit: 12 }],
    [{}, { mode: 'shared' }],
  ])('joining and leaving a long queue reads few of its keys: %j, then %j', async ([ahead, kind], context) => {
    const fixture = new Fixture(context, store());
    const [busy, ...others] = await fixture.clients(5, LONG);
    const held = await Promise.all(range(ahead.limit ?? 1).map(() => busy!.acquire('x', ahead)));
    const calls: Promise<unknown>[] = range(600).map(() => busy!.withLock('x', ahead, () => {}));
    await fixture.untilClaims('x', held.length, 600);
    await busy!.tryAcquire('x');
    const counts = meter();
    const watchers = () => store().metric('etcd_debugging_mvcc_watcher_total');
    const entered: number[] = [];
    for (const locks of others) {
      const before = await watchers();
      calls.push(locks.withLock('x', kind, ({ token }) => entered.push(token)));
      await until(async () => (await watchers()) > before);
    }
    expect(counts.keys / others.length).toBeLessThan(150);
    expect(entered).toEqual([]);
    await Promise.all([...held.map((lock) => lock.release()), ...calls]);
    expect(entered).toHaveLength(4);
  });

  check('a waiter in a long queue keeps its place when its reads fail, and does not enter', async (fixture) => {
    const [holder, busy, late] = await fixture.clients(3, LONG);
    const held = await holder!.acquire('x');
    const cancel = new AbortController();
    for (const _ of range(100)) background(busy!.acquire('x', { signal: cancel.signal }));
    await fixture.untilClaims('x', 1, 100);
    const reads = vi.spyOn(EtcdQueues.prototype, 'readNear').mockRejectedValue(new Error('overloaded'));
    onTestFinished(() => reads.mockRestore());
    const { entered } = await fixture.enqueue('x', () => late!.acquire('x'));
    const { id } = (await holder!.inspect('x')).waiters.at(-1)!;
    await until(() => reads.mock.calls.filter(([[claim]]) => claim!.request.seq === 1).length > 1);
    reads.mockRestore();
    await until(async () => (await store().metric('etcd_debugging_mvcc_watcher_total')) === 2);

    // Every claim that it has read leaves, but the holder is not among those.
    cancel.abort();
    await fixture.untilClaims('x', 1, 1);
    await until(async () => entered.value || (await store().metric('etcd_debugging_mvcc_watcher_total')) === 1);
    expect(await late!.tryAcquire('x')).toBeNull();
    expect(entered.value).toBeUndefined();
    await held.release();
    expect((await entered).id).toBe(id);
  });

  check('a writer behind a reader of its own client waits for the readers that it has not read', async (fixture) => {
    const [writer, reader, locks] = await fixture.clients(3, LONG);
    const shared = { mode: 'shared' } as const;
    const held = await writer!.acquire('x');
    const { entered: unread } = await fixture.enqueue('x', () => reader!.acquire('x', shared));
    const many = range(80).map(() => writer!.withLock('x', shared, () => {}));
    await fixture.untilClaims('x', 1, 81);
    const { entered: own } = await fixture.enqueue('x', () => locks!.acquire('x', shared));
    await until(async () => (await store().metric('etcd_debugging_mvcc_watcher_total')) >= 2);
    const { entered: last } = await fixture.enqueue('x', () => locks!.acquire('x'));
    await Promise.all([held.release(), ...many]);
    await (await own).release();
    await until(async () => last.value || (await store().metric('etcd_debugging_mvcc_watcher_total')) === 1);
    expect(await locks!.tryAcquire('x')).toBeNull();
    expect(last.value).toBeUndefined();
    await (await unread).release();
    await last;
  });

  check('a listing reads no marks, and finds the names that sort on either side of them', async (fixture) => {
    const locks = await fixture.connect(LONG);
    await Promise.all(range(20).map((n) => locks.once(`${randomLeaseId()}-${n}-`, { keep: '1h' }, () => {})));
    const names = ['!', '%', '&', 'z'];
    await locks.acquire(names);
    const counts = meter();
    expect((await locks.list()).map(({ name }) => name)).toEqual(names);
    expect(counts.keys).toBe(names.length);
  });

  check('a lease is rounded up to whole seconds', async (fixture) => {
    expect((await fixture.connect({ lease: '2.1s' })).lease).toBe(3000);
  });

  check('a listing of several pages has each claim once', async (fixture) => {
    const locks = await fixture.connect();
    const names = range(1000).map((n) => `é${n}`);
    for (let reader = 0; reader < 3; reader++) await locks.acquire(names, { mode: 'shared' });
    const listing = await locks.list({ prefix: 'é' });
    expect(listing.map(({ holders }) => holders.length)).toEqual(names.map(() => 3));
  });

  check('an election, which starts leases afresh, neither prolongs a mark nor ends it early', async (fixture) => {
    const { namespace } = fixture;
    const locks = await fixture.connect();
    const run = async (name: string, keep: string) => (await locks.once(name, { keep }, () => {})).ran;
    await run('kept', '1h');
    const withOneMark = await store().size(namespace);
    await Promise.all([run('over', '2h'), run('forgotten', '3h')]);
    // As if those two had been made hours ago, and their leases had been started afresh ever since.
    for (const { key, value, lease } of (await store().post('kv/range', folder(`/${namespace}/%fencepost`))).kvs) {
      const text = atob(value);
      if (!/"keepMs":(72|108)00000/.test(text)) continue;
      const earlier = btoa(atob(key).replace(/due\/\d+/, `due/${'0'.repeat(16)}`));
      await store().post('kv/put', { key: earlier, value: base64(text.replace(/"until":\d+/, '"until":0')), lease });
    }
    expect(await run('over', '2h')).toBe(false);

    await store().servers[0]!.restart();
    expect([await run('over', '1ms'), await run('kept', '1h')]).toEqual([true, false]);
    await (await fixture.connect()).close();
    await until(async () => (await store().size(namespace)) === withOneMark);
  });
});
