// The marks that `once` leaves. They expire by the store's wall clock.

import { fromHex, toHex } from '../../clients/sql/statements.js';
import type { Mark } from '../../store/contract.js';
import type { Database } from './database.js';

const MARKS_PER_STEP = 500;

export async function writeMarks(database: Database, marks: readonly Mark[]): Promise<void> {
  const { syntax, tables } = database;
  // A statement may change a row only once, so drop duplicate names.
  const byName = new Map(marks.map(({ name, keepMs }) => [name, Math.ceil(keepMs)]));
  const rows = Array.from(byName, ([name, keepMs]) => `(${syntax.bytes(toHex(name))}, ${syntax.now} + ${keepMs})`);
  const upsert = `INSERT INTO ${tables.marks} (name, expires_at) VALUES ${rows} ${syntax.orUpdate('name', 'expires_at')}`;
  await database.run(upsert, 'marks');
}

export async function areMarked(database: Database, names: readonly string[]): Promise<boolean[]> {
  const { syntax, tables } = database;
  const select = `SELECT ${syntax.hex('name')} FROM ${tables.marks}
    WHERE name IN (${names.map((name) => syntax.bytes(toHex(name)))}) AND expires_at > ${syntax.now}`;
  const marked = new Set((await database.run(select, 'marks')).map(([name]) => fromHex(name)));
  return names.map((name) => marked.has(name));
}

/** One step of deleting expired marks. True if there may be more. */
export async function sweepMarks(database: Database): Promise<boolean> {
  const { syntax, tables } = database;
  const hasExpired = `expires_at <= ${syntax.now}`;
  const select = `SELECT ${syntax.hex('name')} FROM ${tables.marks} WHERE ${hasExpired}`;
  const rows = await database.run(`${select} ORDER BY expires_at LIMIT ${MARKS_PER_STEP}`, 'marks');
  if (rows.length === 0) return false;
  const names = rows.map(([hex]) => syntax.bytes(String(hex))).join(', ');
  await database.run(`DELETE FROM ${tables.marks} WHERE name IN (${names}) AND ${hasExpired}`, 'marks');
  return rows.length === MARKS_PER_STEP;
}
