import type { ResultSetHeader } from 'mysql2';
import type { MysqlConnection } from '../../../clients/sql/mysql/connection.js';
import type { ConnectionPool } from '../../../clients/sql/pool.js';
import { LockUsageError } from '../../../errors.js';
import type { ClaimRequest, Diagnosis } from '../../../store/contract.js';
import { BUCKETS, bucketsOf } from '../buckets.js';
import { type Database, type Detector, type Probe, type Row, type Syntax, toHex, type Workload } from '../database.js';
import { MODES, type Tables } from '../layout.js';
import { firstClaims } from '../queue-head.js';
import { prepareTables, readFormat } from '../server.js';
import { diagnose } from './diagnose.js';
import { seqIn } from './ranges.js';
import { mysqlRows, mysqlSchema } from './schema.js';

const NOW = 'ROUND(UNIX_TIMESTAMP(NOW(3)) * 1000)';

export class MysqlDatabase implements Database {
  readonly batching = { size: 128, maxInFlight: 1 };
  readonly tables: Tables;
  readonly syntax: Syntax;
  readonly #wires: ConnectionPool<MysqlConnection>;
  readonly #sql: Record<'appendOne' | 'appendOneIfFree' | 'removeOne' | 'probeOne' | 'probe', string>;

  constructor(wires: ConnectionPool<MysqlConnection>, tables: Tables) {
    this.#wires = wires;
    this.tables = tables;
    const leaseColumns = 'id, label, lease_ms, renewed_at, owner_stamp, ended, revoked';
    this.syntax = {
      bytes: (hex) => `x'${hex}'`,
      hex: (column) => `HEX(${column})`,
      queues: `${tables.claims} c FORCE INDEX (queues)`,
      concat: (...parts) => `CONCAT(${parts.join(', ')})`,
      now: () => NOW,
      nextBeat: () => 'NULL',
      // Only an INSERT draws from AUTO_INCREMENT. This one always meets the row that it has just locked.
      renewal: (values, condition) => `
        INSERT INTO ${tables.leases} (${leaseColumns})
        SELECT ${leaseColumns} FROM ${tables.leases} l WHERE ${condition} FOR UPDATE
        ON DUPLICATE KEY UPDATE beat = VALUES(beat), ${values}`,
      orUpdate: (_, column) => `ON DUPLICATE KEY UPDATE ${column} = VALUES(${column})`,
    };
    this.#sql = {
      appendOne: this.#appendOne(false),
      appendOneIfFree: this.#appendOne(true),
      removeOne: `DELETE FROM ${tables.claims} WHERE lease = ? AND seq = ?`,
      probeOne: `SELECT 0, ${firstClaims(this.syntax, 'UNHEX(?)', '?')}`,
      probe: `
        SELECT a.place - 1, ${firstClaims(this.syntax, 'UNHEX(a.name)', 'a.lowest')}
        FROM JSON_TABLE(?, '$[*]' COLUMNS (
          place FOR ORDINALITY, name VARCHAR(1024) CHARACTER SET ascii PATH '$[0]', lowest BIGINT PATH '$[1]')) a`,
    };
  }

  async run(topic: Workload, ...statements: string[]): Promise<Row[]> {
    // A read comes after the commit, so that no row stays locked while the client takes its time over the result.
    const read = statements.at(-1)?.trimStart().startsWith('SELECT') ? statements.splice(-1) : [];
    const writes = statements.length > 1 ? ['BEGIN', ...statements, 'COMMIT'] : statements;
    const rows = await this.#wires.use(topic, (wire) => wire.query<Row[]>(...writes, ...read));
    return read.length > 0 ? rows : [];
  }

  async append(lease: string, asks: readonly ClaimRequest[], onlyIfFree: boolean): Promise<Map<number, number>> {
    if (asks.length > 1) return this.#appendMany(lease, asks, onlyIfFree);
    const { seq, name, mode, limit, memo } = asks[0] as ClaimRequest;
    const hex = toHex(name);
    const sql = onlyIfFree ? this.#sql.appendOneIfFree : this.#sql.appendOne;
    const claim = [seq, hex, MODES.indexOf(mode), limit, toHex(memo)];
    const values = [...claim, ...(onlyIfFree ? [hex] : []), ...bucketsOf(asks), lease, seq];
    const { affectedRows, insertId } = await this.#wires.use('claims', (wire) =>
      wire.execute<ResultSetHeader>(sql, values),
    );
    return new Map(affectedRows === 1 ? [[seq, Number(insertId)]] : []);
  }

  probe(probes: readonly Probe[]): Promise<Row[]> {
    const keys = probes.map(({ name, minToken: from }) => [toHex(name), from]);
    // Only with constants does the search start at `from`, and not at rows that are deleted but not yet purged.
    return this.#wires.use('claims', (wire) =>
      keys.length === 1
        ? wire.execute(
            this.#sql.probeOne,
            MODES.flatMap(() => keys.flat()),
          )
        : wire.execute(this.#sql.probe, [JSON.stringify(keys)]),
    );
  }

  remove(lease: string, seqs: readonly number[]): Promise<void> {
    return this.#wires.use('claims', (wire) =>
      seqs.length === 1
        ? wire.execute(this.#sql.removeOne, [lease, ...seqs])
        : wire.query(
            `DELETE c FROM ${this.tables.claims} c FORCE INDEX (PRIMARY) WHERE lease = '${lease}' AND ${seqIn(seqs)}`,
          ),
    );
  }

  newDetector(): Detector {
    return this.#wires.watch();
  }

  async isUsed(): Promise<boolean> {
    return (await readFormat(this)) !== undefined;
  }

  prepare(): Promise<void> {
    const execute = (statements: string[]): Promise<unknown> =>
      this.#wires.use('claims', (wire) => wire.query(...statements));
    return prepareTables(this, {
      verify: async () => {
        const [[buckets, version] = []] = await this.run(
          'claims',
          `SELECT COUNT(*), VERSION() FROM ${this.tables.named('buckets')}`,
        );
        if (!String(version).includes('TiDB')) return Number(buckets) === BUCKETS;
        throw new LockUsageError(
          'TiDB is not supported: each of its nodes caches AUTO_INCREMENT values, so two callers could hold one lock.',
        );
      },
      create: () => execute(mysqlSchema(this.tables)),
      refill: () => execute(mysqlRows(this.tables)),
    });
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this);
  }

  close(): void {
    this.#wires.close();
  }

  // Both kinds of append are one statement, which locks the buckets and the gate, then looks for claims on the name,
  // and only then inserts and so draws tokens. Its reads lock, so they see what was committed while it waited.
  #appendOne(onlyIfFree: boolean): string {
    const { claims, gates, named } = this.tables;
    return `
      INSERT INTO ${claims} (lease, seq, name, mode, slots, memo, since)
      SELECT g.lease, ?, UNHEX(?), ?, ?, UNHEX(?), ${NOW}
      FROM ${named('buckets')} b STRAIGHT_JOIN ${gates} g
        ${onlyIfFree ? `LEFT JOIN ${this.syntax.queues} ON c.name = UNHEX(?)` : ''}
      WHERE b.id = ? AND g.lease = ? AND g.floor_seq < ? ${onlyIfFree ? 'AND c.name IS NULL' : ''}
      FOR UPDATE`;
  }

  async #appendMany(lease: string, asks: readonly ClaimRequest[], onlyIfFree: boolean): Promise<Map<number, number>> {
    const { claims, gates, named } = this.tables;
    const buckets = bucketsOf(asks);
    const rows = asks.map(({ seq, name, mode, limit, memo }) => [
      seq,
      toHex(name),
      MODES.indexOf(mode),
      limit,
      toHex(memo),
    ]);
    // No wider than needed, or the server keeps its temporary table on disk.
    const textOf = (column: number): string =>
      `VARCHAR(${Math.max(1, ...rows.map((row) => `${row[column]}`.length))}) CHARACTER SET ascii PATH '$[${column}]'`;
    const insert = `
      INSERT INTO ${claims} (lease, seq, name, mode, slots, memo, since)
      SELECT STRAIGHT_JOIN g.lease, a.seq, UNHEX(a.name), a.mode, a.slots, UNHEX(a.memo), ${NOW}
      FROM (SELECT COUNT(*) AS locked FROM ${named('buckets')} WHERE id IN (${buckets}) FOR UPDATE) b
        JOIN ${gates} g
        JOIN (SELECT * FROM JSON_TABLE('${JSON.stringify(rows)}', '$[*]' COLUMNS (
          seq BIGINT PATH '$[0]', name ${textOf(1)}, mode INT PATH '$[2]',
          slots BIGINT PATH '$[3]', memo ${textOf(4)})) j) a
        ${onlyIfFree ? `LEFT JOIN ${this.syntax.queues} ON c.name = UNHEX(a.name)` : ''}
      WHERE b.locked = ${buckets.length} AND g.lease = '${lease}' AND g.floor_seq < ${asks[0]?.seq}
        ${onlyIfFree ? 'AND c.name IS NULL' : 'ORDER BY a.seq'}
      FOR UPDATE`;
    const stored = await this.run(
      'claims',
      insert,
      `SELECT seq, token FROM ${claims} WHERE lease = '${lease}' AND ${seqIn(asks.map(({ seq }) => seq))}`,
    );
    return new Map(stored.map(([seq, token]) => [Number(seq), Number(token)]));
  }
}
