import { expect, test } from 'vitest';
import { redisStore } from '../../../src/entries/redis.js';
import { connect, type Locks, LockUsageError, type Store, StoreUnavailableError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { makeCertificates } from '../../support/certificates.js';
import { checkOwnServers, Fixture } from '../../support/fixture.js';
import type { RedisServer } from '../../support/servers/redis.js';
import { startRedis } from '../../support/servers/redis.js';
import { PRIMARY_NAME, startCluster, startSentinel } from '../../support/servers/redis-replicated.js';
import { until } from '../../support/until.js';
import { DRIVERS } from './clients.js';
import { driverClient, expectHandOff, expectKept } from './helpers.js';

/**
 * Each way of connecting holds a lock with the default settings when `fail` strikes, and keeps it. `fail` promotes the
 * replica by command, because on a busy machine an election can outlast a lease.
 */
async function failOver(fixture: Fixture, targets: (string | Store)[], fail: () => Promise<unknown>) {
  const clients = await Promise.all(targets.map((target) => fixture.connectTo(target)));
  const nextTo = (index: number) => clients[(index + 1) % clients.length] as Locks;
  const held = await Promise.all(clients.map((locks, index) => locks.acquire(`job-${index}`)));
  await fail();
  await Promise.all(held.map((lock, index) => expectKept(lock, nextTo(index))));
  for (const [index, locks] of clients.entries()) await expectHandOff(locks, nextTo(index));
}

describeNeeding('Sentinel and Cluster', ['redis-server', 'openssl'], () => {
  test.concurrent.for(['crashes', 'is replaced while it runs'])(
    "Sentinel's primary %s under a holder",
    async (fault, context) => {
      const fixture = new Fixture(context);
      const secrets = { password: 'data-secret', sentinelPassword: 'sentinel-secret' };
      const { plainUrl, nodes, sentinels } = await fixture.own(startSentinel(secrets));
      const url = `${plainUrl.replace('//', '//:data-secret@')}/3?keyPrefix=app:`;
      await expect(connect(url)).rejects.toThrow(/Sentinel at .* refused the credentials/);
      await expect(connect(url)).rejects.toThrow(StoreUnavailableError);

      const ports = sentinels.map(({ port }) => port);
      const settings = { ...secrets, db: 3, keyPrefix: 'app:' };
      const clients = await Promise.all(
        DRIVERS.map(({ sentinel }) => driverClient(fixture, sentinel(ports, settings))),
      );
      await failOver(
        fixture,
        [`${url}&sentinelPassword=sentinel-secret`, ...clients.map((client) => redisStore(client))],
        async () => {
          for (const sentinel of sentinels) {
            await sentinel.call('sentinel', 'set', PRIMARY_NAME, 'down-after-milliseconds', 60_000);
            await sentinel.call('sentinel', 'set', PRIMARY_NAME, 'failover-timeout', 60_000);
          }
          if (fault === 'crashes') await nodes[0]!.process.kill();
          await sentinels[0]!.call('sentinel', 'failover', PRIMARY_NAME);
          await until(async () => /cmdstat_eval/.test(await nodes[1]!.call('info', 'commandstats')));
        },
      );
    },
  );

  checkOwnServers('Sentinel works over TLS, with the minimal ACL and its first Sentinel frozen', async (fixture) => {
    const tls = makeCertificates();
    const { url, sentinels } = await fixture.own(startSentinel({ tls }));
    const rule = '+sentinel|get-master-addr-by-name';
    for (const sentinel of sentinels) await sentinel.call('acl', 'setuser', 'asker', 'on', '>secret', rule);
    const secure = `${url()}&sentinelUsername=asker&sentinelPassword=secret&ca=${tls.ca}&cert=${tls.client.cert}&key=${tls.client.key}`;
    await expect(connect(secure.replace(PRIMARY_NAME, 'other'))).rejects.toThrow('no primary named "other"');
    sentinels[0]!.process.freeze();
    await expectHandOff(await fixture.connectTo(secure), await fixture.connectTo(secure));
  });

  checkOwnServers("a cluster's primary freezes under a holder, and was the only node in the URL", async (fixture) => {
    const { nodes, url } = await fixture.own(startCluster({ replicas: true }));
    await (await fixture.connectTo(`${url()}&keyPrefix=app:`)).close();
    const sizes = await Promise.all(nodes.slice(0, 3).map((node) => node.call('dbsize')));
    const owner = nodes[sizes.findIndex(Boolean)] as RedisServer;
    const clients = await Promise.all(
      DRIVERS.map(({ cluster }) => driverClient(fixture, cluster(owner.port, { keyPrefix: 'app:' }))),
    );
    const onlyOwner = `redis+cluster://127.0.0.1:${owner.port}?keyPrefix=app:`;
    const targets = [onlyOwner, ...clients.map((client) => redisStore(client))];
    await failOver(fixture, targets, async () => {
      owner.process.freeze();
      await nodes[nodes.indexOf(owner) + 3]!.call('cluster', 'failover', 'takeover');
    });
  });

  checkOwnServers("node-redis's cluster client can keep its options private, as 5.0 does", async (fixture) => {
    const { nodes, url } = await fixture.own(startCluster());
    const own = await driverClient(fixture, DRIVERS[1]!.cluster(nodes[0]!.port));
    const early = Object.create(own, { _options: { value: undefined } });
    await expectHandOff(await fixture.connectTo(redisStore(early), { grace: 0 }), await fixture.connectTo(url()));
  });

  checkOwnServers('on a cluster, braces are only text, and locks follow their slot', async (fixture) => {
    const { nodes, url } = await fixture.own(startCluster());
    const client = await fixture.connectTo(url(), { lease: '4s' });
    await client.withLock('job', () => {});
    const sizes = await Promise.all(nodes.map((node) => node.call('dbsize')));
    const [from, to] = [nodes[sizes.indexOf(1)]!, nodes[sizes.indexOf(0)]!];
    await expect(connect(to.url())).rejects.toThrow(/part of a cluster. Use a redis\+cluster/);
    await expect(connect((await fixture.own(startRedis())).url().replace('redis', 'redis+cluster'))).rejects.toThrow(
      LockUsageError,
    );

    const [key] = await from.call('keys', '*');
    const slot = await from.call('cluster', 'keyslot', key);
    const [fromId, toId] = await Promise.all([from.call('cluster', 'myid'), to.call('cluster', 'myid')]);
    const before = await client.withLock('job', ({ token }) => token);
    await to.call('cluster', 'setslot', slot, 'importing', fromId);
    await from.call('cluster', 'setslot', slot, 'migrating', toId);
    await from.call('migrate', '127.0.0.1', to.port, key, 0, 5000);
    for (const node of [to, from]) await node.call('cluster', 'setslot', slot, 'node', toId);
    const token = await until(() => client.withLock('job', (lock) => lock.token));
    expect(token).toBeGreaterThan(before);

    for (const namespace of ['{a}', 'a}{b', '{}', 'x{']) {
      const [first, second] = await Promise.all([
        fixture.connectTo(url(), { namespace }),
        fixture.connectTo(url(), { namespace }),
      ]);
      await expectHandOff(first, second, '{other}}{');
      await first.withLock(['{a}', '{b}', 'c'], () => {});
    }
  });
});
