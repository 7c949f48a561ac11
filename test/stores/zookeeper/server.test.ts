import { expect, onTestFinished, test, vi } from 'vitest';
import { ServerConnection } from '../../../src/clients/zookeeper/connection.js';
import {
  Code,
  create,
  ErrorReply,
  getChildren,
  getData,
  type Request,
  remove,
  setData,
} from '../../../src/clients/zookeeper/requests.js';
import { ZookeeperSession } from '../../../src/clients/zookeeper/session.js';
import { zookeeperStore } from '../../../src/entries/zookeeper.js';
import { connect, createLocks } from '../../../src/index.js';
import { ensembleFromOptions } from '../../../src/stores/coordination/options.js';
import { ZookeeperLease } from '../../../src/stores/coordination/zookeeper/lease.js';
import { ZookeeperQueues } from '../../../src/stores/coordination/zookeeper/queues.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, randomLeaseId, sharedStore, untilClaims } from '../../support/fixture.js';
import { background, range } from '../../support/helpers.js';
import { launch, succeed } from '../../support/launch.js';
import { startZookeeper, ZOOKEEPER_NEEDS } from '../../support/servers/zookeeper.js';
import { until } from '../../support/until.js';
import { Meter, oneServerTests } from '../coordination/one-server.suite.js';
import { java } from './java.js';

describeNeeding('one ZooKeeper server', [...ZOOKEEPER_NEEDS, 'javac', '/usr/share/java/curator-recipes.jar'], () => {
  const seed = (folder: string) => succeed(...java('WornLock.java', folder));
  const store = sharedStore(() => startZookeeper({ seed, reapsContainers: false }));
  const check = checksOn(store, test);
  const host = () => `127.0.0.1:${store().ports[0]}`;
  const counter = async (name: string) => Number(RegExp(`zk_${name}\t(.*)`).exec(await store().command('mntr'))![1]);
  const byHand = async <T>(request: Request<T>) => {
    const session = new ZookeeperSession(ensembleFromOptions({ hosts: host() }, 0), 30_000, () => {});
    return session.call(request).finally(() => session.close());
  };

  function meter() {
    const meter = new Meter();
    const { call } = ServerConnection.prototype;
    const spy = vi.spyOn(ServerConnection.prototype, 'call').mockImplementation(function (
      this: ServerConnection,
      request,
    ) {
      return meter.count(call.call(this, request));
    });
    onTestFinished(() => spy.mockRestore());
    return meter;
  }

  oneServerTests(store, {
    queueWatchCount: 2,
    meter,
    async addSilentClaim(path, limit) {
      const session = new ZookeeperSession(ensembleFromOptions({ hosts: host() }, 0), 30_000, () => {});
      await session.call(create(`${path}/_c_${randomLeaseId()}-1-s${limit}-lock-`, 'sequential', 'world', '{"seq":1}'));
      return () => session.close();
    },
    watches: async () => ({ set: await counter('watch_count'), fired: await counter('sum_node_deleted_watch_count') }),
    lease: ZookeeperLease.prototype,
    queues: ZookeeperQueues.prototype,
    factory: zookeeperStore,
    async deleteClaim(path, position = 0) {
      const keys = (await byHand(getChildren(path))).sort((a, b) => Number(a.slice(-10)) - Number(b.slice(-10)));
      await byHand(remove(`${path}/${keys[position]}`));
    },
    setFormat: (root, format) => byHand(setData(`${root}/%fencepost`, format)),
  });

  check("it shares a queue with Curator's InterProcessMutex", async (fixture) => {
    const { namespace } = fixture;
    const locks = await fixture.connect();
    const curator = launch(...java('CuratorLock.java', host(), `/${namespace}/order:42`));
    onTestFinished(() => void curator.child.stdin!.end());
    const tell = (command: string) => curator.child.stdin!.write(`${command}\n`);

    await locks.once('order:42', { keep: '1h' }, () => {});
    const first = await locks.acquire('order:42');
    tell('acquire');
    await untilClaims(locks, 'order:42', 1, 1);
    const second = background(locks.acquire('order:42', { mode: 'shared' }));
    await untilClaims(locks, 'order:42', 1, 2);
    expect(await locks.revoke('order:42', { token: first.token })).toBe(true);
    expect(curator.output.stdout).toBe('');

    await first.release();
    await curator.prints(/1 acquire/);
    const [{ holders }] = (await locks.list()) as any;
    expect(holders).toMatchObject([{ mode: 'exclusive', id: expect.stringMatching(/^_c_.*-lock-/) }]);
    await expect(locks.revoke('order:42', { token: holders[0].token })).rejects.toMatchObject({ code: 'LOCK_USAGE' });
    expect(second.value).toBeUndefined();

    tell('release');
    await (await second).release();
    // Curator's acquire fails if the lock's node is removed under it.
    expect(await locks.list()).toEqual([]);
    expect(await byHand(getChildren(`/${namespace}`))).toContain('order:42');
    tell('acquire');
    await curator.prints(/3 acquire/);
    expect(await locks.tryAcquire('order:42')).toBeNull();
  });

  check('the order holds when sequence numbers run out, repeat and go negative', async (fixture) => {
    const all = await fixture.clients(3, {}, `${store().url()}/worn`);
    const held = await all[0]!.acquire('x');
    const entered: number[] = [];
    const calls: Promise<unknown>[] = [];
    for (const locks of [...all, ...all].reverse()) {
      for (const turn of range(8).map((n) => calls.length + n)) {
        calls.push(locks.withLock('x', () => entered.push(turn)));
      }
      await untilClaims(locks, 'x', 1, calls.length);
    }
    expect((await byHand(getChildren('/worn/x'))).join()).toMatch(/lock--2147/);
    expect(entered).toEqual([]);
    await held.release();
    await Promise.all(calls);
    expect(entered).toEqual([...calls.keys()]);
  });

  check("a claim does not pass holders that have its own client's old sequence numbers", async (fixture) => {
    const { namespace } = fixture;
    const path = `/${namespace}/x`;
    const [locks, other] = await fixture.clients(2, { lease: '2m' });
    // A client does not watch a claim of its own that has had to wait, so it will not notice the deletion.
    const [first, second] = [locks!.acquire('x'), locks!.acquire('x')];
    await (await first).release();
    const held = await second;
    const cancel = new AbortController();
    background(locks!.acquire('x', { signal: cancel.signal }));
    await untilClaims(other!, 'x', 1, 1);
    for (const key of await byHand(getChildren(path))) await byHand(remove(`${path}/${key}`));
    await byHand(remove(path));

    const readers = await Promise.all([0, 1, 2].map(() => other!.acquire('x', { mode: 'shared' })));
    const last = background(locks!.acquire('x'));
    await untilClaims(locks!, 'x', 3, 1);
    cancel.abort();
    await held.release();
    await until(async () => last.value || (await counter('watch_count')) > 0);
    expect(last.value).toBeUndefined();
    for (const lock of readers) await lock.release();
    await last;
  });

  check('a batch keeps its order if its container appears half-way through', async (fixture) => {
    const [holder, locks] = await fixture.clients(2);
    const held = await holder!.acquire('x');
    const { call } = ServerConnection.prototype;
    const creates = create('', 'sequential', 'world').op;
    const spy = vi.spyOn(ServerConnection.prototype, 'call').mockImplementation(async function (
      this: ServerConnection,
      request,
    ) {
      if (request.op !== creates) return call.call(this, request);
      spy.mockRestore();
      return new ErrorReply(Code.noNode);
    });
    onTestFinished(() => spy.mockRestore());
    const entered: number[] = [];
    const calls = range(4).map((n) => locks!.withLock('x', () => entered.push(n)));
    expect(await locks!.tryAcquire('x')).toBeNull();
    const { waiters } = await holder!.inspect('x');
    expect(waiters.map(({ id }) => id.split('-')[1])).toEqual(['1', '2', '3', '4']);
    await Promise.all([held.release(), ...calls]);
    expect(entered).toEqual(range(4));
  });

  check('a burst on one name takes three round trips', async (fixture) => {
    const locks = await fixture.connect();
    const renewals = vi.spyOn(ZookeeperLease.prototype, 'renew').mockResolvedValue(true);
    onTestFinished(() => renewals.mockRestore());
    const counts = meter();
    await Promise.all(range(32).map(() => locks.withLock('x', () => {})));
    expect(counts.roundTrips).toBe(3);
  });

  check('a root that a recursive delete has half emptied is made whole', async (fixture) => {
    const { namespace } = fixture;
    await (await fixture.connect()).close();
    for (const folder of ['marks', 'due']) await byHand(remove(`/${namespace}/%fencepost/${folder}`));
    const locks = await fixture.connect();
    expect(await locks.once('job', { keep: '1h' }, () => {})).toMatchObject({ ran: true });
  });

  check(
    'no parent node stays after a release or a close, and tokens do not restart with the parent',
    async (fixture) => {
      const { namespace } = fixture;
      const [locks, leaving] = await fixture.clients(2);
      const round = () => Promise.all(range(300).map((n) => locks!.withLock(`${n % 250}`, ({ token }) => token)));
      expect(Math.max(...(await round()))).toBeLessThan(Math.min(...(await round())));
      await leaving!.acquire(['a', 'b']);
      await leaving!.close();
      await until(async () => (await byHand(getChildren(`/${namespace}`))).length === 1);
    },
  );

  check("another program's node can serve as a lock, and keeps its data", async (fixture) => {
    const { namespace } = fixture;
    const all = await fixture.clients(2);
    await byHand(create(`/${namespace}/config`, 'persistent', 'world', 'precious'));
    await Promise.all(range(200).map((n) => all[n % 2]!.withLock('config', () => {})));
    await Promise.all(all.map((locks) => locks.close()));
    expect(await byHand(getData(`/${namespace}/config`))).toMatchObject({ data: 'precious', children: 0 });
  });

  check('expired marks are swept by a client that does nothing but connect', async (fixture) => {
    const { namespace } = fixture;
    const visit = async (work?: (locks: Awaited<ReturnType<typeof connect>>) => unknown) => {
      const locks = await connect(store().url(), { namespace });
      await work?.(locks);
      await locks.close();
      return store().size(namespace);
    };
    const withOneMark = await visit((locks) => locks.once('yearly', { keep: '1y' }, () => {}));
    const mark = (locks: any, n: number) => locks.once(`${n}`, { keep: '200ms' }, () => {});
    expect(await visit((locks) => Promise.all([1, 2, 3].map((n) => mark(locks, n))))).toBeGreaterThan(withOneMark);
    await until(async () => (await visit()) === withOneMark);
  });

  check("with a login, nodes are their creator's alone, and a wrong password is refused at once", async (fixture) => {
    const urlAs = (login: string) => `zookeeper://${login}${host()}/private`;
    const [mine, alike] = await fixture.clients(2, {}, urlAs('me:hunter2%3A@'));
    await mine!.acquire('x');
    expect(await alike!.tryAcquire('x')).toBeNull();
    for (const login of ['', 'me:hunter2@']) {
      await expect(connect(urlAs(login))).rejects.toThrow(/^ZooKeeper refused access/);
      await using locks = createLocks(urlAs(login));
      await expect(locks.ready()).rejects.toThrow(/^ZooKeeper refused access/);
    }
    await expect(byHand(getChildren('/private/x'))).rejects.toThrow(/refused access/);
  });

  check('a lease that the server shortens is reported as granted', async (fixture) => {
    const locks = await fixture.connect({ lease: '1h' });
    expect(locks.lease).toBe(120_000);
    expect((await locks.diagnose()).findings.map(({ problem }) => problem).join()).toMatch(/one server.*120000 ms/);
  });

  check('the server can restart after the expiry of more claims than fit in one transaction', async (fixture) => {
    const { namespace } = fixture;
    const script = `
      const { connect } = await import('fencepost');
      const locks = await connect(process.argv[1], { lease: '4s' });
      await Promise.all(Array.from({ length: 2000 }, (_, n) => locks.acquire(String(n).padStart(512, '%'))));
      process.exit();`;
    await succeed(process.execPath, ['--input-type=module', '-e', script, `${store().url()}/${namespace}`]);
    const locks = await fixture.connect();
    const { token } = await locks.acquire('1999'.padStart(512, '%'));
    await until(async () => (await locks.list()).length === 1, { everyMs: 200 });
    await store().servers[0]!.restart();
    expect(await locks.list()).toMatchObject([{ holders: [{ token }] }]);
  });
});
