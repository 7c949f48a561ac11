import type { Figures } from '../figures.js';
import { freshName } from '../meter.js';
import type { JobContext, Sized } from './context.js';
import { repeat } from './work.js';

interface Resource {
  /** One fenced write, or one transaction that holds nothing but its fence. */
  write(lock: { name: string; token: number }): Promise<unknown>;
  close(): unknown;
}

async function transaction(run: (sql: string) => unknown, work: () => unknown): Promise<void> {
  await run('BEGIN');
  await work();
  await run('COMMIT');
}

const RESOURCES: Record<string, (url: string) => Promise<Resource>> = {
  async redis(url) {
    const { fencedSet } = await import('../../dist/entries/redis.js');
    const { Redis } = await import('ioredis');
    const redis = new Redis(Number(new URL(url).port), '127.0.0.1');
    return { write: (lock) => fencedSet(redis, lock, lock.name, 'value'), close: () => redis.quit() };
  },
  async mysql(url) {
    const { createFenceTable, fence } = await import('../../dist/entries/mysql.js');
    const db = await (await import('mysql2/promise')).createConnection(url);
    await createFenceTable(db);
    return { write: (lock) => transaction(db.query.bind(db), () => fence(db, lock)), close: () => db.end() };
  },
  async postgres(url) {
    const { createFenceTable, fence } = await import('../../dist/entries/postgres.js');
    const db = new (await import('pg')).default.Client(url);
    await db.connect();
    await createFenceTable(db);
    return { write: (lock) => transaction(db.query.bind(db), () => fence(db, lock)), close: () => db.end() };
  },
  async sqlite(url) {
    const { createFenceTable, fence } = await import('../../dist/entries/sqlite.js');
    const db = new (await import('libsql')).default(`${decodeURIComponent(new URL(url).pathname)}.resource`);
    await createFenceTable(db);
    return { write: (lock) => transaction(db.exec.bind(db), () => fence(db, lock)), close: () => db.close() };
  },
};

export async function fence({ store, url }: JobContext, { size }: Sized): Promise<Figures> {
  const resource = await RESOURCES[store]?.(url);
  if (!resource) throw new Error(`${store} has no fence`);
  const figures = await repeat(size, 1, () => resource.write({ name: freshName(), token: 1 }));
  await resource.close();
  return figures;
}
