// No row says who holds a lock: that follows from the head of its queue. A new claim always has the highest token of
// its name, so the claims ahead of any claim can only leave. What one read admits therefore stays admitted, and reads
// need no lock. That is true only of a read that shows the claim itself: an older one may lack some that are ahead.

import { type Row, toHex } from '../../clients/sql/statements.js';
import { canShare, type Mode, type ModeAndLimit } from '../../store/admission.js';
import { pagesOf } from '../../util/collections.js';
import type { Database, Probe, Syntax } from './database.js';
import { MODES } from './layout.js';
import { countPermits, lastPermitSql, type Permits } from './permit-count.js';
import { isSemaphoreClaim, waiterAheadSql } from './permits.js';

/** As much of a name's queue as decides who holds the lock, however long the queue is. */
export interface QueueHead extends Permits {
  /** The lowest token of each mode, or Infinity. */
  readonly first: Record<Mode, number>;
  /** How many claims like the first semaphore claim would hold together. 0 if there is none. */
  places: number;
  /** The lease of the first claim of each mode, by token. */
  readonly owners: Map<number, string>;
}

/** SQLite allows 500 terms in a compound SELECT. */
export const MAX_UNION_TERMS = 400;

/** Infinity if the queue is empty. */
export function firstToken({ first }: QueueHead): number {
  return Math.min(first.exclusive, first.shared, first.semaphore);
}

/** The admission rule, for a claim with this token. Infinity stands for one that would join the queue now. */
export function isAdmitted(head: QueueHead, { mode, limit, weight }: ModeAndLimit, token: number): boolean {
  const { first } = head;
  if (MODES.some((ahead) => first[ahead] < token && !canShare(ahead, mode))) return false;
  if (first.semaphore >= token) return true;
  return token <= head.lastPermitToken && (token < Infinity || head.heldWeight + weight <= limit);
}

/** `isAdmitted` as a condition in SQL, for a stored claim, in the queue as the statement sees it. */
export function isAdmittedSql(syntax: Syntax, probe: Probe, { mode, limit }: ModeAndLimit, token: number): string {
  const conflicting = MODES.flatMap((other, index) => (canShare(other, mode) ? [] : index));
  const noConflict = `NOT EXISTS (SELECT 1 FROM ${syntax.claimsByName}
    WHERE c.name = ${syntax.bytes(toHex(probe.name))} AND c.mode IN (${conflicting})
      AND c.token >= ${probe.minToken} AND c.token < ${token})`;
  return mode === 'semaphore'
    ? `${noConflict} AND ${lastPermitSql(syntax, probe, limit, token)} = ${token}`
    : noConflict;
}

/** For a dialect's `probe`: a column for each mode, with "token limit weight seq lease" of the first claim in that mode. */
export function firstClaims({ concat, claimsByName }: Syntax, name: string, minToken: string): string {
  const summary = concat('c.token', "' '", 'c.capacity', "' '", 'c.weight', "' '", 'c.seq', "' '", 'c.lease');
  // Without the whole key in ORDER BY, MySQL sorts the queue.
  const first = (mode: number): string => `(
    SELECT ${summary} FROM ${claimsByName}
    WHERE c.name = ${name} AND c.mode = ${mode} AND c.token >= ${minToken}
    ORDER BY c.name, c.mode, c.token LIMIT 1)`;
  return MODES.map((_, mode) => first(mode)).join(', ');
}

/** A queue whose head is to be read for one of its waiters. */
export interface HeadProbe extends Probe {
  /** The token of a semaphore claim. See `skipCounts`. */
  readonly waiterToken?: number | undefined;
  readonly lastCount?: Permits | undefined;
}

type Semaphore = HeadProbe & { readonly head: QueueHead };

/** Gives the head of each queue, by name. It takes one query, and usually one or two more if there are semaphores. */
export async function readHeads(database: Database, probes: readonly HeadProbe[]): Promise<Map<string, QueueHead>> {
  const rows: Row[] = [];
  for (const row of await database.probe(probes)) rows[Number(row[0])] = row.slice(1);
  const reads = probes.map((probe, index) => ({ ...probe, head: parseHead(rows[index] as Row) }));
  const semaphores = reads.filter(({ head }) => head.places > 0);
  for (const page of pagesOf(semaphores, MAX_UNION_TERMS)) {
    await skipCounts(
      database,
      page.filter(({ waiterToken }) => waiterToken !== undefined),
    );
    await countPermits(
      database,
      page
        .filter(({ head }) => head.lastPermitToken > 0)
        .map((probe) => ({ probe, permits: probe.head, rows: probe.head.places + 1 })),
    );
  }
  return new Map(reads.map(({ name, head }) => [name, head]));
}

/** Takes the columns of `firstClaims`. */
export function parseHead(columns: Row): QueueHead {
  const first = { exclusive: Infinity, shared: Infinity, semaphore: Infinity };
  const head: QueueHead = {
    first,
    places: 0,
    lastPermitToken: Infinity,
    heldWeight: 0,
    holders: 0,
    blockers: new Map(),
    owners: new Map(),
  };
  for (const [index, mode] of MODES.entries()) {
    const [token, limit, weight, seq, lease] = String(columns[index]).split(' ');
    if (lease === undefined) continue;
    first[mode] = Number(token);
    head.blockers.set(lease, Number(seq));
    head.owners.set(Number(token), lease);
    if (mode === 'semaphore') head.places = Math.max(1, Math.floor(Number(limit) / Number(weight)));
  }
  return head;
}

/**
 * Sets `lastPermitToken` to 0 where a cheaper read shows that the waiter has no permit. The first waiter has none if as
 * many claims are ahead of it as at the last count, which the index alone says. Any other has none if the claim ahead of
 * it still waits.
 */
async function skipCounts(database: Database, semaphores: readonly Semaphore[]): Promise<void> {
  if (semaphores.length === 0) return;
  const { syntax } = database;
  const isFirst = ({ lastCount, waiterToken }: Semaphore): boolean =>
    lastCount !== undefined && lastCount.lastPermitToken + 1 === waiterToken;
  const columns = semaphores.map((probe) =>
    isFirst(probe)
      ? `(SELECT COUNT(*) FROM ${syntax.claimsByName}
          WHERE ${isSemaphoreClaim(syntax, probe)} AND c.token < ${probe.waiterToken})`
      : waiterAheadSql(syntax, probe, `${probe.waiterToken}`),
  );
  const [row = []] = await database.run(`SELECT ${columns}`);
  for (const [index, probe] of semaphores.entries()) {
    const { head, lastCount } = probe;
    const [number, lease] = String(row[index]).split(' ');
    if (lease !== undefined) head.blockers.set(lease, Number(number));
    else if (isFirst(probe) && lastCount?.holders === Number(number))
      for (const [holder, seq] of lastCount.blockers) head.blockers.set(holder, seq);
    else continue;
    head.lastPermitToken = 0;
  }
}
