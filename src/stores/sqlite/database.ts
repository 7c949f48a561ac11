import type { Ask, Diagnosis } from '../../core/store.js';
import type { Database, Probe, Row, Syntax, Topic, Watch } from '../sql/database.js';
import { firstClaims } from '../sql/front.js';
import { MODES, type Tables } from '../sql/tables.js';
import { diagnose } from './diagnose.js';
import type { Files } from './open.js';
import { uptime } from './uptime.js';

/** How far ahead of the tokens in use the ceiling is raised, at the cost of one synced commit. */
const TOKENS_PER_SYNC = 10_000;

export class SqliteDatabase implements Database {
  readonly batching = { size: 256, depth: 1 };
  readonly tables: Tables;
  readonly syntax: Syntax;
  readonly #path: string;
  readonly #files: Files;
  readonly #sql: Record<'next' | 'count' | 'append' | 'appendIfFree' | 'probe' | 'remove', string>;
  /** The main file's ceiling is known to be at least this. */
  #ceiling = 0;

  constructor(path: string, files: Files, tables: Tables) {
    this.#path = path;
    this.#files = files;
    this.tables = tables;
    this.syntax = {
      bytes: (hex) => `x'${hex}'`,
      hex: (column) => `hex(${column})`,
      queues: `${tables.claims} c`,
      concat: (...parts) => parts.join(' || '),
      now: () => `${Date.now()}`,
      nextBeat: () => `${uptime()}`,
      // A renewal that had to wait for the file can commit after a later one.
      renewal: (values, condition) =>
        `UPDATE ${tables.leases} SET beat = max(beat, ${uptime()}), ${values} WHERE ${condition}`,
      orUpdate: (key, column) => `ON CONFLICT (${key}) DO UPDATE SET ${column} = excluded.${column}`,
    };
    const { claims, gates, named } = tables;
    const append = `INSERT INTO ${claims} (lease, seq, name, mode, token, slots, memo, since)
      SELECT ?1, ?2, CAST(?3 AS BLOB), ?4, ?5, ?6, CAST(?7 AS BLOB), ?8`;
    this.#sql = {
      next: `SELECT token + 1 FROM ${named('counter')}, ${gates} WHERE lease = ? AND floor_seq < ?`,
      count: `UPDATE ${named('counter')} SET token = CAST(? AS INTEGER)`,
      append,
      appendIfFree: `${append} WHERE NOT EXISTS (SELECT 1 FROM ${claims} WHERE name = CAST(?3 AS BLOB))`,
      probe: `SELECT ?1, ${firstClaims(this.syntax, 'CAST(?2 AS BLOB)', '?3')}`,
      remove: `DELETE FROM ${claims} WHERE lease = ? AND seq = ?`,
    };
  }

  async isUsed(): Promise<boolean> {
    return true;
  }

  async prepare(): Promise<void> {}

  async run(topic: Topic, ...statements: string[]): Promise<Row[]> {
    const file = topic === 'marks' ? this.#files.main : this.#files.queue;
    const rows = await file.transact(() => file.execute(...statements));
    // A long clean-up is many of these calls, and must let renewals in between.
    if (rows.length > 0 && topic !== 'heartbeats') await new Promise(setImmediate);
    return rows;
  }

  async append(lease: string, asks: readonly Ask[], onlyIfFree: boolean): Promise<Map<number, number>> {
    const { queue } = this.#files;
    const tokens = new Map<number, number>();
    let last = 0;
    await queue.transact(() => {
      const next = queue.prepared(this.#sql.next).get([lease, asks[0]?.seq]) as Row | undefined;
      if (next === undefined) return;
      const insert = queue.prepared(onlyIfFree ? this.#sql.appendIfFree : this.#sql.append);
      const since = Date.now();
      let token = Number(next[0]);
      for (const { seq, name, mode, limit, memo } of asks) {
        const { changes } = insert.run([lease, seq, name, MODES.indexOf(mode), token, limit, memo, since]);
        if (changes === 1) tokens.set(seq, token++);
      }
      if (tokens.size === 0) return;
      last = token - 1;
      queue.prepared(this.#sql.count).run([last]);
    });
    // Nobody may use a token until the ceiling on the disk is above it.
    if (last > this.#ceiling) await this.#raiseCeiling(last + TOKENS_PER_SYNC);
    return tokens;
  }

  probe(probes: readonly Probe[]): Promise<Row[]> {
    const { queue } = this.#files;
    return queue.transact(() => {
      const select = queue.prepared(this.#sql.probe);
      return probes.map(({ name, from }, index) => select.get([index, name, from]) as Row);
    });
  }

  remove(lease: string, seqs: readonly number[]): Promise<void> {
    const { queue } = this.#files;
    return queue.transact(() => {
      const remove = queue.prepared(this.#sql.remove);
      for (const seq of seqs) remove.run([lease, seq]);
    });
  }

  watch(): Watch {
    return {
      saw() {},
      isDead({ beat, leaseMs }) {
        const ageMs = (uptime() - beat) / 1000;
        // A beat from the future was made before the machine last started.
        return ageMs > leaseMs || ageMs < 0;
      },
    };
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this.#path, this.#files.queue);
  }

  close(): void {
    this.#files.queue.close();
    this.#files.main.close();
  }

  async #raiseCeiling(ceiling: number): Promise<void> {
    const { main } = this.#files;
    const raise = `UPDATE ${this.tables.named('ceiling')} SET token = ${ceiling} WHERE token < ${ceiling}`;
    await main.transact(() => main.execute(raise));
    this.#ceiling = ceiling;
  }
}
