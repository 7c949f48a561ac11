import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { Socket } from 'node:net';
import { afterAll, beforeAll, describe, expect, type TestContext, test } from 'vitest';
import { driverOf } from '../../../src/clients/redis/client.js';
import { PrimaryClient } from '../../../src/clients/redis/primary.js';
import { defineScript } from '../../../src/clients/redis/scripts.js';
import { describeNeeding } from '../../needs.js';
import { Fixture } from '../../support/fixture.js';
import { type RedisServer, startRedis } from '../../support/servers/redis.js';
import { until } from '../../support/until.js';
import { DRIVERS } from './clients.js';

const PUSH = defineScript("return redis.call('RPUSH', KEYS[1], ARGV[1])");
const COUNT = defineScript("return redis.call('LLEN', KEYS[1])");
const SHOUT = defineScript("return redis.call('PUBLISH', KEYS[1] .. ':news', ARGV[1])");

describeNeeding('the client of a Redis primary', ['redis-server'], () => {
  describe.each(DRIVERS)('through $driver', ({ single }) => {
    let shared: RedisServer;
    let keys = 0;
    beforeAll(async () => {
      shared = await startRedis();
    });
    afterAll(() => shared.stop());

    async function setUp(context: TestContext, { ownServer = false, leaseMs = 60_000 } = {}) {
      const fixture = new Fixture(context);
      const server = ownServer ? await fixture.own(startRedis()) : shared;
      const proxy = await fixture.proxy(server.port);
      const { client, close } = await single(proxy.port);
      const deployment = await driverOf(client, 'test').deploy();
      await close();
      const key = `list-${++keys}`;
      const primary = new PrimaryClient(deployment, { key, leaseMs });
      fixture.onEnd(() => primary.close());
      return { server, proxy, primary, pushed: () => server.call('lrange', key, 0, -1) };
    }

    test.concurrent('calls keep their order when the script cache is flushed under them', async (context) => {
      const { server, primary, pushed } = await setUp(context, { ownServer: true });
      const calls = [];
      for (let n = 0; n < 300; n++) {
        if (n % 50 === 25) calls.push(primary.command('script', 'flush'));
        calls.push(primary.run(PUSH, [`${n}`]).catch(() => 'refused'));
        if (n % 7 === 0) await new Promise(setImmediate);
      }
      const replies = (await Promise.all(calls)).filter((reply) => reply !== 'OK');
      const ran = replies.flatMap((reply, n) => (reply === 'refused' ? [] : [`${n}`]));
      expect(await pushed()).toEqual(ran);

      await server.call('script', 'flush');
      const burst = await Promise.all(['x', 'y', 'z'].map((text) => primary.run(PUSH, [text])));
      expect(burst).toEqual([1, 2, 3].map((n) => ran.length + n));
    });

    test.concurrent('a call that missed its script is not run after a later one', async (context) => {
      const { server, primary, pushed } = await setUp(context, { ownServer: true });
      await primary.run(PUSH, ['first']);
      await server.call('script', 'flush');
      const missed = primary.run(PUSH, ['missed']);
      const reloaded = primary.command('script', 'load', PUSH.source);
      const later = primary.run(PUSH, ['later']);
      await expect(missed).rejects.toThrow('flushed');
      await Promise.all([reloaded, later]);
      expect(await pushed()).toEqual(['first', 'later']);
    });

    test.concurrent('a call whose reply is lost is not sent again', async (context) => {
      const { proxy, primary, pushed } = await setUp(context);
      await primary.run(COUNT, []);
      proxy.hold('replies');
      const lost = primary.run(PUSH, ['once']).catch(() => 'failed');
      await until(async () => (await pushed()).length === 1);
      proxy.reset();
      proxy.heal();
      expect(await lost).toBe('failed');
      expect(await until(() => primary.run(COUNT, []))).toBe(1);
    });

    test.concurrent('it replaces connections that have gone silent, and subscribes again', async (context) => {
      const { proxy, primary } = await setUp(context, { leaseMs: 2000 });
      const heard: string[] = [];
      let subscriptions = 0;
      const unsubscribe = primary.subscribe(
        ':news',
        (message) => heard.push(message),
        () => subscriptions++,
      );
      await until(() => subscriptions);
      await until(() => primary.run(PUSH, ['a']));
      const before = subscriptions;
      proxy.silence();
      proxy.admitNew();
      await expect(primary.run(COUNT, [])).rejects.toThrow('no answer within');
      await until(() => subscriptions > before);
      await until(async () => (await primary.run(SHOUT, ['hello'])) && heard.includes('hello'));
      unsubscribe();
    });

    test.concurrent('it keeps no backlog for a frozen server, and takes the server back', async (context) => {
      const { server, primary, pushed } = await setUp(context, { ownServer: true, leaseMs: 2000 });
      await until(() => primary.run(PUSH, ['before']));
      server.process.freeze();
      await expect(primary.run(COUNT, [])).rejects.toThrow('no answer within');
      let refused = 0;
      for (let n = 0; n < 1000; n++) primary.run(PUSH, ['frozen']).catch(() => refused++);
      await new Promise(setImmediate);
      expect(refused).toBe(1000);
      server.process.thaw();
      await until(() => primary.run(COUNT, []));
      expect(await pushed()).not.toContain('frozen');
    });

    test.concurrent('a server that is down at first can come up later', async (context) => {
      const { proxy, primary } = await setUp(context);
      proxy.refuse();
      await expect(primary.run(PUSH, ['a'])).rejects.toThrow(`Redis at 127.0.0.1:${proxy.port}`);
      proxy.heal();
      expect(await until(() => primary.run(PUSH, ['a']))).toBe(1);
    });

    test.concurrent('it connects anew after READONLY, as the name may lead elsewhere by now', async (context) => {
      const { server, proxy, primary } = await setUp(context, { ownServer: true });
      await primary.run(PUSH, ['a']);
      await server.call('replicaof', '127.0.0.1', shared.port);
      const { connections } = proxy.traffic;
      await expect(primary.run(PUSH, ['b'])).rejects.toThrow('READONLY');
      await until(() => proxy.traffic.connections > connections);
    });

    test.concurrent('close fails the calls under way and leaves no connection', async (context) => {
      const { proxy, primary } = await setUp(context);
      await new Promise<void>((ready) => primary.subscribe(':news', () => {}, ready));
      await primary.run(COUNT, []);
      proxy.hold();
      const call = primary.run(COUNT, []);
      primary.close();
      await expect(call).rejects.toThrow('closed');
      await expect(primary.run(COUNT, [])).rejects.toThrow('closed');
      await until(() => proxy.openConnections === 0);
    });

    test('close ends a socket that is still connecting', async (context) => {
      const { primary } = await setUp(context);
      const socket = await new Promise<Socket>((resolve) => {
        const onSocket = (message: any) => resolve(message.socket);
        subscribe('net.client.socket', onSocket);
        context.onTestFinished(() => void unsubscribe('net.client.socket', onSocket));
        primary.run(COUNT, []).catch(() => {});
      });
      await new Promise(process.nextTick);
      expect(socket.connecting).toBe(true);
      primary.close();
      expect(socket.destroyed).toBe(true);
    });

    test('a blocked event loop is not taken for a silent server', async (context) => {
      const { primary } = await setUp(context, { leaseMs: 2000 });
      await until(() => primary.run(PUSH, ['a']));
      const call = primary.run(COUNT, []);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 800);
      expect(await call).toBeGreaterThan(0);
    });
  });
});
