import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { createClientPool } from 'redis';
import { describe, expect, test } from 'vitest';
import { redisStore, redlockStore } from '../../../src/entries/redis.js';
import { connect, LockUsageError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { checkOwnServers, Fixture } from '../../support/fixture.js';
import { startRedis, startRedlock } from '../../support/servers/redis.js';
import { until } from '../../support/until.js';
import { DRIVERS } from './clients.js';
import { driverClient, expectHandOff } from './helpers.js';

const AT_ONCE = { grace: 0 };

test.each([undefined, null, 'redis://cache', {}, Promise.resolve()])('%o is no client', (client: any) => {
  expect(() => redisStore(client)).toThrow(LockUsageError);
  expect(() => redlockStore([client, client, client])).toThrow(LockUsageError);
  expect(() => redlockStore(client)).toThrow(LockUsageError);
});

describeNeeding("a caller's own client", ['redis-server'], () => {
  describe.each(DRIVERS)('of $driver', ({ driver, single }) => {
    checkOwnServers('has its key prefix and database honoured, by wake-ups too', async (fixture) => {
      const server = await fixture.own(startRedis());
      const own = await driverClient(fixture, single(server.port, { keyPrefix: 'app:', db: 3 }));
      const [mine, byUrl] = [
        await fixture.connectTo(redisStore(own), AT_ONCE),
        await fixture.connectTo(`${server.plainUrl}/3?keyPrefix=app:`, AT_ONCE),
      ];
      const spy = await driverClient(fixture, DRIVERS[0]!.single(server.port));
      const published: string[] = [];
      await spy.on('pmessage', (_: string, channel: string) => published.push(channel)).psubscribe('*');

      await expectHandOff(mine, byUrl);
      await expectHandOff(byUrl, mine);
      await until(() => new Set(published).size === 2);
      await until(async () => {
        const listenedTo = await server.call('pubsub', 'channels', 'app:fencepost:*');
        return published.every((channel) => listenedTo.includes(channel));
      });
      expect((await server.call('info', 'keyspace')).match(/db\d+/g)).toEqual(['db3']);

      await mine.acquire('job');
      await (await fixture.connectTo(`${server.plainUrl}/3?keyPrefix=other:`, AT_ONCE)).acquire('job', { wait: 0 });
    });

    checkOwnServers('can block for longer than a lease, and is left as it was', async (fixture) => {
      const own = await driverClient(fixture, single((await fixture.own(startRedis())).port));
      const snapshot = () => structuredClone([JSON.stringify(own.options), own.eventNames().map(String)]);
      await own.ping();
      const before = snapshot();
      const locks = await connect(redisStore(own), { lease: '2s', grace: 0 });
      await locks.withLock('job', () => (driver === 'ioredis' ? own.blpop('none', 3) : own.blPop('none', 3)));
      await locks.close();
      expect(await own.ping()).toBe('PONG');
      expect(snapshot()).toEqual(before);
    });

    checkOwnServers('lets every operation recover from a flushed script cache', async (fixture) => {
      const server = await fixture.own(startRedis());
      const mine = await fixture.connectTo(redisStore(await driverClient(fixture, single(server.port))), AT_ONCE);
      const flushed = <T>(operation: () => Promise<T>) => server.call('script', 'flush').then(operation);
      for (const name of ['first', 'second']) {
        const lock = await flushed(() => mine.acquire(name));
        expect(await flushed(() => mine.tryAcquire(name))).toBeNull();
        expect((await flushed(() => mine.inspect(name))).holders).toHaveLength(1);
        expect(await flushed(() => mine.list())).toHaveLength(1);
        expect(await flushed(() => mine.revoke(name, { token: lock.token }))).toBe(true);
        await flushed(() => lock.release());
        expect(await flushed(() => mine.once(name, { keep: '1h' }, () => 1))).toEqual({ ran: true, value: 1 });
        expect(await flushed(() => mine.once(name, { keep: '1h' }, () => 1))).toEqual({ ran: false, reason: 'done' });
      }
    });

    test.concurrent('does not keep the process alive once the caller has closed it', async (context) => {
      const { port } = await new Fixture(context).own(startRedis());
      const open =
        driver === 'ioredis'
          ? `new (await import('ioredis')).Redis(${port}, '127.0.0.1')`
          : `await (await import('redis')).createClient({ url: 'redis://127.0.0.1:${port}' }).connect()`;
      const script = `
        import { connect } from 'fencepost';
        import { redisStore } from 'fencepost/redis';
        const client = ${open};
        const locks = await connect(redisStore(client), { grace: 0 });
        await Promise.all([1, 2].map(() => locks.withLock('job', () => client.incr('runs'))));
        console.log(await client.get('runs'));
        await client.quit();`;
      const ran = promisify(execFile)(process.execPath, ['--input-type=module', '-e', script], { timeout: 30_000 });
      expect(await ran).toEqual({ stdout: '2\n', stderr: '' });
    });
  });

  checkOwnServers("can be node-redis's pool", async (fixture) => {
    const server = await fixture.own(startRedis());
    const pool = createClientPool({ url: server.plainUrl, keyPrefix: 'app:' });
    await expect(connect(redisStore(pool))).rejects.toThrow('await its connect()');
    await driverClient(
      fixture,
      pool.connect().then(() => ({ client: pool, close: () => pool.destroy() })),
    );
    await expectHandOff(
      await fixture.connectTo(redisStore(pool), AT_ONCE),
      await fixture.connectTo(`${server.url()}&keyPrefix=app:`),
    );
  });

  checkOwnServers('can be of either driver in one Redlock, and its node can be down at first', async (fixture) => {
    const { nodes, url } = await fixture.own(startRedlock(3));
    const clients = await Promise.all(
      nodes.map(({ port }, index) => driverClient(fixture, DRIVERS[index % 2]!.single(port))),
    );
    await nodes[1]!.process.kill();
    const [mine, other] = [await fixture.connectTo(redlockStore(clients), AT_ONCE), await fixture.connectTo(url())];
    await expectHandOff(mine, other);
    await nodes[1]!.process.start();
    await nodes[0]!.process.kill();
    await other.withLock('later', { wait: '30s' }, () => {});
    await mine.withLock('later', { wait: '30s' }, () => {});
  });
});
