import { existsSync, readdirSync, rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import Database from 'libsql';
import { tablesOf } from '../../../src/stores/sql/layout.js';
import { tempFolder } from '../reaper.js';
import { until } from '../until.js';
import type { TestStore } from './server.js';

export interface SqliteStore extends TestStore {
  readonly path: string;
  restartEmpty(): Promise<void>;
}

export function startSqlite(): SqliteStore {
  const folder = tempFolder('sqlite');
  const path = join(folder, 'locks.db');
  return {
    path,
    ports: [],
    url: () => `sqlite:${path}`,
    async size(namespace) {
      const { claims, leases, gates, marks } = tablesOf(namespace, '"');
      return (await countRows(`${path}-queue`, [claims, leases, gates])) + (await countRows(path, [marks]));
    },
    async restartEmpty() {
      for (const file of readdirSync(folder)) rmSync(join(folder, file), { recursive: true, force: true });
    },
    stop: () => rm(folder, { recursive: true, force: true }),
  };
}

async function countRows(path: string, tables: string[]) {
  if (!existsSync(path)) return 0;
  const database = new Database(path);
  try {
    let total = 0;
    await until(() => {
      database.exec('BEGIN EXCLUSIVE');
      try {
        const present = database.prepare(`SELECT '"' || name || '"' FROM sqlite_schema`).pluck().all();
        for (const table of tables.filter((name) => present.includes(name))) {
          total += database.prepare(`SELECT COUNT(*) FROM ${table}`).pluck().all()[0] as number;
        }
        return true;
      } finally {
        database.exec('COMMIT');
      }
    });
    return total;
  } finally {
    database.close();
  }
}
