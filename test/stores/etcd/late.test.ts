import { expect, test } from 'vitest';
import { EtcdClient } from '../../../src/clients/etcd/client.js';
import type { Request } from '../../../src/clients/etcd/requests.js';
import { Layout } from '../../../src/stores/coordination/etcd/layout.js';
import { EtcdLease } from '../../../src/stores/coordination/etcd/lease.js';
import { LeasePool } from '../../../src/stores/coordination/etcd/lease-pool.js';
import { ensembleFromOptions } from '../../../src/stores/coordination/options.js';
import { groupBy, pagesOf } from '../../../src/util/collections.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, claimRequest, type Fixture, sharedStore } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { base64, startEtcd } from '../../support/servers/etcd.js';
import { until } from '../../support/until.js';

/** Lets a test choose when each call reaches the server, and when its reply comes back. */
class SteeredClient extends EtcdClient {
  steer = (_request: Request<unknown>, send: () => Promise<any>) => send();
  streams = 0;

  override call<T>(request: Request<T>): Promise<T> {
    return this.steer(request, () => super.call(request));
  }

  override stream(...args: Parameters<EtcdClient['stream']>) {
    this.streams++;
    return super.stream(...args);
  }
}

describeNeeding('etcd calls that arrive late', ['etcd'], () => {
  const store = sharedStore(() => startEtcd());
  const check = checksOn(store, test);
  const request = claimRequest(1, 'x');

  async function openLease(fixture: Fixture) {
    const steered = new SteeredClient(ensembleFromOptions({ hosts: `127.0.0.1:${store().ports[0]}` }, 0), 30_000);
    fixture.onEnd(() => steered.close());
    const layout = new Layout(`/${fixture.namespace}`);
    const leaseContext = { client: steered, layout, label: 'test', id: '0'.repeat(24), pool: new LeasePool(steered) };
    const lease = new EtcdLease(leaseContext, { granted() {}, lost() {}, found() {}, ended() {} });
    await lease.open(30_000);
    return { steered, leaseContext, lease };
  }

  check(
    'a move after an election, given up and done again, cannot put a claim on a lease that nobody renews',
    async (fixture) => {
      const { namespace } = fixture;
      const { steered, leaseContext, lease } = await openLease(fixture);
      await lease.add([request]);
      await store().servers[0]!.restart();

      const granted = leaseContext.pool;
      let deliver: (() => Promise<unknown>) | undefined;
      steered.steer = ({ body }, send) => {
        if (deliver || leaseContext.pool === granted || !body.includes('/x/')) return send();
        deliver = send;
        return Promise.reject(new Error('no answer'));
      };
      await until(() => lease.renew([]));
      await deliver!();

      const range = { key: base64(`/${namespace}/x/`), range_end: base64(`/${namespace}/x0`) };
      expect((await store().post('kv/range', range)).kvs).toMatchObject([{ lease: String(leaseContext.pool.first) }]);
    },
  );

  check('a renewal with a few claims is two calls, and every fourth also lists them', async (fixture) => {
    const { steered, lease } = await openLease(fixture);
    await lease.add([request]);
    const methods: string[] = [];
    steered.steer = ({ method }, send) => {
      methods.push(method);
      return send();
    };
    for (const _ of range(4)) await lease.renew([request]);
    expect(methods).toEqual([...range(4).flatMap(() => ['Lease/LeaseKeepAlive', 'KV/Txn']), 'Lease/LeaseTimeToLive']);
  });

  check('an add that is answered after its lease was closed starts no watch', async (fixture) => {
    await (await fixture.connect()).acquire('x');
    const { steered, lease } = await openLease(fixture);
    steered.steer = async (_, send) => {
      const reply = await send();
      if (reply?.results?.at(-1)?.found.length === 2) await lease.close();
      return reply;
    };
    await lease.add([request]);
    expect(steered.streams).toBe(0);
  });

  check(
    'claims are spread over etcd leases, which are all renewed, moved after an election, and ended',
    async (fixture) => {
      const { leaseContext, lease } = await openLease(fixture);
      const requests = range(2500).map((n) => claimRequest(n + 1, `x/${n}`));
      const keysByLease = async () => {
        const keys = { key: base64(`/${fixture.namespace}/x`), range_end: base64(`/${fixture.namespace}/y`) };
        const { kvs = [] } = await store().post('kv/range', keys);
        const groups = groupBy<any, number>(kvs, (pair) => Number(pair.lease));
        return new Map([...groups].map(([id, { length }]) => [id, length]));
      };
      const expectSpread = async (...sizes: number[]) => {
        const found = await keysByLease();
        expect(
          leaseContext.pool
            .all()
            .map((id) => found.get(id))
            .sort(),
        ).toEqual(sizes);
      };
      for (const page of pagesOf(requests, 64)) await lease.add(page);
      await expectSpread(1000, 1000, 500);

      const before = leaseContext.pool;
      await store().servers[0]!.restart();
      await until(() => lease.renew(requests));
      expect(leaseContext.pool).not.toBe(before);
      await expectSpread(1000, 1000, 500);

      for (const page of pagesOf(requests.slice(2000), 64)) await lease.remove(page);
      expect(await lease.renew(requests.slice(0, 2000))).toBe(true);
      await expectSpread(1000, 1000);

      await lease.add([claimRequest(2501, 'x/again')]);
      await store().post('lease/revoke', { ID: leaseContext.pool.all()[1] });
      expect(await lease.renew([])).toBe(false);
      await lease.close().catch(() => {});
      expect((await keysByLease()).size).toBe(0);
    },
  );
});
