import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'libsql';
import mysql2 from 'mysql2/promise';
import pg from 'pg';
import { succeed } from '../../support/launch.js';
import { LOOPBACK } from '../../support/ports.js';
import { startMariadb } from '../../support/servers/mysql.js';
import { startPostgres } from '../../support/servers/postgres.js';
import { startSqlite } from '../../support/servers/sqlite.js';
import type { SampledStore } from '../sample.js';

const read = (folder: string, file: string) => readFileSync(join(folder, file), 'utf8');

export const sqlite: SampledStore = {
  needs: [],
  entry: 'sqlite',
  async start(folder) {
    const { path, url, stop } = startSqlite();
    const files = Object.entries({ 'main.sql': path, 'queue.sql': `${path}-queue` });
    if (folder) for (const [dump, file] of files) withFile(file, (database) => database.exec(read(folder, dump)));
    return {
      url,
      stop,
      save: async () =>
        Object.fromEntries(
          await Promise.all(files.map(async ([dump, file]) => [dump, await succeed('sqlite3', [file, '.dump'])])),
        ),
      fence: async (entry, grant) =>
        withFile(path, (database) => {
          database.exec('PRAGMA busy_timeout = 5000');
          entry.createFenceTable(database);
          database.transaction(() => entry.fence(database, grant)).immediate();
        }),
    };
  },
};

export const mysql: SampledStore = {
  needs: ['mysqld', 'mariadb-install-db'],
  entry: 'mysql',
  async start(folder) {
    const { port, query, url, stop } = await startMariadb();
    if (folder) await query(read(folder, 'dump.sql'));
    return {
      url,
      stop,
      async save() {
        const login = ['--no-defaults', `--host=${LOOPBACK}`, `--port=${port}`, '--user=root'];
        const dump = await succeed('mariadb-dump', [...login, '--compact', '--hex-blob', 'locks']);
        // Less the lines that set up the command-line client.
        return { 'dump.sql': dump.replace(/^\/\*.*\n/gm, '') };
      },
      fence: async (entry, grant) => passFence(await mysql2.createConnection(url()), entry, grant),
    };
  },
};

export const postgres: SampledStore = {
  needs: ['postgres', 'initdb'],
  entry: 'postgres',
  async start(folder) {
    const { query, url, stop } = await startPostgres();
    if (folder) await query(read(folder, 'dump.sql'));
    return {
      url,
      stop,
      async save() {
        const dump = await succeed('pg_dump', ['--inserts', '--no-owner', url()]);
        // Less comments, and commands that only psql knows.
        return { 'dump.sql': dump.replace(/^(--|\\).*\n/gm, '').replace(/^\n+|(?<=\n\n)\n+/g, '') };
      },
      async fence(entry, grant) {
        const client = new pg.Client(url());
        await client.connect();
        await passFence(client, entry, grant);
      },
    };
  },
};

function withFile(path: string, use: (database: Database.Database) => unknown) {
  const database = new Database(path);
  try {
    use(database);
  } finally {
    database.close();
  }
}

async function passFence(connection, entry, grant) {
  try {
    await entry.createFenceTable(connection);
    await connection.query('BEGIN');
    await entry.fence(connection, grant);
    await connection.query('COMMIT');
  } finally {
    await connection.end();
  }
}
