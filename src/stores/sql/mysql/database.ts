import type { ResultSetHeader } from 'mysql2';
import { IS_WRITABLE, type MysqlConnection } from '../../../clients/sql/mysql/connection.js';
import type { Dialer } from '../../../clients/sql/pool.js';
import { isSelect, type Row, toHex } from '../../../clients/sql/statements.js';
import { LockUsageError } from '../../../errors.js';
import type { ClaimRequest, Diagnosis, Mark } from '../../../store/contract.js';
import type { AppendBatch, Database, Probe, Removal, Server, Syntax, Workload } from '../database.js';
import { hasOutlivedTtl, rowsAsUnion } from '../database.js';
import { bucketsOf, MODES, tablesOf } from '../layout.js';
import { writeMarksWithClaims } from '../marks.js';
import { permitSelects, positionColumns, TOKEN_COLUMNS } from '../positions.js';
import { firstClaims } from '../queue-head.js';
import { ServerDatabase } from '../server.js';
import { BUCKET_ROWS, locksFor } from './buckets.js';
import { diagnose } from './diagnose.js';
import { migrate } from './migration.js';
import { IDENTITY, mysqlRows, mysqlTables } from './schema.js';

const NOW = 'ROUND(UNIX_TIMESTAMP(NOW(3)) * 1000)';

const MAX_LITERAL_DIGITS = 4096;

/** A proxy can keep a connection across a failover, so each add checks the server. */
const IS_THIS_PRIMARY = `g.server = ${IDENTITY} AND ${IS_WRITABLE}`;

export class MysqlDatabase extends ServerDatabase<MysqlConnection> implements Database, Server {
  readonly server = this;
  readonly identity = IDENTITY;
  readonly forShare = 'LOCK IN SHARE MODE';
  readonly syntax: Syntax;
  readonly #sql: Record<'takeOne' | 'removeOne' | 'probeOne' | 'probe', string>;

  constructor(dialer: Dialer<MysqlConnection>, namespace: string, leaseMs: number) {
    super(dialer, tablesOf(namespace, '`'), leaseMs);
    const { tables } = this;
    const leaseColumns = 'id, label, lease_ms, renewed_at, client_stamp, ended, revoked';
    this.syntax = {
      // In a derived table, MariaDB silently empties a literal of 65,536 bytes.
      bytes: (hex) => (hex.length > MAX_LITERAL_DIGITS ? `UNHEX('${hex}')` : `x'${hex}'`),
      hex: (column) => `HEX(${column})`,
      claimsByName: `${tables.claims} c FORCE INDEX (queues)`,
      concat: (...parts) => `CONCAT(${parts.join(', ')})`,
      rowsAs: rowsAsUnion,
      now: NOW,
      hasOutlivedTtl: () => hasOutlivedTtl(NOW),
      // Only an INSERT draws from AUTO_INCREMENT. This one always collides with the row that it has just locked.
      renewal: (values, condition) => `
        INSERT INTO ${tables.leases} (${leaseColumns})
        SELECT ${leaseColumns} FROM ${tables.leases} l WHERE ${condition} FOR UPDATE
        ON DUPLICATE KEY UPDATE beat = VALUES(beat), ${values}`,
      orUpdate: (_, ...columns) =>
        `ON DUPLICATE KEY UPDATE ${columns.map((column) => `${column} = VALUES(${column})`)}`,
    };
    this.#sql = {
      takeOne: this.#appendOne(['?', '?', '?', '?', '?', '?'], '?', '?', true),
      removeOne: `DELETE FROM ${tables.claims} WHERE lease = ? AND seq = ?`,
      probeOne: `SELECT 0, ${firstClaims(this.syntax, 'UNHEX(?)', '?')}`,
      probe: `
        SELECT a.place - 1, ${firstClaims(this.syntax, 'UNHEX(a.name)', 'a.lowest')}
        FROM JSON_TABLE(?, '$[*]' COLUMNS (
          place FOR ORDINALITY, name VARCHAR(1024) CHARACTER SET ascii PATH '$[0]', lowest BIGINT PATH '$[1]')) a`,
    };
  }

  async run(sql: string | readonly string[], workload?: Workload): Promise<Row[]> {
    const statements = [sql].flat();
    // A read comes after the commit, so that no row stays locked while a slow client fetches the result.
    const read = isSelect(statements.at(-1)) ? statements.splice(-1) : [];
    const results = await this.#transact(statements, read, workload);
    return read.length > 0 ? (results.at(-1) as Row[]) : [];
  }

  async transact(statements: readonly string[], workload: Workload): Promise<Row[]> {
    return (await this.#write(statements, workload)) as Row[];
  }

  async count(statements: readonly string[], workload?: Workload): Promise<number> {
    return ((await this.#write(statements, workload)) as ResultSetHeader).affectedRows;
  }

  /**
   * `takeIfFree` scans the index with locks, and no snapshot. It would wait at the claim's old entry, and then miss a new
   * one that sorts before it. The bucket keeps it out.
   */
  lockForMove(claim: ClaimRequest): string[] {
    return [`SELECT 1 FROM ${this.tables.named('buckets')} WHERE id = ${bucketsOf([claim])} FOR UPDATE`];
  }

  /** A row that comes and goes does it: unlike ALTER TABLE, that needs no further right, and never lowers the counter. */
  raiseCounter(floor: string, condition: string): string[] {
    const { claims, epoch } = this.tables;
    return [
      `REPLACE INTO ${claims} (lease, seq, name, mode, token, capacity, memo, since)
       SELECT '', 0, '', 0, ${floor}, 0, '', 0 FROM ${epoch} WHERE ${condition}`,
      `DELETE FROM ${claims} WHERE lease = '' AND seq = 0`,
    ];
  }

  async append(leaseId: string, batch: AppendBatch, removal?: Removal): Promise<Row[]> {
    const { claims, firsts, minToken } = batch;
    const others = claims.filter((claim) => !firsts.includes(claim));
    // As in `probe`, a constant lets the scan start at `minToken`.
    const name = firsts.length === 1 ? this.syntax.bytes(toHex(firsts[0]?.name ?? '')) : 'own.name';
    const selects = [
      this.#selectOwn(leaseId, firsts, positionColumns(this.syntax, name, `${minToken}`)),
      ...(others.length > 0 ? [this.#selectOwn(leaseId, others, TOKEN_COLUMNS)] : []),
      ...permitSelects(this, leaseId, batch),
    ];
    return this.#query([...this.#writes(leaseId, claims, false, removal), selects.join(' UNION ALL ')]);
  }

  async takeIfFree(leaseId: string, claims: readonly ClaimRequest[], removal?: Removal): Promise<Map<number, number>> {
    if (claims.length > 1 || removal) {
      const select = this.#selectOwn(leaseId, claims, 'seq, token');
      const rows = await this.#query<Row[]>([...this.#writes(leaseId, claims, true, removal), select]);
      return new Map(rows.map(([seq, token]) => [Number(seq), Number(token)]));
    }
    const columns = columnsOf(claims[0] as ClaimRequest);
    const [seq, name] = columns;
    const values = [...columns, name, ...bucketsOf(claims), leaseId, seq];
    const { affectedRows, insertId } = await this.#execute<ResultSetHeader>(this.#sql.takeOne, values);
    return new Map(affectedRows === 1 ? [[seq, Number(insertId)]] : []);
  }

  probe(probes: readonly Probe[]): Promise<Row[]> {
    const keys = probes.map(({ name, minToken }) => [toHex(name), minToken]);
    if (keys.length !== 1) return this.#execute(this.#sql.probe, [JSON.stringify(keys)]);
    // Only with constants does the scan start at `minToken`, and not at rows that are deleted but not yet purged.
    const values = MODES.flatMap(() => keys.flat());
    return this.#execute(this.#sql.probeOne, values);
  }

  remove(leaseId: string, { seqs }: Removal): Promise<void> {
    if (seqs.length === 1) return this.#execute(this.#sql.removeOne, [leaseId, ...seqs]);
    return this.#query([this.#delete(leaseId, seqs)]);
  }

  writeMarks(leaseId: string, marks: readonly Mark[]): Promise<Set<number>> {
    return writeMarksWithClaims(this, this, leaseId, marks);
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this);
  }

  protected async checkSetup(column: string): Promise<boolean> {
    const [[buckets, version, name] = []] = await this.run(
      `SELECT COUNT(*), VERSION(), LOWER(DATABASE()), ${column} FROM ${this.tables.named('buckets')}`,
    );
    this.storeId = String(name);
    if (!String(version).includes('TiDB')) return Number(buckets) === BUCKET_ROWS;
    throw new LockUsageError(
      'TiDB is not supported: each of its nodes caches AUTO_INCREMENT values, so two callers could hold one lock.',
    );
  }

  protected async createTables(): Promise<void> {
    await this.#query(mysqlTables(this.tables));
    await this.insertFixedRows();
  }

  protected migrate(): Promise<void> {
    return this.pool.use((connection) => migrate(connection, this.tables));
  }

  protected insertFixedRows(): Promise<unknown> {
    return this.run(mysqlRows(this.tables));
  }

  /** Gives the result of the last statement before the commit. */
  async #write(statements: readonly string[], workload?: Workload): Promise<unknown> {
    return (await this.#transact(statements, [], workload)).at(statements.length > 1 ? -2 : -1);
  }

  /** Gives the result of each statement that it sends. */
  #transact(statements: readonly string[], read: readonly string[], workload?: Workload): Promise<unknown[]> {
    const writes = statements.length > 1 ? ['BEGIN', ...statements, 'COMMIT'] : statements;
    const check = writes.length > 0 ? [`SET @is_writable = ${IS_WRITABLE}`] : [];
    return this.use((connection) => connection.queryAll([...check, ...writes, ...read]), workload);
  }

  /** Gives the result of the last statement. */
  #query<Result = void>(statements: string[]): Promise<Result> {
    return this.pool.use((connection) => connection.query(...statements));
  }

  #execute<Result>(sql: string, values: (string | number)[]): Promise<Result> {
    return this.pool.use((connection) => connection.execute(sql, values));
  }

  /** One transaction. The append comes first, so that it never waits for a bucket while it has claims locked. */
  #writes(leaseId: string, claims: readonly ClaimRequest[], onlyIfFree: boolean, removal?: Removal): string[] {
    const [seq, name, mode, limit, weight, memo] = columnsOf(claims[0] as ClaimRequest);
    const append =
      claims.length > 1
        ? this.#appendMany(leaseId, claims, onlyIfFree)
        : this.#appendOne(
            [seq, `'${name}'`, mode, limit, weight, `'${memo}'`],
            `${bucketsOf(claims)}`,
            `'${leaseId}'`,
            onlyIfFree,
          );
    return removal ? ['BEGIN', append, this.#delete(leaseId, removal.seqs), 'COMMIT'] : [append];
  }

  #delete(leaseId: string, seqs: readonly number[]): string {
    return `DELETE c FROM ${this.tables.claims} c FORCE INDEX (PRIMARY) WHERE lease = '${leaseId}' AND ${seqIn(seqs)}`;
  }

  #selectOwn(leaseId: string, claims: readonly ClaimRequest[], columns: string): string {
    const seqs = claims.map(({ seq }) => seq);
    return `SELECT ${columns} FROM ${this.tables.claims} own WHERE lease = '${leaseId}' AND ${seqIn(seqs)}`;
  }

  // Both kinds of append are one statement, which locks the buckets and the late-add guard, then looks for claims on
  // the name, and only then inserts and so draws tokens. Its reads lock, so they see what was committed meanwhile.
  #appendOne([seq, name, mode, limit, weight, memo]: Row, bucket: string, lease: string, onlyIfFree: boolean): string {
    const { claims, gates, named } = this.tables;
    return `
      INSERT INTO ${claims} (lease, seq, name, mode, capacity, weight, memo, since)
      SELECT g.lease, ${seq}, UNHEX(${name}), ${mode}, ${limit}, ${weight}, UNHEX(${memo}), ${NOW}
      FROM ${named('buckets')} b STRAIGHT_JOIN ${gates} g
        ${onlyIfFree ? `LEFT JOIN ${this.syntax.claimsByName} ON c.name = UNHEX(${name})` : ''}
      WHERE b.id = ${bucket} AND g.lease = ${lease} AND g.min_seq <= ${seq}
        AND ${IS_THIS_PRIMARY} ${onlyIfFree ? 'AND c.name IS NULL' : ''}
      FOR UPDATE`;
  }

  #appendMany(leaseId: string, batch: readonly ClaimRequest[], onlyIfFree: boolean): string {
    const { claims, gates, named } = this.tables;
    const locks = locksFor(batch).map(
      ({ ids, clause }, index) => `(SELECT COUNT(*) = ${ids.length} AS locked
        FROM ${named('buckets')} FORCE INDEX (PRIMARY) WHERE id IN (${ids}) ${clause}) b${index}`,
    );
    const rows = batch.map(columnsOf);
    // No wider than needed, or the server keeps its temporary table on disk.
    const textOf = (column: number): string =>
      `VARCHAR(${Math.max(1, ...rows.map((row) => `${row[column]}`.length))}) CHARACTER SET ascii PATH '$[${column}]'`;
    return `
      INSERT INTO ${claims} (lease, seq, name, mode, capacity, weight, memo, since)
      SELECT STRAIGHT_JOIN g.lease, a.seq, UNHEX(a.name), a.mode, a.capacity, a.weight, UNHEX(a.memo), ${NOW}
      FROM ${locks.join(' JOIN ')}
        JOIN ${gates} g
        JOIN (SELECT * FROM JSON_TABLE('${JSON.stringify(rows)}', '$[*]' COLUMNS (
          seq BIGINT PATH '$[0]', name ${textOf(1)}, mode INT PATH '$[2]',
          capacity BIGINT PATH '$[3]', weight BIGINT PATH '$[4]', memo ${textOf(5)})) j) a
        ${onlyIfFree ? `LEFT JOIN ${this.syntax.claimsByName} ON c.name = UNHEX(a.name)` : ''}
      WHERE ${locks.map((_, index) => `b${index}.locked`).join(' AND ')}
        AND g.lease = '${leaseId}' AND g.min_seq <= ${batch[0]?.seq}
        AND ${IS_THIS_PRIMARY} ${onlyIfFree ? 'AND c.name IS NULL' : 'ORDER BY a.seq'}
      FOR UPDATE`;
  }
}

function columnsOf({
  seq,
  name,
  mode,
  limit,
  weight,
  memo,
}: ClaimRequest): [number, string, number, number, number, string] {
  return [seq, toHex(name), MODES.indexOf(mode), limit, weight, toHex(memo)];
}

/**
 * A condition that matches exactly these claims of a lease. A batch's numbers are mostly consecutive, and the server
 * deletes a range three times as fast as it does a list. But it also locks the row after a range, which could be another
 * lease's, so a range stops short of its last claim.
 */
export function seqIn(seqs: readonly number[]): string {
  const sorted = seqs.toSorted((a, b) => a - b);
  const ranges: string[] = [];
  let start = 0;
  for (const [index, seq] of sorted.entries()) {
    if (sorted[index + 1] === seq + 1) continue;
    if (start < index) ranges.push(`seq BETWEEN ${sorted[start]} AND ${seq - 1}`);
    ranges.push(`seq = ${seq}`);
    start = index + 1;
  }
  return `(${ranges.join(' OR ')})`;
}
