import { expect, test } from 'vitest';
import { EtcdClient } from '../../../src/clients/etcd/client.js';
import type { Request } from '../../../src/clients/etcd/requests.js';
import { Layout, newEtcdLeaseId } from '../../../src/stores/coordination/etcd/layout.js';
import { EtcdLease } from '../../../src/stores/coordination/etcd/lease.js';
import { ensembleFromOptions } from '../../../src/stores/coordination/options.js';
import { describeNeeding } from '../../needs.js';
import { checksOn, claimRequest, type Fixture, sharedStore } from '../../support/fixture.js';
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
    const leaseContext = { client: steered, layout, label: 'test', id: '0'.repeat(24), etcdLeaseId: newEtcdLeaseId() };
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

      const granted = leaseContext.etcdLeaseId;
      let deliver: (() => Promise<unknown>) | undefined;
      steered.steer = ({ body }, send) => {
        if (deliver || leaseContext.etcdLeaseId === granted || !body.includes('/x/')) return send();
        deliver = send;
        return Promise.reject(new Error('no answer'));
      };
      await until(() => lease.renew([]));
      await deliver!();

      const range = { key: base64(`/${namespace}/x/`), range_end: base64(`/${namespace}/x0`) };
      expect((await store().post('kv/range', range)).kvs).toMatchObject([{ lease: String(leaseContext.etcdLeaseId) }]);
    },
  );

  check('an add that is answered after its lease was closed starts no watch', async (fixture) => {
    await (await fixture.connect()).acquire('x');
    const { steered, lease } = await openLease(fixture);
    steered.steer = async (_, send) => {
      const reply = await send();
      if (reply?.results?.[0]?.found.length === 2) await lease.close();
      return reply;
    };
    await lease.add([request]);
    expect(steered.streams).toBe(0);
  });
});
