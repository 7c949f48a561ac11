import type {
  ClaimRef,
  ClaimRequest,
  Lease,
  LeaseListener,
  Mark,
  Outcome,
  StoreSettings,
} from '../../store/contract.js';
import { LEASE_GONE, REVOKED } from '../../store/contract.js';
import { ignore } from '../../util/promises.js';
import { Claims } from './claims.js';
import { type Database, type Row, toHex, unlessMissing } from './database.js';
import { Evictor } from './evictor.js';
import { areMarked, sweepMarks, writeMarks } from './marks.js';
import { Auditor } from './renewal.js';

export class SqlLease implements Lease {
  readonly leaseMs: number;
  readonly #database: Database;
  readonly #id: string;
  readonly #listener: LeaseListener;
  readonly #reaper: Evictor;
  readonly #claims: Claims;
  readonly #auditor: Auditor;
  #sweeping: Promise<void> | undefined;
  #sweptAt = -Infinity;
  #isClosed = false;

  static async open(
    database: Database,
    { label, leaseMs }: StoreSettings,
    id: string,
    listener: LeaseListener,
  ): Promise<Lease> {
    const { syntax, tables } = database;
    await database.run(
      'heartbeats',
      `INSERT INTO ${tables.leases} (id, label, lease_ms, beat, renewed_at, owner_stamp, ended, revoked)
       VALUES ('${id}', ${syntax.bytes(toHex(label))}, ${Math.ceil(leaseMs)}, ${syntax.nextBeat()}, ${syntax.now()},
         ${Date.now()}, 0, '')`,
      `INSERT INTO ${tables.gates} (lease, floor_seq) VALUES ('${id}', 0)`,
    );
    return new SqlLease(database, leaseMs, id, listener);
  }

  private constructor(database: Database, leaseMs: number, id: string, listener: LeaseListener) {
    this.leaseMs = leaseMs;
    this.#database = database;
    this.#id = id;
    this.#listener = listener;
    this.#reaper = new Evictor(database, id);
    this.#claims = new Claims(database, id, this.#reaper, listener);
    this.#auditor = new Auditor(database, id, leaseMs, listener);
    this.#sweepIfDue();
  }

  add(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#claims.add(asks);
  }

  check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#claims.waiters.check(claims);
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#claims.remove(claims);
  }

  /** This follows every failed add, so a client whose tables were dropped finds out here, before its next renewal. */
  async abandon(claims: readonly ClaimRequest[]): Promise<void> {
    if (!(await unlessMissing(this.#claims.abandon(claims).then(() => true)))) this.#listener.ended(LEASE_GONE);
  }

  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const row = await unlessMissing(this.#auditor.during(expected, (columns) => this.#heartbeat(columns)));
    if (row === undefined) return false;
    this.#claims.waiters.listenAgain();
    this.#reportRevoked(String(row[0]).match(/ \d+/g) ?? []);
    this.#sweepIfDue();
    return true;
  }

  mark(marks: readonly Mark[]): Promise<void> {
    return writeMarks(this.#database, marks);
  }

  marked(names: readonly string[]): Promise<boolean[]> {
    return areMarked(this.#database, names);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    // A short-lived client does its share of the sweeping too.
    await Promise.all([this.#reaper.endOwnLease(), this.#sweeping]);
  }

  /** Gives the revoked claims and these columns, or nothing if the lease has ended or has lost its gate. */
  async #heartbeat(columns: readonly string[]): Promise<Row | undefined> {
    const { syntax, tables } = this.#database;
    const isAlive = `id = '${this.#id}' AND ended = 0`;
    // A renewal that arrives after a later one must not make the lease look older.
    const [stored, sent] = [`${tables.leases}.owner_stamp`, Date.now()];
    const stamp = `CASE WHEN ${stored} > ${sent} THEN ${stored} ELSE ${sent} END`;
    const [row] = await this.#database.run(
      'heartbeats',
      syntax.renewal(`renewed_at = ${syntax.now()}, owner_stamp = ${stamp}`, isAlive),
      `SELECT ${['revoked', ...columns]} FROM ${tables.leases}
       WHERE ${isAlive} AND EXISTS (SELECT 1 FROM ${tables.gates} WHERE lease = '${this.#id}')`,
    );
    return row;
  }

  #reportRevoked(seqs: readonly string[]): void {
    if (seqs.length === 0) return;
    for (const seq of seqs) this.#listener.lost(Number(seq), REVOKED);
    // If another request has come meanwhile, all of them stay until the next renewal.
    const unchanged = `id = '${this.#id}' AND revoked = '${seqs.join('')}'`;
    this.#database
      .run('claims', `UPDATE ${this.#database.tables.leases} SET revoked = '' WHERE ${unchanged}`)
      .catch(ignore);
  }

  #sweepIfDue(): void {
    if (this.#sweeping || this.#isClosed || performance.now() - this.#sweptAt < this.leaseMs * 0.9) return;
    this.#sweptAt = performance.now();
    this.#sweeping = this.#sweep()
      .catch(ignore)
      .then(() => {
        this.#sweeping = undefined;
      });
  }

  async #sweep(): Promise<void> {
    for (let hasMore = true; hasMore && !this.#isClosed; ) {
      const foundLeases = await this.#reaper.sweep();
      hasMore = (await sweepMarks(this.#database)) || foundLeases;
    }
  }
}
