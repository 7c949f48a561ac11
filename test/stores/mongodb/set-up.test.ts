import { once } from 'node:events';
import { createConnection } from 'node:net';
import { inspect } from 'node:util';
import { expect, test } from 'vitest';
import { connectionString } from '../../../src/clients/mongodb/url.js';
import { parseStoreUrl } from '../../../src/clients/url.js';
import { openLocks } from '../../../src/connect.js';
import { mongodbStore } from '../../../src/entries/mongodb.js';
import { connect, LockUsageError, StoreUnavailableError } from '../../../src/index.js';
import { diagnose } from '../../../src/stores/mongodb/diagnose.js';
import { describeNeeding } from '../../needs.js';
import { checkOwnServers, untilClaims } from '../../support/fixture.js';
import { promptly } from '../../support/helpers.js';
import { LOOPBACK } from '../../support/ports.js';
import { startMongodb } from '../../support/servers/mongodb.js';
import { ownClient } from './helpers.js';

const everything = (error: unknown) => inspect(error, { depth: 20, showHidden: true });
const finding = (level: string, text: string) => ({ level, problem: expect.stringContaining(text) });

test.each([
  ['mongodb://a,b:27018,[::1]/app', 'mongodb://a,b:27018,[::1]/app?heartbeatFrequencyMS=2000&'],
  ['mongodb+srv://me:p%40ss%2F@db.example.test/app?w=1', 'mongodb+srv://me:p%40ss%2F@db.example.test/app?w=1&'],
  ['mongodb://%2Frun%2Fm.sock/app?HEARTBEATfrequencyMS=900', 'mongodb://%2Frun%2Fm.sock/app?heartbeatFrequencyMS=900&'],
])('%s reaches the driver whole', (url, start) => {
  expect(connectionString(parseStoreUrl(url)).slice(0, start.length)).toBe(start);
});

test.each([
  ['mongodb://me:sesame@127.0.0.1:1', 'Name a database'],
  ['mongodb://me:sesame@127.0.0.1:1/a.b', 'Name a database'],
  ['mongodb://me:sesame@127.0.0.1:1/local', 'does not replicate'],
  ['mongodb:///app', 'needs a host'],
  ['mongodb://:sesame@127.0.0.1:1/app', 'driver rejects'],
  ['mongodb://me:sesame@127.0.0.1:1/app?tls=maybe', 'driver rejects'],
  ['mongodb://me:sesame@127.0.0.1:1/app?tlss=true', '"tlss"'],
  ['mongodb://127.0.0.1:1/app?tls=true;tlsCertificateKeyFilePassword=sesame', 'Separate parameters'],
  ['mongodb+srv://me:sesame@127.0.0.1:1/app', 'driver rejects'],
])('%s is refused, and its password is not shown', async (url, text) => {
  const error = await connect(url).catch((error) => error);
  expect(error).toBeInstanceOf(LockUsageError);
  expect(error.message).toContain(text);
  expect(everything(error)).not.toContain('sesame');
});

test('mongodbStore needs a database', () => {
  expect(() => mongodbStore({ db() {} } as never)).toThrow('client.db(');
});

test.each([
  [{ me: 'shop.mongo.cosmos.azure.com:10255' }, true],
  [{ me: 'shop.abc.eu-west-1.docdb.amazonaws.com:27017' }, true],
  [{ ferretdb: { version: 'v2' } }, true],
  [{ me: 'shop-shard-00-00.abc.mongodb.net:27017' }, false],
])('a server that replies %j is an imitation: %s', async (reply, isImitation) => {
  const stream = { tryNext: async () => null, close() {} };
  const db = { command: async () => reply, admin: () => db, collection: () => ({ watch: () => stream }) };
  const { findings } = await diagnose(db as never, 'locks');
  expect(findings).toMatchObject(isImitation ? [finding('fault', 'imitates')] : []);
});

describeNeeding('MongoDB set-ups', ['mongod'], () => {
  checkOwnServers('a standalone server with accounts', async (fixture) => {
    const server = await fixture.own(startMongodb({ nodes: 0, flags: ['--auth'] }));
    await server.command({ createUser: 'root', pwd: 'root', roles: ['root'] });
    const as = (login: string) => server.url().replace('//', `//${login}@`);
    const root = ownClient(fixture, { authSource: 'admin' }, as('root:root'));
    const resource = { db: 'app', collection: root.name };
    const actions = ['find', 'insert', 'update', 'remove', 'changeStream'];
    await root.db.command({ createRole: 'locks', privileges: [{ resource, actions }], roles: [] });
    await root.db.command({ createUser: 'app', pwd: 'p@ss/', roles: ['locks'] });
    await root.db.command({ createUser: 'reader', pwd: 'reader', roles: ['read'] });

    for (const url of [as('app:sesame'), server.url(), as('reader:reader')]) {
      const error = await fixture.connect({}, url).catch((error) => error);
      expect(error).toBeInstanceOf(StoreUnavailableError);
      expect(error.message).toContain('refused the account');
      expect(everything(error)).not.toContain('sesame');
    }

    const [holder, waiter] = await fixture.clients(2, {}, as('app:p%40ss%2F'));
    const lock = await holder!.acquire('job');
    const entered = waiter!.acquire('job');
    const reader = await openLocks(as('reader:reader'), fixture.clientOptions, 'on demand');
    fixture.onEnd(() => reader.close());
    await untilClaims(reader, 'job', 1, 1);
    await lock.release();
    expect((await promptly(entered)).token).toBeGreaterThan(lock.token);
    expect((await waiter!.diagnose()).findings).toMatchObject([finding('warning', 'no change streams')]);

    // Such a server has no linearizable reads.
    await root.records.get('key');
    const lastRead = root.log.findLastIndex((command) => 'find' in command);
    expect(root.log[lastRead]).toMatchObject({ readConcern: { level: 'local' } });
    expect(root.log.slice(lastRead + 1).at(-1)).toMatchObject({ writeConcern: { j: true } });
  });

  checkOwnServers('diagnose warns when most connections are in use', async (fixture) => {
    const server = await fixture.own(startMongodb({ nodes: 0, flags: ['--maxConns=200'] }));
    const locks = await fixture.connect({}, server.url());
    const warning = finding('warning', "of the server's 200 connections");
    expect((await locks.diagnose()).findings).not.toContainEqual(expect.objectContaining(warning));
    for (let count = 0; count < 160; count++) {
      const socket = createConnection(server.ports[0]!, LOOPBACK).on('error', () => {});
      fixture.onEnd(() => socket.destroy());
      await once(socket, 'connect');
    }
    expect((await locks.diagnose()).findings).toContainEqual(expect.objectContaining(warning));
  });

  checkOwnServers('diagnose reports an arbiter, and majorities that skip the journal', async (fixture) => {
    const config = { writeConcernMajorityJournalDefault: false };
    const set = await fixture.own(startMongodb({ nodes: 3, arbiter: true, config }));
    const { findings, clockAheadMs } = await (await fixture.connect({}, set.url())).diagnose();
    expect(findings).toMatchObject([finding('warning', 'arbiter'), finding('fault', 'MajorityJournalDefault')]);
    expect(Math.abs(clockAheadMs!)).toBeLessThan(2000);
  });
});
