import type { Heartbeat } from '../../store/failure-detector.js';
import { type Database, type Detector, idList } from './database.js';
import type { QueueHead } from './queue-head.js';

/** Each step of cleaning up touches at most this many leases or claims. */
const LEASES_PER_STEP = 100;
const CLAIMS_PER_STEP = 1000;

/** On SQLite a trigger refuses to end a lease that has time left. */
const END = 'ended = 1, lease_ms = 0';

interface LeaseRow extends Heartbeat {
  readonly id: string;
  readonly ended: boolean;
  readonly mayEvict: boolean;
}

/**
 * Ends leases and clears up after them, in steps that anyone can repeat or take over: mark the lease as ended, so that
 * no renewal revives it; delete its gate, which waits for any add under way; delete its claims; delete its row.
 */
export class Evictor {
  readonly #database: Database;
  readonly #watch: Detector;
  readonly #ownId: string;

  constructor(database: Database, ownId: string) {
    this.#database = database;
    this.#watch = database.newDetector();
    this.#ownId = ownId;
  }

  /** Evicts the dead among the leases at these fronts. True if that may have moved a queue. */
  async evictBlockers(fronts: readonly QueueHead[]): Promise<boolean> {
    const blockers = new Map(fronts.flatMap((front) => [...front.blockers]));
    blockers.delete(this.#ownId);
    if (blockers.size === 0) return false;
    const leases = await this.#read(`id IN (${idList(blockers.keys())})`);
    // Those that have no row were cleared up just now, or by hand.
    const missing = new Set(blockers.keys());
    for (const { id } of leases) missing.delete(id);
    const ended = [...missing, ...(await this.#end(leases))];
    if (ended.length === 0) return false;
    // However many other claims a dead client had, those in the way go first.
    await this.#clear(ended, Math.min(...ended.map((id) => blockers.get(id) ?? 0)));
    // Clients often die together, and the rest may be next in the queue.
    await this.sweep();
    return true;
  }

  /** One step of evicting dead leases, whether or not they block anyone. True if it found any. */
  async sweep(): Promise<boolean> {
    const now = this.#database.syntax.now();
    const isOverdue = `ended = 1 OR renewed_at + lease_ms < ${now} OR renewed_at - lease_ms > ${now}`;
    const ended = await this.#end(await this.#read(`${isOverdue} ORDER BY beat LIMIT ${LEASES_PER_STEP}`));
    if (ended.length > 0) await this.#clear(ended);
    return ended.length > 0;
  }

  async endOwnLease(): Promise<void> {
    const { leases } = this.#database.tables;
    await this.#database.run('claims', `UPDATE ${leases} SET ${END} WHERE id = '${this.#ownId}'`);
    while (!(await this.#clear([this.#ownId])));
  }

  async #read(condition: string): Promise<LeaseRow[]> {
    const { syntax, tables } = this.#database;
    const rows = await this.#database.run(
      'claims',
      `SELECT id, ended, beat, lease_ms, ${syntax.now()} - renewed_at, owner_stamp,
         (SELECT MAX(beat) FROM ${tables.leases}), (SELECT 1 FROM ${tables.leases} WHERE id = '${this.#ownId}')
       FROM ${tables.leases} WHERE ${condition}`,
    );
    if (rows[0]) this.#watch.saw(Number(rows[0][6]));
    return rows.map(([id, ended, beat, leaseMs, storeAgeMs, ownerStamp, , hasOwnLease]) => ({
      // If this lease's row has gone, the table may have been truncated, and beats seen before mean nothing now.
      mayEvict: hasOwnLease !== null && id !== this.#ownId,
      id: String(id),
      ended: Number(ended) === 1,
      beat: Number(beat),
      leaseMs: Number(leaseMs),
      storeAgeMs: Number(storeAgeMs),
      ownerStamp: Number(ownerStamp),
    }));
  }

  /** Ends those that are dead, unless they have renewed since they were read. Gives the ids of all that have ended. */
  async #end(leases: readonly LeaseRow[]): Promise<string[]> {
    const ended = leases.filter((lease) => lease.ended).map(({ id }) => id);
    const dead = leases
      .filter((lease) => !lease.ended && lease.mayEvict && this.#watch.isDead(lease))
      .slice(0, LEASES_PER_STEP);
    if (dead.length === 0) return ended;
    const table = this.#database.tables.leases;
    const unchanged = dead.map(({ id, beat }) => `id = '${id}' AND beat = ${beat}`).join(' OR ');
    const rows = await this.#database.run(
      'claims',
      `UPDATE ${table} SET ${END} WHERE ${unchanged}`,
      `SELECT id FROM ${table} WHERE id IN (${idList(dead.map(({ id }) => id))}) AND ended = 1`,
    );
    return [...ended, ...rows.map(([id]) => String(id))];
  }

  /** One step of clearing up after ended leases. True if nothing is left of them. */
  async #clear(ids: readonly string[], fromSeq = 0): Promise<boolean> {
    const database = this.#database;
    const { claims, gates, leases } = database.tables;
    const these = idList(ids);
    const rows = await database.run(
      'claims',
      `DELETE FROM ${gates} WHERE lease IN (${these})`,
      `SELECT lease, seq FROM ${claims} WHERE lease IN (${these}) AND seq >= ${fromSeq}
       ORDER BY lease, seq LIMIT ${CLAIMS_PER_STEP}`,
    );
    for (const id of new Set(rows.map(([lease]) => String(lease)))) {
      const seqs = rows.filter(([lease]) => lease === id).map(([, seq]) => Number(seq));
      await database.remove(id, seqs);
    }
    if (rows.length === CLAIMS_PER_STEP || fromSeq > 0) return false;
    await database.run('claims', `DELETE FROM ${leases} WHERE id IN (${these})`);
    return true;
  }
}
