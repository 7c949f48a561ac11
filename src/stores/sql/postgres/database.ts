import type { Dialer } from '../../../clients/sql/pool.js';
import {
  conflictingSchema,
  conflictingSchemaError,
  unorderedSequence,
  useSchemaOf,
} from '../../../clients/sql/postgres/catalog.js';
import type { PostgresConnection } from '../../../clients/sql/postgres/connection.js';
import { type Row, toHex } from '../../../clients/sql/statements.js';
import { LockUsageError } from '../../../errors.js';
import type { ClaimRequest, Diagnosis, Mark } from '../../../store/contract.js';
import type { AppendBatch, Database, Notices, Probe, Removal, Server, Syntax, Workload } from '../database.js';
import { bucketsOf, MODES, type Tables } from '../layout.js';
import { writeMarksWithClaims } from '../marks.js';
import { permitSelects } from '../positions.js';
import { ServerDatabase } from '../server.js';
import { diagnose } from './diagnose.js';
import { FUNCTIONS, identityOf, postgresSyntax } from './functions.js';
import { postgresMigration } from './migration.js';
import { PostgresNotices } from './notices.js';
import { postgresRows, postgresSchema } from './schema.js';

// Settings last for one transaction, because a pooler such as PgBouncer hands the server's session to others.
const ISOLATION = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED';
const SETTINGS = `${ISOLATION}; SELECT set_config('synchronous_commit', 'on', true),
  set_config('lock_timeout', '4s', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)`;

/** The advisory lock under which tables are created, so that `conflictingSchema` sees any that are older. */
const CREATION_LOCK = 0x66656e6365;

/** Adds, removals and reads of a queue call stored functions. See functions.ts. */
export class PostgresDatabase extends ServerDatabase<PostgresConnection> implements Database, Server {
  readonly server = this;
  readonly identity: string;
  readonly forShare = 'FOR SHARE';
  readonly syntax: Syntax;
  /** Starts each transaction. The functions find their tables by `search_path`, so qualified names would not do. */
  readonly #useSchema: string;

  constructor(dialer: Dialer<PostgresConnection>, tables: Tables, quotedSchema: string | undefined, leaseMs: number) {
    super(dialer, tables, leaseMs);
    this.#useSchema = quotedSchema ? `SET LOCAL search_path = ${quotedSchema}; ` : '';
    this.identity = identityOf(tables);
    this.syntax = postgresSyntax(tables);
  }

  run(sql: string | readonly string[], workload?: Workload): Promise<Row[]> {
    const text = `${this.#useSchema}${SETTINGS}; ${[sql].flat().join(';')}`;
    return this.use((connection) => connection.query(text), workload);
  }

  transact(statements: readonly string[], workload: Workload): Promise<Row[]> {
    return this.run(statements, workload);
  }

  async count(statements: readonly string[], workload?: Workload): Promise<number> {
    return (await this.run(`${statements.join(';')} RETURNING 1`, workload)).length;
  }

  /** `takeIfFree` reads a snapshot, which has the claim under one key or the other. */
  lockForMove(): string[] {
    return [];
  }

  /** A trigger does the rest. See schema.ts. */
  raiseCounter(floor: string, condition: string): string[] {
    return [`UPDATE ${this.tables.epoch} SET min_token = ${floor} WHERE ${condition}`];
  }

  append(leaseId: string, batch: AppendBatch, removal?: Removal): Promise<Row[]> {
    const { claims, firsts, minToken } = batch;
    const seqs = [firsts, claims.filter((claim) => !firsts.includes(claim))].map(
      (some) => `'{${some.map(({ seq }) => seq)}}'`,
    );
    const positions = `SELECT * FROM ${this.tables.named('positions')}('${leaseId}', ${seqs}, ${minToken})`;
    // A release that the read does not show must see these claims, to wake them. So they are committed before it.
    const read = [positions, ...permitSelects(this, leaseId, batch)].join(' UNION ALL ');
    return this.#query(this.#write(leaseId, claims, false, removal), read);
  }

  async takeIfFree(leaseId: string, claims: readonly ClaimRequest[], removal?: Removal): Promise<Map<number, number>> {
    const [[pairs] = []] = await this.#query(this.#write(leaseId, claims, true, removal));
    const tokens = new Map<number, number>();
    const numbers = pairs ? String(pairs).split(' ').map(Number) : [];
    for (let at = 0; at < numbers.length; at += 2) tokens.set(numbers[at] as number, numbers[at + 1] as number);
    return tokens;
  }

  probe(probes: readonly Probe[]): Promise<Row[]> {
    const names = probes.map(({ name }) => toHex(name));
    const minTokens = probes.map(({ minToken }) => minToken);
    return this.#query(`SELECT * FROM ${this.tables.named('probe')}('{${names}}', '{${minTokens}}')`);
  }

  async remove(leaseId: string, removal: Removal): Promise<void> {
    await this.#query(`SELECT ${this.#removeCall(leaseId, removal)}`);
  }

  noticesFor(leaseId: string, onNotice: (seq: number) => void): Notices {
    return new PostgresNotices(this.pool, leaseId, onNotice);
  }

  writeMarks(leaseId: string, marks: readonly Mark[]): Promise<Set<number>> {
    return writeMarksWithClaims(this, this, leaseId, marks);
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this);
  }

  /** The append comes first, because every transaction locks the late-add guard before any claim. */
  #write(leaseId: string, claims: readonly ClaimRequest[], onlyIfFree: boolean, removal: Removal | undefined): string {
    const append = `SELECT ${this.#appendCall(leaseId, claims, onlyIfFree)}`;
    return removal ? `${append}, ${this.#removeCall(leaseId, removal)}` : append;
  }

  #appendCall(leaseId: string, claims: readonly ClaimRequest[], onlyIfFree: boolean): string {
    if (claims.length === 1) {
      const { seq, name, mode, limit, weight, memo } = claims[0] as ClaimRequest;
      const claim = `${seq}, '${toHex(name)}', ${MODES.indexOf(mode)}, ${limit}, ${weight}, '${toHex(memo)}'`;
      return `${this.tables.named('appendone')}('${leaseId}', ${bucketsOf(claims)}, ${onlyIfFree}, ${claim})`;
    }
    const array = (field: (claim: ClaimRequest) => string | number): string => `'{${claims.map(field)}}'`;
    const args = [
      `'${leaseId}', '{${bucketsOf(claims)}}', ${onlyIfFree}`,
      array(({ seq }) => seq),
      array(({ name }) => toHex(name)),
      array(({ mode }) => MODES.indexOf(mode)),
      array(({ limit }) => limit),
      array(({ weight }) => weight),
      array(({ memo }) => (memo ? toHex(memo) : '""')),
    ];
    return `${this.tables.named('append')}(${args})`;
  }

  #removeCall(leaseId: string, { seqs, minToken }: Removal): string {
    if (seqs.length === 1) return `${this.tables.named('removeone')}('${leaseId}', ${seqs}, ${minToken})`;
    return `${this.tables.named('remove')}('${leaseId}', '{${seqs}}', ${minToken})`;
  }

  /** Runs each statement as a transaction, all in one round trip. */
  #query(...statements: string[]): Promise<Row[]> {
    return this.pool.use((connection) => {
      // Setting the isolation level is costly, so it waits for a conflict, which `PROLOGUE` raises at a wrong level.
      const start = (connection.hasHadConflict ? `${ISOLATION}; ` : '') + this.#useSchema;
      // BEGIN takes over the transaction so far. It comes last, so that a failure leaves none open.
      return connection.query(start + statements.join(`; BEGIN; COMMIT; ${start}`));
    });
  }

  protected async checkSetup(column: string): Promise<boolean> {
    const { claims, leases, named } = this.tables;
    const [sequence, storeId] = await this.#checkSchema(
      `COALESCE(${unorderedSequence(claims, 'token')}, ${unorderedSequence(leases, 'beat')})`,
      `(SELECT quote_ident(current_database()) || '.' || relnamespace::regnamespace FROM pg_class WHERE oid = to_regclass('${claims}'))`,
      column,
      // The cast fails if the function is missing.
      ...Object.keys(FUNCTIONS).map((name) => `'${named(name)}'::regproc`),
    );
    this.storeId = String(storeId);
    if (!sequence) return true;
    throw new LockUsageError(
      `The sequence ${sequence} is cached, cycles or falls, so two callers could hold one lock. Run ALTER SEQUENCE ${sequence} CACHE 1 NO CYCLE INCREMENT 1.`,
    );
  }

  protected async createTables(hasFormatTable: boolean): Promise<void> {
    await this.#checkSchema();
    // Of several new clients, all but one fail at the first statement, before they lock a table that is in use.
    const [createFormat = '', ...rest] = postgresSchema(this.tables);
    await this.run([
      'SET LOCAL lock_timeout = 0',
      `SELECT pg_advisory_xact_lock(${CREATION_LOCK})`,
      useSchemaOf([this.tables.format, this.tables.claims], 'transaction'),
      ...(hasFormatTable ? rest : [createFormat.replace('IF NOT EXISTS ', ''), ...rest]),
    ]);
  }

  protected async migrate(): Promise<void> {
    await this.#checkSchema();
    await this.run(postgresMigration(this.tables));
  }

  protected insertFixedRows(): Promise<unknown> {
    return this.run(postgresRows(this.tables));
  }

  /** Rejects a conflicting schema. The same query reads `columns`, and gives their values. */
  async #checkSchema(...columns: string[]): Promise<unknown[]> {
    const { format } = this.tables;
    const [[conflict, ...values] = []] = await this.run(`SELECT ${[conflictingSchema(format), ...columns]}`);
    if (conflict) throw conflictingSchemaError(format, String(conflict));
    return values;
  }
}
