import { inspect } from 'node:util';
import { createClient } from 'redis';
import { test } from 'vitest';
import { fencedGet, fencedSet, redisStore } from '../../../src/entries/redis.js';
import { connect, LockUsageError, StoreUnavailableError } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { makeCertificates } from '../../support/certificates.js';
import { pemsOf } from '../../support/servers/redis.js';
import { startCluster } from '../../support/servers/redis-replicated.js';
import { addUser } from './acl.js';
import { DRIVERS } from './clients.js';
import { stage } from './stage.js';

const BRIEF = { lease: '2s', grace: '2s' };

const failureOf = (call: Promise<unknown>) => call.then(() => new Error('It succeeded.')).catch((error) => error);

describeNeeding('access to Redis', ['redis-server', 'openssl'], () => {
  test.concurrent('TLS works with a private authority, and trusts no other', async (context) => {
    const { redis, locks, client, expectHandOff, expect } = stage(context);
    const tls = makeCertificates();
    const { port } = await redis({ tls });
    const url = `rediss://localhost:${port}?family=4&grace=0&cert=${tls.client.cert}&key=${tls.client.key}`;
    const byUrl = await locks(`${url}&ca=${tls.ca}`);
    for (const { single } of DRIVERS) {
      const own = await client(single(port, { tls: pemsOf(tls) }));
      await expectHandOff(byUrl, await locks(redisStore(own), { grace: 0 }));
    }
    await expect(connect(url)).rejects.toThrow(/certificate/);
    await expect(connect(`${url}&ca=${tls.ca}&servername=other`)).rejects.toThrow(/altnames/);
  });

  test.concurrent('the ACL in the docs allows every operation', async (context) => {
    const { redis, locks, expectHandOff, expect } = stage(context);
    const server = await redis();
    const url = await addUser(server);
    const [first, second] = await Promise.all([locks(url, BRIEF), locks(url, BRIEF)]);
    await expectHandOff(first, second);
    const lock = await first.acquire('job', { limit: 2 });
    expect(await second.list()).toHaveLength(1);
    expect(await second.revoke('job', { token: lock.token })).toBe(true);
    await second.withLock('job', () => expect(lock.held).toBe(false));
    await first.once('daily', { keep: '1d' }, () => {});
    expect(await second.once('daily', { keep: '1d' }, () => {})).toEqual({ ran: false, reason: 'done' });
    await server.call('flushall');
    await second.withLock('job', () => {});
    await Promise.all([first.close(), second.close()]);
    expect(await server.call('acl', 'log')).toEqual([]);
  });

  test.concurrent('a database and a cluster each need one more command', async (context) => {
    const { redis, running, locks, expectHandOff } = stage(context);
    const { nodes } = await running(startCluster());
    const [seed] = await Promise.all(nodes.map((node) => addUser(node, '+cluster|slots')));
    for (const url of [`${await addUser(await redis(), '+select')}/1`, seed!.replace('redis', 'redis+cluster')]) {
      await expectHandOff(await locks(url, { grace: 0 }), await locks(url, { grace: 0 }));
    }
  });

  test.concurrent('a fence needs only EVAL, GET and SET on the same key pattern', async (context) => {
    const { redis, client, expect } = stage(context);
    const server = await redis();
    await server.call('acl', 'setuser', 'app', 'on', '>app', '~account:*', '+eval', '+get', '+set', '+info');
    const own = await client(DRIVERS[0]!.single(server.port, { username: 'app', password: 'app' }));
    await fencedSet(own, { name: 'a', token: 1 }, 'account:1', 'full');
    expect(await fencedGet(own, { name: 'a', token: 1 }, 'account:1')).toBe('full');
  });

  test.concurrent.for(['resetchannels', '-publish', '-subscribe', '-ping'])(
    'waiters still enter with %s',
    async (rule, context) => {
      const { redis, locks, expectHandOff } = stage(context);
      const url = `${await addUser(await redis(), rule)}?grace=0`;
      await expectHandOff(await locks(url), await locks(url));
    },
  );

  test.concurrent('without INFO, connect says to allow it or to set grace=0', async (context) => {
    const { redis, locks, expectHandOff, expect } = stage(context);
    const url = await addUser(await redis(), '-info');
    await expect(connect(url)).rejects.toThrow(/INFO.*grace=0/s);
    await expectHandOff(await locks(url, { grace: 0 }), await locks(url, { grace: 0 }));
  });

  test.concurrent('refusals are final, and never repeat the password', async (context) => {
    const { redis, expect } = stage(context);
    const server = await redis({ password: 'default-secret' });
    const renamed = await redis({ args: ['--rename-command', 'auth', ''] });
    const url = await addUser(server);
    const wrong = `redis://locks:wrong-secret@127.0.0.1:${server.port}`;
    for (const [target, words] of [
      [wrong, 'refused the credentials'],
      [redisStore(createClient({ url: wrong })), 'refused the credentials'],
      [server.plainUrl, 'refused the credentials'],
      [`${url}?namespace=forbidden`, 'ACL'],
      [`${url}/1`, 'select'],
      [`redis://:wrong-secret@127.0.0.1:${renamed.port}`, 'unknown command'],
    ] as const) {
      const error = await failureOf(connect(target));
      expect(error).toBeInstanceOf(StoreUnavailableError);
      expect(error.message).toContain(words);
      expect(inspect(error, { depth: null, showHidden: true })).not.toContain('secret');
    }
  });

  test.concurrent('a wait with no end fails once the credentials are withdrawn', async (context) => {
    const { redis, locks, expect } = stage(context);
    const server = await redis();
    const client = await locks(await addUser(server), { grace: 0 });
    await server.call('acl', 'deluser', 'locks');
    await expect(client.acquire('job')).rejects.toThrow('refused the credentials');
  });

  test.concurrent('a layout of an unknown version is refused, and left alone', async (context) => {
    const { redis, locks, expect } = stage(context);
    const server = await redis();
    const client = await locks(server.url(), { lease: '60s' });
    await server.call('hset', 'fencepost:locks', 'format', 2);
    const before = await server.call('dump', 'fencepost:locks');
    await expect(connect(server.url())).rejects.toThrow(LockUsageError);
    await expect(client.acquire('job')).rejects.toThrow(LockUsageError);
    await expect(client.list()).rejects.toThrow(LockUsageError);
    expect(await server.call('dump', 'fencepost:locks')).toBe(before);
  });

  test.concurrent('a full server refuses new locks, but renews and releases those it has', async (context) => {
    const { redis, locks, expect } = stage(context);
    const server = await redis();
    const client = await locks(server.url(), { lease: '2s' });
    await client.withLock('job', async () => {
      await server.call('config', 'set', 'maxmemory', 1);
      await expect(client.acquire('other', { wait: 2 * client.lease })).rejects.toThrow(/OOM/);
    });
    expect(await client.list()).toEqual([]);
  });

  test.concurrent('a database that does not exist is refused, not swapped for database 0', async (context) => {
    const { redis, expect } = stage(context);
    const server = await redis();
    await expect(connect(`${server.plainUrl}/99?grace=0`)).rejects.toThrow(LockUsageError);
    expect(await server.call('dbsize')).toBe(0);
  });
});
