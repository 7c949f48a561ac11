// The marks that `once` leaves. They expire by the store's wall clock.

import type { Mark } from '../../store/contract.js';
import { type Database, fromHex, toHex } from './database.js';

const MARKS_PER_STEP = 500;

export async function writeMarks(database: Database, marks: readonly Mark[]): Promise<void> {
  const { syntax, tables } = database;
  // A statement may change a row only once.
  const keeps = new Map(marks.map(({ name, keepMs }) => [name, Math.ceil(keepMs)]));
  const rows = Array.from(keeps, ([name, keepMs]) => `(${syntax.bytes(toHex(name))}, ${syntax.now()} + ${keepMs})`);
  await database.run(
    'marks',
    `INSERT INTO ${tables.marks} (name, expires_at) VALUES ${rows.join(', ')} ${syntax.orUpdate('name', 'expires_at')}`,
  );
}

export async function areMarked(database: Database, names: readonly string[]): Promise<boolean[]> {
  const { syntax, tables } = database;
  const rows = await database.run(
    'marks',
    `SELECT ${syntax.hex('name')} FROM ${tables.marks}
     WHERE name IN (${names.map((name) => syntax.bytes(toHex(name))).join(', ')}) AND expires_at > ${syntax.now()}`,
  );
  const marked = new Set(rows.map(([name]) => fromHex(name)));
  return names.map((name) => marked.has(name));
}

/** One step of deleting expired marks. True if there may be more. */
export async function sweepMarks(database: Database): Promise<boolean> {
  const { syntax, tables } = database;
  const hasExpired = `expires_at <= ${syntax.now()}`;
  const rows = await database.run(
    'marks',
    `SELECT ${syntax.hex('name')} FROM ${tables.marks} WHERE ${hasExpired} ORDER BY expires_at LIMIT ${MARKS_PER_STEP}`,
  );
  if (rows.length === 0) return false;
  const names = rows.map(([hex]) => syntax.bytes(String(hex))).join(', ');
  await database.run('marks', `DELETE FROM ${tables.marks} WHERE name IN (${names}) AND ${hasExpired}`);
  return rows.length === MARKS_PER_STEP;
}
