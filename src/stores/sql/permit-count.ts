// The admission rule for semaphores. A claim holds if it and every claim ahead of it fit: the weights up to each one are
// within that one's limit. So the permits end at the first claim that does not fit.

import { groupBy } from '../../util/collections.js';
import type { Database, Probe, Syntax } from './database.js';
import { isSemaphoreClaim, MAX_LIMIT_TO_COUNT } from './permits.js';

/** What a count says of a queue's semaphore claims. */
export interface Permits {
  /** The highest token that has a permit. Infinity if every claim has, and 0 if they were not counted. */
  lastPermitToken: number;
  /** If every claim has a permit, the sum of their weights. */
  heldWeight: number;
  /** How many claims have a permit, or more if limits differ. */
  holders: number;
  /** The leases whose eviction could admit a waiter, each with the `seq` of a claim that blocks. */
  readonly blockers: Map<string, number>;
}

/** A queue whose permits are to be counted. */
export interface Count {
  readonly probe: Probe & { readonly lastCount?: Permits | undefined };
  readonly permits: Permits;
  /** How many claims to read. */
  readonly rows: number;
}

const GROWTH = 8;

/** Fills in each count's `permits`. Its `rows` should be one more than the likely number of holders. */
export async function countPermits(database: Database, counts: readonly Count[]): Promise<void> {
  // A running total costs several times as much as a sum. It starts at about the holders, whatever the limit.
  const undecided = (await sumPermits(database, counts)).map((count) => ({
    ...count,
    rows: Math.max(MAX_LIMIT_TO_COUNT, Math.ceil((count.probe.lastCount?.holders ?? 0) * 1.25)) + 1,
  }));
  await totalPermits(database, undecided);
}

/** An expression: the last token with a permit among the first `rows` claims, up to `lastToken`. NULL if there is none. */
export function lastPermitSql(syntax: Syntax, probe: Probe, rows: number, lastToken: string | number): string {
  const front = frontOf(syntax, `${isSemaphoreClaim(syntax, probe)} AND c.token <= ${lastToken}`, rows);
  const exact = `SELECT COALESCE(MIN(CASE WHEN taken > capacity THEN token - 1 END), MAX(token))
    FROM ${withRunningTotal(front)}`;
  // The sum usually decides.
  return `(SELECT CASE WHEN SUM(weight) <= MIN(capacity) THEN MAX(token) ELSE (${exact}) END FROM ${front})`;
}

/**
 * Fills in the `permits` that sums alone decide, and gives the other counts. Sums decide if the queue is read to its end
 * and all fit, or if only the last claim that is read does not. For equal weights and limits, one of those is true.
 */
async function sumPermits(database: Database, counts: readonly Count[]): Promise<Count[]> {
  if (counts.length === 0) return [];
  const { syntax } = database;
  const selects = counts.map(
    ({ probe, rows }, index) => `
      SELECT ${index}, lease, MIN(seq), COUNT(*), MAX(token), SUM(weight), MIN(weight), MIN(capacity), MAX(capacity)
      FROM ${frontOf(syntax, isSemaphoreClaim(syntax, probe), rows)} GROUP BY lease`,
  );
  const groups = groupBy(await database.run(selects.join(' UNION ALL ')), ([index]) => Number(index));
  const undecided: Count[] = [];
  for (const [index, count] of counts.entries()) {
    const leases = groups.get(index) ?? [];
    const column = (at: number): number[] => leases.map((row) => Number(row[at]));
    const [read, weight, lowestLimit] = [sum(column(3)), sum(column(5)), min(column(7))];
    const allFit = read < count.rows && weight <= lowestLimit;
    const allButLastFit = weight - min(column(6)) <= lowestLimit && weight > max(column(8));
    if (allFit) Object.assign(count.permits, { heldWeight: weight, holders: read });
    else if (allButLastFit) Object.assign(count.permits, { lastPermitToken: max(column(4)) - 1, holders: read - 1 });
    else undecided.push(count);
    if (allFit || allButLastFit)
      for (const [, lease, seq] of leases) count.permits.blockers.set(`${lease}`, Number(seq));
  }
  return undecided;
}

/** Fills in each count's `permits`, with a running total. If all of its `rows` fit, it reads more. */
async function totalPermits(database: Database, counts: readonly Count[]): Promise<void> {
  if (counts.length === 0) return;
  const { syntax } = database;
  const selects = counts.map(
    ({ probe, rows }, index) => `
      SELECT ${index}, lease, MIN(seq), MIN(token), COUNT(*), MAX(taken),
        MIN(CASE WHEN taken > capacity THEN token END), COUNT(CASE WHEN taken <= capacity THEN 1 END)
      FROM ${withRunningTotal(frontOf(syntax, isSemaphoreClaim(syntax, probe), rows))} GROUP BY lease`,
  );
  const groups = await database.run(selects.join(' UNION ALL '));
  const totals = counts.map((count) => ({ ...count, read: 0, weight: 0, fitting: 0, misfit: Infinity }));
  type Total = (typeof totals)[number];
  for (const [index, , , , read, taken, misfit, fitting] of groups) {
    const total = totals[Number(index)] as Total;
    total.read += Number(read);
    total.fitting += Number(fitting);
    total.weight = Math.max(total.weight, Number(taken));
    total.misfit = Math.min(total.misfit, Number(misfit ?? Infinity));
  }
  for (const [index, lease, seq, token] of groups) {
    const { permits, misfit } = totals[Number(index)] as Total;
    if (Number(token) <= misfit) permits.blockers.set(String(lease), Number(seq));
  }
  const undecided: Count[] = [];
  for (const { probe, permits, rows, read, weight, fitting, misfit } of totals) {
    if (read === rows && misfit === Infinity) undecided.push({ probe, permits, rows: rows * GROWTH });
    else Object.assign(permits, { lastPermitToken: misfit - 1, heldWeight: weight, holders: fitting });
  }
  await totalPermits(database, undecided);
}

/** A table of the first claims that meet the condition. */
function frontOf({ claimsByName }: Syntax, condition: string, rows: number): string {
  return `(SELECT lease, seq, token, capacity, weight FROM ${claimsByName} WHERE ${condition}
    ORDER BY token LIMIT ${rows}) front`;
}

/** The same table with `taken`, the sum of the weights up to each claim. */
function withRunningTotal(front: string): string {
  return `(SELECT lease, seq, token, capacity, SUM(weight) OVER (ORDER BY token ROWS UNBOUNDED PRECEDING) AS taken
    FROM ${front}) ahead`;
}

// There can be more leases than a call takes arguments.
const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);
const min = (values: number[]): number => values.reduce((a, b) => Math.min(a, b), Infinity);
const max = (values: number[]): number => values.reduce((a, b) => Math.max(a, b), 0);
