// Who holds a lock is read, never stored. A new claim always has the highest token of its name, so the claims ahead of
// any claim can only leave. What one read admits therefore stays admitted, and reads need no lock.

import { canShare, type ModeAndLimit } from '../../store/admission.js';
import { pagesOf } from '../../util/collections.js';
import { type Database, type Probe, type Row, type Syntax, toHex } from './database.js';
import { MODES } from './layout.js';

/** As much of a name's queue as decides who holds the lock, however long the queue is. */
export interface QueueHead {
  /** The lowest token of each mode, or Infinity. */
  readonly first: Record<ModeAndLimit['mode'], number>;
  /** The limit of the first semaphore claim, or 0. */
  limit: number;
  /** The highest token that a semaphore claim with that limit may have and still hold. */
  lastPermitToken: number;
  /** The leases whose death could let someone in, each with the `seq` of a claim that is in the way. */
  readonly blockers: Map<string, number>;
  /** The lease of each claim that the read happened to show, by token. */
  readonly owners: Map<number, string>;
}

/** SQLite allows 500 terms in a compound SELECT. */
const MAX_UNION_TERMS = 400;

export function firstToken({ first }: QueueHead): number {
  return Math.min(first.exclusive, first.shared, first.semaphore);
}

/** The admission rule, for a claim with this token. Infinity stands for one that would join the queue now. */
export function isAdmitted(front: QueueHead, { mode, limit }: ModeAndLimit, token: number): boolean {
  const { first } = front;
  if (MODES.some((ahead) => first[ahead] < token && !canShare(ahead, mode))) return false;
  return first.semaphore >= token || (limit === front.limit && token <= front.lastPermitToken);
}

/** For a dialect's probe: a column for each mode, with "token limit seq lease" of the name's first claim in that mode. */
export function firstClaims({ concat, queues }: Syntax, name: string, from: string): string {
  const summary = concat('c.token', "' '", 'c.slots', "' '", 'c.seq', "' '", 'c.lease');
  // Without the whole key in ORDER BY, MySQL sorts the queue.
  const first = (mode: number): string => `(
    SELECT ${summary} FROM ${queues}
    WHERE c.name = ${name} AND c.mode = ${mode} AND c.token >= ${from}
    ORDER BY c.name, c.mode, c.token LIMIT 1)`;
  return MODES.map((_, mode) => first(mode)).join(', ');
}

/** One front for each probe. */
export async function readHeads(database: Database, probes: readonly Probe[]): Promise<QueueHead[]> {
  const fronts: QueueHead[] = [];
  for (const row of await database.probe(probes)) fronts[Number(row[0])] = parseHead(row);
  const semaphores = probes.flatMap((probe, index) => {
    const front = fronts[index] as QueueHead;
    return front.limit > 0 ? { ...probe, front } : [];
  });
  for (const page of pagesOf(semaphores, MAX_UNION_TERMS)) await countPermits(database, page);
  return fronts;
}

function parseHead(row: Row): QueueHead {
  const first = { exclusive: Infinity, shared: Infinity, semaphore: Infinity };
  const front: QueueHead = { first, limit: 0, lastPermitToken: Infinity, blockers: new Map(), owners: new Map() };
  for (const [index, mode] of MODES.entries()) {
    const [token, limit, seq, lease] = String(row[index + 1]).split(' ');
    if (lease === undefined) continue;
    first[mode] = Number(token);
    front.blockers.set(lease, Number(seq));
    front.owners.set(Number(token), lease);
    if (mode === 'semaphore') front.limit = Number(limit);
  }
  return front;
}

/** Reads the first `limit` claims of each semaphore, summed up by the server. */
async function countPermits(database: Database, semaphores: readonly (Probe & { front: QueueHead })[]): Promise<void> {
  const { syntax } = database;
  const selects = semaphores.map(
    ({ name, minToken: from, front }, index) => `
      SELECT ${index}, lease, slots, COUNT(*), MIN(token), MAX(token), MIN(seq) FROM (
        SELECT lease, seq, slots, token FROM ${syntax.queues}
        WHERE name = ${syntax.bytes(toHex(name))} AND mode = ${MODES.indexOf('semaphore')} AND token >= ${from}
        ORDER BY token LIMIT ${front.limit}
      ) ahead GROUP BY lease, slots`,
  );
  const tallies = semaphores.map(({ front }) => ({ front, taken: 0, highest: 0 }));
  const rows = await database.run('claims', selects.join(' UNION ALL'));
  for (const [index, lease, limit, count, lowest, highest, seq] of rows) {
    const tally = tallies[Number(index)] as (typeof tallies)[number];
    const { front } = tally;
    tally.taken += Number(count);
    tally.highest = Math.max(tally.highest, Number(highest));
    front.blockers.set(String(lease), Number(seq));
    front.owners.set(Number(highest), String(lease));
    // A claim with another limit got in by a race. Nobody passes it, so no holder's limit is exceeded.
    if (Number(limit) !== front.limit) front.lastPermitToken = Math.min(front.lastPermitToken, Number(lowest) - 1);
    if (tally.taken === front.limit) front.lastPermitToken = Math.min(front.lastPermitToken, tally.highest);
  }
}
