// Which rows of `buckets` an add locks. A lock lasts until the commit, which with a binary log includes the flush, and
// a batch keeps those that it has while it waits for the next. On 32 rows, batches of unrelated names would convoy. So:
// - An add of one name, or of very many, locks its buckets.
// - Any other batch locks its names' stripes, which are much finer, and their buckets in shared mode.
// - A batch first locks a turnstile, where it waits with nothing locked. That bounds how many can be in a convoy.

import type { ClaimRequest } from '../../../store/contract.js';
import { BUCKETS, bucketsOf, hashOf } from '../layout.js';

/** Part of the format. Their ids follow those of the buckets. */
const STRIPES = 4096;
/** Their ids are negative, so they are locked first. */
const TURNSTILES = 16;

export const BUCKET_ROWS = TURNSTILES + BUCKETS + STRIPES;

/** Rows that one subquery locks, in the order of their ids. */
export interface RowLocks {
  readonly ids: readonly number[];
  readonly clause: 'FOR UPDATE' | 'LOCK IN SHARE MODE';
}

/** In the order in which they must be taken. */
export function locksFor(claims: readonly ClaimRequest[]): RowLocks[] {
  const buckets = bucketsOf(claims);
  if (buckets.length === 1) return [{ ids: buckets, clause: 'FOR UPDATE' }];
  const stripes = new Set(claims.map(({ name }) => BUCKETS + (hashOf(name) % STRIPES)));
  // About this many batches of this size can run together before each shares a stripe with another.
  const concurrency = Math.min(STRIPES / stripes.size ** 2, TURNSTILES);
  if (concurrency < 2) return [{ ids: [-1, ...buckets], clause: 'FOR UPDATE' }];
  return [
    { ids: [-1 - Math.floor(Math.random() * concurrency), ...stripes], clause: 'FOR UPDATE' },
    { ids: buckets, clause: 'LOCK IN SHARE MODE' },
  ];
}

/** Inserts the rows that are missing. */
export function insertBucketRows(table: string): string {
  const base = Math.ceil(Math.cbrt(BUCKET_ROWS));
  const digits = Array.from({ length: base }, (_, digit) => `SELECT ${digit}`).join(' UNION ');
  return `INSERT IGNORE INTO ${table}
    WITH digits (n) AS (${digits}),
      numbers (n) AS (SELECT (a.n * ${base} + b.n) * ${base} + c.n FROM digits a, digits b, digits c)
    SELECT n - ${TURNSTILES} FROM numbers WHERE n < ${BUCKET_ROWS} ORDER BY n`;
}
