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
import { BUCKET_ROWS } from './buckets.js';
import { diagnose } from './diagnose.js';
import { IS_FREE, insertClaims, takeOneSql, takeOneValues } from './insert.js';
import { migrate } from './migration.js';
import { IDENTITY, mysqlRows, mysqlTables, NOW } from './schema.js';

const MAX_LITERAL_DIGITS = 4096;

/** In MariaDB's default lock mode, and not in MySQL's, one statement's AUTO_INCREMENT values have no gaps. */
const HAS_CONSECUTIVE_TOKENS = '@@innodb_autoinc_lock_mode < 2 AND @@auto_increment_increment = 1';

export class MysqlDatabase extends ServerDatabase<MysqlConnection> implements Database, Server {
  readonly server = this;
  readonly identity = IDENTITY;
  readonly forShare = 'LOCK IN SHARE MODE';
  readonly syntax: Syntax;
  readonly #sql: Record<'takeOne' | 'removeOne' | 'probeOne' | 'probe', string>;
  /** As the last lease opened. An insert that relies on it checks it again. */
  #hasConsecutiveTokens = false;
  /** Whether all names of the last batch were free. If not, the next one's probably are not either. */
  #tookAll = true;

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
      takeOne: takeOneSql(this),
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
    return this.#query([
      ...this.#writes(leaseId, insertClaims(this, leaseId, claims), removal),
      selects.join(' UNION ALL '),
    ]);
  }

  async takeIfFree(leaseId: string, claims: readonly ClaimRequest[], removal?: Removal): Promise<Map<number, number>> {
    if (claims.length === 1 && !removal) {
      const values = takeOneValues(leaseId, claims[0] as ClaimRequest);
      return tokensOf(claims, await this.#execute(this.#sql.takeOne, values));
    }
    // Reading the tokens back is a quarter of the server's work, and needless if the insert's result gives them all.
    const isCounted = claims.length === 1 || (this.#hasConsecutiveTokens && this.#tookAll);
    const condition = isCounted && claims.length > 1 ? `${IS_FREE} AND ${HAS_CONSECUTIVE_TOKENS}` : IS_FREE;
    const writes = this.#writes(leaseId, insertClaims(this, leaseId, claims, condition), removal);
    if (isCounted) {
      const results = await this.pool.use((connection) => connection.queryAll(writes));
      const inserted = results[removal ? 1 : 0] as ResultSetHeader;
      if (inserted.affectedRows % claims.length === 0) return tokensOf(claims, inserted);
    }
    const select = this.#selectOwn(leaseId, claims, 'seq, token');
    const rows = await this.#query<Row[]>(isCounted ? [select] : [...writes, select]);
    this.#tookAll = rows.length === claims.length;
    return new Map(rows.map(([seq, token]) => [Number(seq), Number(token)]));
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
    const [[buckets, version, name, hasConsecutiveTokens] = []] = await this.run(
      `SELECT COUNT(*), VERSION(), LOWER(DATABASE()), ${HAS_CONSECUTIVE_TOKENS}, ${column}
       FROM ${this.tables.named('buckets')}`,
    );
    this.storeId = String(name);
    this.#hasConsecutiveTokens = Number(hasConsecutiveTokens) === 1;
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

  /** One transaction. The insert comes first, so that it never waits for a bucket while it has claims locked. */
  #writes(leaseId: string, insert: string, removal: Removal | undefined): string[] {
    return removal ? ['BEGIN', insert, this.#delete(leaseId, removal.seqs), 'COMMIT'] : [insert];
  }

  /**
   * It must lock no other lease's row, or releases would wait for each other in a chain. Given a list, the server may
   * scan the whole lease or table. Given a range with no LIMIT, it locks the row after it.
   */
  #delete(leaseId: string, seqs: readonly number[]): string {
    const { claims } = this.tables;
    const { isWithin, size } = spanOf(seqs);
    if (size === new Set(seqs).size)
      return `DELETE FROM ${claims} WHERE lease = '${leaseId}' AND ${isWithin} ORDER BY lease, seq LIMIT ${size}`;
    return `DELETE c FROM (SELECT * FROM JSON_TABLE('[${seqs}]', '$[*]' COLUMNS (seq BIGINT PATH '$')) j) a
      STRAIGHT_JOIN ${claims} c FORCE INDEX (PRIMARY) ON c.lease = '${leaseId}' AND c.seq = a.seq`;
  }

  /** "+ 0" keeps the search on the range, which is no longer than the batch. */
  #selectOwn(leaseId: string, claims: readonly ClaimRequest[], columns: string): string {
    const seqs = claims.map(({ seq }) => seq);
    const { isWithin, size } = spanOf(seqs);
    const isListed = size === seqs.length ? '' : `AND seq + 0 IN (${seqs})`;
    return `SELECT ${columns} FROM ${this.tables.claims} own WHERE lease = '${leaseId}' AND ${isWithin} ${isListed}`;
  }
}

/** For an insert that stored all the claims, in order and with consecutive tokens, or none. */
function tokensOf(claims: readonly ClaimRequest[], { affectedRows, insertId }: ResultSetHeader): Map<number, number> {
  return new Map(affectedRows > 0 ? claims.map(({ seq }, index) => [seq, Number(insertId) + index]) : []);
}

/** The smallest range that has these numbers: a condition on `seq`, and how many values it has. */
function spanOf(seqs: readonly number[]): { isWithin: string; size: number } {
  const [min, max] = [Math.min(...seqs), Math.max(...seqs)];
  return { isWithin: min === max ? `seq = ${min}` : `seq BETWEEN ${min} AND ${max}`, size: max - min + 1 };
}
