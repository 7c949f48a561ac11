import { once } from 'node:events';
import { createConnection } from 'node:net';
import { AbstractConnector, Cluster, Redis, SentinelConnector } from 'ioredis';
import { createClient, createClientPool, createCluster, createSentinel } from 'redis';
import { afterAll, beforeAll, describe, expect, type TestContext, test } from 'vitest';
import { fencedGet, fencedSet, redisStore, redlockStore } from '../../../src/entries/redis.js';
import { connect, type Locks, LockUsageError, StaleTokenError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { type Certificates, makeCertificates } from '../../support/certificates.js';
import { Fixture } from '../../support/fixture.js';
import { LOOPBACK as host } from '../../support/ports.js';
import { pemsOf, type RedisServer, startRedlock } from '../../support/servers/redis.js';
import { PRIMARY_NAME as name, startCluster, startSentinel } from '../../support/servers/redis-replicated.js';
import { startSecureCluster } from '../../support/servers/redis-secure-cluster.js';
import { until } from '../../support/until.js';
import { fromIoredis, fromNodeRedis } from './clients.js';
import { driverClient, expectHandOff } from './helpers.js';

const password = 'data-secret';
const lazyConnect = true;
let namespaces = 0;

function setUp(context: TestContext) {
  const fixture = new Fixture(context);
  const options = { grace: 0, namespace: `n${++namespaces}` };
  return {
    fixture,
    options,
    ioredis: (client: Redis | Cluster) => driverClient(fixture, Promise.resolve(fromIoredis(client))),
    nodeRedis: (client: unknown) => driverClient(fixture, fromNodeRedis(client)),
    open: (target: any) => fixture.connectTo(typeof target === 'string' ? target : redisStore(target), options),
  };
}

/** Gives the user a new password, and ends its connections. */
async function rotate(server: RedisServer, user: string, secret: string) {
  await server.call('acl', 'setuser', user, 'on', 'resetpass', `>${secret}`, '~*', '&*', '+@all');
  await server.call('client', 'kill', 'user', user);
}

const works = (locks: Locks) => locks.withLock('job', { wait: '10s' }, () => {});

/** A client as another release of its driver might make it: its commands work, but a private member is gone. */
function without(member: string, client: any): any {
  return new Proxy(client, {
    has: (target, key) => key !== member && key in target,
    get(target, key) {
      const value = key === member ? undefined : target[key];
      return typeof value === 'function' ? value.bind(target) : value;
    },
  });
}

describeNeeding("the settings of a caller's client", ['redis-server', 'openssl'], () => {
  let certificates: Certificates;
  let tls: ReturnType<typeof pemsOf>;
  let tlsParams: string;
  beforeAll(() => {
    certificates = makeCertificates();
    tls = pemsOf(certificates);
    tlsParams = `ca=${certificates.ca}&cert=${certificates.client.cert}&key=${certificates.client.key}`;
  });

  describe.concurrent('for a cluster', () => {
    let cluster: Awaited<ReturnType<typeof startSecureCluster>>;
    let port: number;
    let url: string;
    beforeAll(async () => {
      cluster = await startSecureCluster(certificates, password);
      port = cluster.seed.port;
      url = `redis+cluster://:${password}@${host}:${port}?${tlsParams}&keyPrefix=app:`;
    });
    afterAll(() => cluster.stop());

    const nodeRedisCluster = (more = {}) =>
      createCluster({
        rootNodes: [{ socket: { host, port } }],
        defaults: { password, socket: { ...tls, tls: true } as any },
        keyPrefix: 'app:',
        ...more,
      });

    test("ioredis's redisOptions reach every node", async (context) => {
      const { ioredis, open } = setUp(context);
      const own = await ioredis(new Cluster([{ host, port }], { redisOptions: { password, tls, keyPrefix: 'app:' } }));
      await expectHandOff(await open(own), await open(url));
    });

    test("a startup node's password never goes out without TLS", async (context) => {
      const { fixture, ioredis, open } = setUp(context);
      const proxy = await fixture.proxy(port);
      const seed = `redis://:${password}@${host}:${proxy.port}`;
      await works(await open(await ioredis(new Cluster([seed], { lazyConnect, redisOptions: { tls } }))));
      // The server speaks only TLS, so it was reached that way.
      expect(proxy.traffic.connections).toBeGreaterThan(0);
    });

    test("a startup node's own settings come first, for that node alone", async (context) => {
      const { ioredis, open } = setUp(context);
      await rotate(cluster.seed, 'seed-only', 'seed-secret');
      const seed = { host: 'localhost', port, username: 'seed-only', password: 'seed-secret' };
      const redisOptions = { username: 'default', password, tls };
      const dnsLookup = (_: string, done: any) => done(null, host);
      await works(await open(await ioredis(new Cluster([seed], { lazyConnect, dnsLookup, redisOptions }))));
    });

    test("a startup node's user name is not paired with the password in redisOptions", async (context) => {
      const { ioredis, open } = setUp(context);
      await rotate(cluster.seed, 'seed-user', 'seed-secret');
      const seed = { host, port, username: 'seed-user', password: 'seed-secret' };
      await works(await open(await ioredis(new Cluster([seed], { lazyConnect, redisOptions: { password, tls } }))));
    });

    test.for([null, false])("tls: %j in redisOptions does not strip a startup node's TLS", async (off, context) => {
      const { ioredis, open } = setUp(context);
      const own = new Cluster([{ host, port, password, tls } as any], {
        lazyConnect,
        redisOptions: { tls: off as any },
      });
      // The other node needs the password, and speaks only TLS.
      await works(await open(await ioredis(own)));
    });

    test.for(['dnsLookup', 'resolveSrv'])("ioredis's %s finds the startup node", async (kind, context) => {
      const { ioredis, open } = setUp(context);
      const asked: string[] = [];
      const useSRVRecords = kind === 'resolveSrv';
      const own = new Cluster(
        [{ host: 'localhost', port: useSRVRecords ? cluster.owner.port : port, password, tls } as any],
        {
          lazyConnect,
          useSRVRecords,
          resolveSrv: (_, done) => done(null, [{ name: 'seed.test', port, priority: 1, weight: 1 }]),
          dnsLookup(hostname, done) {
            asked.push(hostname);
            done(null, host);
          },
        },
      );
      await works(await open(await ioredis(own)));
      expect(asked).toContain(useSRVRecords ? 'seed.test' : 'localhost');
    });

    test("ioredis's password and natMap are read again at each dial", async (context) => {
      const { fixture, ioredis, open } = setUp(context);
      const rotateAll = (secret: string) =>
        Promise.all([cluster.seed, cluster.owner].map((it) => rotate(it, 'app', secret)));
      await rotateAll('first');
      const redisOptions = { username: 'app', password: 'first', tls };
      const own = await ioredis(new Cluster([{ host, port }], { lazyConnect, redisOptions }));
      const locks = await open(own);
      const proxy = await fixture.proxy(cluster.owner.port);
      own.options.redisOptions = { ...redisOptions, password: 'second' };
      own.options.natMap = { [`${host}:${cluster.owner.port}`]: { host, port: proxy.port } };
      await rotateAll('second');
      await until(() => works(locks).then(() => proxy.openConnections > 0));
      expect(await locks.list()).toEqual([]);
      await locks.close();
    });

    test("node-redis's defaults and nodeAddressMap are honoured, and a hidden map is refused", async (context) => {
      const { fixture, nodeRedis, open, options } = setUp(context);
      const proxy = await fixture.proxy(cluster.owner.port);
      const own = await nodeRedis(nodeRedisCluster({ nodeAddressMap: () => ({ host, port: proxy.port }) }));
      const before = proxy.openConnections;
      await expectHandOff(await open(own), await open(url));
      expect(proxy.openConnections).toBeGreaterThan(before);
      await expect(connect(redisStore(without('_options', own)), options)).rejects.toThrow('nodeAddressMap');
    });

    test("node-redis's key prefix needs no private member, for locks or fences", async (context) => {
      const { nodeRedis, open } = setUp(context);
      const own = await nodeRedis(nodeRedisCluster());
      const renamed = without('_options', without('_keyPrefix', own));
      await expectHandOff(await open(renamed), await open(url));
      await fencedSet(own, { name: 'a', token: 2 }, 'balance', 'new');
      await expect(fencedGet(renamed, { name: 'a', token: 1 }, 'balance')).rejects.toThrow(StaleTokenError);
    });

    test('an ioredis that hides its startup nodes is refused', async (context) => {
      const { ioredis } = setUp(context);
      const own = without('startupNodes', await ioredis(new Cluster([{ host, port }], { lazyConnect })));
      await expect(connect(redisStore(own))).rejects.toThrow(LockUsageError);
    });
  });

  describe.concurrent('for Sentinel', () => {
    const sentinelPassword = 'sentinel-secret';
    let group: Awaited<ReturnType<typeof startSentinel>>;
    let sentinels: { host: string; port: number }[];
    let url: string;
    beforeAll(async () => {
      group = await startSentinel({ tls: certificates, password, sentinelPassword });
      sentinels = group.sentinels.map(({ port }) => ({ host, port }));
      const query = `${tlsParams}&sentinelPassword=${sentinelPassword}&keyPrefix=app:`;
      url = `${group.plainUrl.replace('//', `//:${password}@`)}/2?${query}`;
    });
    afterAll(() => group.stop());

    const ioredisSentinel = (more = {}) =>
      new Redis({
        ...{ name, sentinels, sentinelPassword, sentinelTLS: tls, lazyConnect },
        ...{ password, tls, enableTLSForSentinelMode: true, db: 2, keyPrefix: 'app:', ...more },
      });

    test.for([
      ['a role for reading', { role: 'slave' }],
      ['a path, which Sentinel mode ignores', { path: '/nonexistent/redis.sock' }],
      ['a Connector', { Connector: SentinelConnector }],
    ] as const)('ioredis locks on the primary with %s', async ([, more], context) => {
      const { ioredis, open } = setUp(context);
      await expectHandOff(await open(await ioredis(ioredisSentinel(more))), await open(url));
    });

    test("ioredis's Sentinel credentials are read again at each dial", async (context) => {
      const { ioredis, open } = setUp(context);
      const everywhere = (secret: string) =>
        Promise.all([...group.sentinels, group.nodes[0]!].map((server) => rotate(server, 'app', secret)));
      await everywhere('first');
      const first = { username: 'app', password: 'first', sentinelUsername: 'app', sentinelPassword: 'first' };
      const own = await ioredis(ioredisSentinel(first));
      const locks = await open(own);
      Object.assign(own.options, { password: 'second', sentinelPassword: 'second' });
      await everywhere('second');
      await group.nodes[0]!.call('client', 'kill', 'user', 'app');
      await until(() => works(locks).then(() => true));
    });

    test("ioredis's updateSentinels outlives the only Sentinel that was listed", async (context) => {
      const { fixture, ioredis, open } = setUp(context);
      const primary = group.nodes[0]!.port;
      const proxy = await fixture.proxy([sentinels[0]!.port, primary]);
      const mapped = new Set<string>();
      function natMap(address: string) {
        mapped.add(address);
        return address === `${host}:${primary}` ? { host, port: proxy.route(primary) } : null;
      }
      const own = await ioredis(
        ioredisSentinel({ sentinels: [{ host, port: proxy.route(sentinels[0]!.port) }], natMap }),
      );
      const locks = await open(own);
      await until(() => mapped.has(`${host}:${sentinels[1]!.port}`));
      own.options.natMap = undefined;
      await proxy.stop();
      await works(locks);
    });

    test("node-redis's options for nodes are honoured, and hidden ones are refused", async (context) => {
      const { nodeRedis, open, options } = setUp(context);
      const socket: any = { ...tls, tls: true };
      const own = await nodeRedis(
        createSentinel({
          ...{ name, sentinelRootNodes: sentinels, keyPrefix: 'app:' },
          nodeClientOptions: { password, database: 2, socket },
          sentinelClientOptions: { password: sentinelPassword, socket },
        }),
      );
      await expectHandOff(await open(without('_keyPrefix', own)), await open(url));
      await expect(connect(redisStore(without('_execute', own)), options)).rejects.toThrow(LockUsageError);
    });

    test('an encoded slash in a URL is part of the name, and does not choose another primary', async (context) => {
      const { options } = setUp(context);
      const attempt = connect(url.replace(`${name}/2`, `${name}%2F2`), options).then((locks) => locks.close());
      await expect(attempt).rejects.toThrow(`no primary named "${name}/2"`);
    });
  });

  describe.concurrent('for plain servers', () => {
    let redlock: Awaited<ReturnType<typeof startRedlock>>;
    let server: RedisServer;
    beforeAll(async () => {
      redlock = await startRedlock(3);
      server = redlock.nodes[0]!;
    });
    afterAll(() => redlock.stop());

    test("ioredis's Connectors lead to different Redlock nodes", async (context) => {
      const { fixture, ioredis, open, options } = setUp(context);
      const connectorTo = (port: number) =>
        class extends AbstractConnector {
          constructor() {
            super(0);
          }
          async connect() {
            this.connecting = true;
            this.stream = createConnection(port, host);
            return this.stream;
          }
        };
      // The port is the first node's for all three, and the Connectors ignore it.
      const clients = await Promise.all(
        redlock.ports.map((port) => ioredis(new Redis({ host, port: server.port, Connector: connectorTo(port) }))),
      );
      await expectHandOff(await fixture.connectTo(redlockStore(clients), options), await open(redlock.url()));
      await expect(connect(redlockStore([clients[0], clients[1], clients[0]]), options)).rejects.toThrow('two votes');
    });

    test("ioredis's password is read at each dial, and its database once", async (context) => {
      const { ioredis, open, options } = setUp(context);
      await rotate(server, 'io', 'first');
      const own = await ioredis(new Redis({ host, port: server.port, username: 'io', password: 'first' }));
      await own.select(3);
      const locks = await open(own);
      await own.select(4);
      own.options.password = 'second';
      await rotate(server, 'io', 'second');
      await until(() => works(locks).then(() => true));
      await expectHandOff(locks, await open(`${server.plainUrl}/3`));
      const hidden = connect(redisStore(without('condition', own)), options).then((it) => it.close());
      await expect(hidden).rejects.toThrow('selected database');
    });

    test("node-redis's streaming credentials follow a rotation, and leave no subscription behind", async (context) => {
      const { open } = setUp(context);
      const listeners = new Set();
      let secret = 'first';
      await rotate(server, 'streamed', secret);
      const credentialsProvider: any = {
        type: 'streaming-credentials-provider',
        onReAuthenticationError() {},
        async subscribe(listener: unknown) {
          listeners.add(listener);
          return [{ username: 'streamed', password: secret }, { dispose: () => listeners.delete(listener) }];
        },
      };
      const locks = await open(createClient({ url: server.plainUrl, credentialsProvider }));
      secret = 'second';
      await rotate(server, 'streamed', secret);
      await until(() => works(locks).then(() => true));
      await locks.close();
      expect(listeners.size).toBe(0);
    });

    test.for([
      ['client', createClient],
      ['pool', createClientPool],
    ])("node-redis's %s needs no private member for its prefix", async ([, create]: any, context) => {
      const { nodeRedis, open } = setUp(context);
      const own = without('_keyPrefix', await nodeRedis(create({ url: server.plainUrl, keyPrefix: 'app:' })));
      await expectHandOff(await open(own), await open(`${server.plainUrl}?keyPrefix=app:`));
    });

    test('a node-redis that ignores keyPrefix, as version 5 does, is refused', async (context) => {
      const { options } = setUp(context);
      const own: any = createClient({ url: server.plainUrl });
      Object.defineProperty(own, 'options', { value: { ...own.options, keyPrefix: 'app:' } });
      await expect(connect(redisStore(own), options).then((it) => it.close())).rejects.toThrow('ignores keyPrefix');
    });

    test("a Redlock of node-redis's pools opens while one node is down", async (context) => {
      const { fixture, nodeRedis, open, options } = setUp(context);
      const proxy = await fixture.proxy(server.port);
      const ports = [proxy.port, ...redlock.ports.slice(1)];
      const pools = ports.map((port) => createClientPool({ socket: { host, port }, keyPrefix: 'app:' }));
      await Promise.all(pools.map(nodeRedis));
      proxy.silence();
      await expectHandOff(
        await fixture.connectTo(redlockStore(pools), options),
        await open(`${redlock.url()}&keyPrefix=app:`),
      );
    });
  });

  test("fences work through an ioredis Cluster's automatic pipelines", async (context) => {
    const { fixture, ioredis } = setUp(context);
    const { nodes } = await fixture.own(startCluster());
    const own = await ioredis(
      new Cluster([{ host, port: nodes[0]!.port }], { enableAutoPipelining: true, keyPrefix: 'app:' }),
    );
    await once(own, 'ready');
    const keys = [...'abcdefgh'];
    await Promise.all(keys.map((key) => fencedSet(own, { name: 'a', token: 1 }, key, key)));
    expect(await Promise.all(keys.map((key) => own.get(key)))).toEqual(keys);
  });
});
