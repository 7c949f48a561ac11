import dns from 'node:dns';
import { connect as dial } from 'node:net';
import { Duplex } from 'node:stream';
import mysql from 'mysql2/promise';
import pg from 'pg';
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { mysqlStore } from '../../../src/entries/mysql.js';
import { postgresStore } from '../../../src/entries/postgres.js';
import { connect } from '../../../src/index.js';
import { describeNeeding } from '../../needs.js';
import { LOOPBACK } from '../../support/ports.js';
import { startMariadb } from '../../support/servers/mysql.js';
import { startPostgres } from '../../support/servers/postgres.js';
import type { SqlServer } from '../../support/servers/sql.js';

// The servers have numeric addresses, so any lookup is a mistake, and must not leave this process.
let lookedUp: string[];
beforeEach(() => {
  lookedUp = [];
  vi.spyOn(dns, 'lookup').mockImplementation(((name: string, ...rest: any[]) => {
    lookedUp.push(name);
    process.nextTick(rest.at(-1), new Error(`looked up ${name}`));
  }) as any);
});
afterEach(() => {
  vi.restoreAllMocks();
  expect(lookedUp).toEqual([]);
});

async function lockOnce(store: any, namespace = 'pools') {
  const locks = await connect(store, { namespace });
  try {
    await locks.withLock('a', () => {});
  } finally {
    await locks.close();
  }
}

describeNeeding('PostgreSQL settings', ['postgres', 'initdb'], () => {
  let server: SqlServer;
  beforeAll(async () => {
    server = await startPostgres();
  });
  afterAll(() => server?.stop());
  const poolOf = (options = {}) => new pg.Pool({ connectionString: server.url(), ...options });

  test.each(['shop#2', 'shop?host=other&', 'a/b %41é'])('connects to the database %s', async (name) => {
    await server.query(`CREATE DATABASE "${name}"`);
    await lockOnce(server.url().replace(/postgres$/, encodeURIComponent(name)));
    const sessions = `SELECT 1 FROM pg_stat_database WHERE datname = '${name}' AND xact_commit > 0`;
    await expect.poll(() => server.query(sessions), { timeout: 5000 }).toHaveLength(1);
  });

  test('no parameter changes the host', async () => {
    await lockOnce(`${server.url()}?host=`);
    await expect(lockOnce(`${server.url()}?host=other`)).rejects.toThrow('two hosts');
    await expect(lockOnce(`${server.url()}%00options%00`)).rejects.toThrow('NUL');
  });

  test("uses the pool's Client and verify", async () => {
    class Client extends pg.Client {
      constructor() {
        super(server.url());
      }
    }
    const verify = vi.fn((_, done) => done());
    await lockOnce(postgresStore(new pg.Pool({ host: 'unused', Client, verify } as any)));
    expect(verify).toHaveBeenCalled();
  });

  test("runs the pool's connect listeners to their end", async () => {
    await server.query('CREATE ROLE app; CREATE SCHEMA shop AUTHORIZATION app');
    const pool = poolOf().on('connect', (client) => {
      client.query('SELECT 1', () => client.query('SELECT 2', () => client.query('SET ROLE app')));
    });
    await lockOnce(postgresStore(pool, { schema: 'shop' }), 'hooked');
    const owners = await server.query("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'shop'");
    expect(owners).toEqual([{ tableowner: 'app' }]);
  });

  test("a listener's search_path does not move the lock tables, and a role that would is refused", async () => {
    await server.query('CREATE ROLE elsewhere; CREATE SCHEMA AUTHORIZATION elsewhere');
    const storeWith = (sql: string) => postgresStore(poolOf().on('connect', (client) => client.query(sql)));
    await lockOnce(storeWith('SET search_path = elsewhere'));
    expect(await server.query("SELECT 1 FROM pg_tables WHERE schemaname = 'elsewhere'")).toEqual([]);
    await lockOnce(`${server.url()}?schema=elsewhere`);
    await expect(lockOnce(storeWith('SET ROLE elsewhere'))).rejects.toThrow('leads away');
  });
});

describeNeeding('MySQL settings', ['mysqld'], () => {
  let server: SqlServer;
  beforeAll(async () => {
    server = await startMariadb();
  });
  afterAll(() => server?.stop());
  function poolOf(options = {}) {
    const pool = mysql.createPool({ uri: server.url(), ...options });
    onTestFinished(() => pool.end());
    return pool;
  }
  const configOf = (pool: any) => pool.pool.config.connectionConfig;

  test('no parameter changes the host', async () => {
    const address = encodeURIComponent(JSON.stringify({ host: 'other', port: server.port }));
    await expect(lockOnce(`mysql://root@${LOOPBACK}/locks?port=${address}`)).rejects.toThrow('port is a number');
    await expect(lockOnce(`${server.url()}?socketPath=${server.port}`)).rejects.toThrow('is a path');
  });

  test('reads the settings again at each dial', async () => {
    const pool = poolOf({ password: 'expired' });
    const store = mysqlStore(pool);
    configOf(pool).password = undefined;
    await lockOnce(store);
  });

  test("runs the pool's connection listeners, and keeps its own database and autocommit", async () => {
    await server.query('CREATE DATABASE other; CREATE TABLE other.seen (n INT)');
    const pool = poolOf();
    pool.on('connection', (connection: any) => {
      connection.query('USE other', () =>
        connection.query('INSERT INTO seen VALUES (1)', () => connection.query('SET autocommit = 0')),
      );
    });
    const locks = await connect(mysqlStore(pool), { namespace: 'hooked' });
    onTestFinished(() => locks.close());
    await locks.withLock('a', async () => expect(await server.size!('hooked')).toBeGreaterThan(0));
    expect(await server.query('SELECT * FROM other.seen')).not.toEqual([]);
  });

  test('takes a stream that is no socket, but only from a function', async () => {
    const stream = () => {
      const socket = dial(server.port, LOOPBACK);
      return Duplex.from({ readable: socket, writable: socket });
    };
    await lockOnce(mysqlStore(poolOf({ stream })));
    expect(() => mysqlStore(poolOf({ stream: new Duplex() }))).toThrow('must be a function');
  });

  test('refuses a pool whose TLS setting it cannot find', () => {
    const pool = poolOf({ ssl: {} });
    delete configOf(pool).ssl;
    expect(() => mysqlStore(pool)).toThrow('cannot read ssl');
  });
});
