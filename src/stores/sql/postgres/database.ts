import type { ConnectionPool } from '../../../clients/sql/pool.js';
import type { PostgresConnection } from '../../../clients/sql/postgres/connection.js';
import type { ClaimRequest, Diagnosis } from '../../../store/contract.js';
import { bucketsOf } from '../buckets.js';
import { type Database, type Detector, type Probe, type Row, type Syntax, toHex, type Workload } from '../database.js';
import { MODES, type Tables } from '../layout.js';
import { prepareTables, readFormat } from '../server.js';
import { diagnose } from './diagnose.js';
import { postgresSetup } from './setup.js';
import { postgresSyntax } from './syntax.js';

// Nothing is set for the session, which a pooler would hand to someone else.
const ISOLATION = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED';
const SETTINGS = `${ISOLATION}; SELECT set_config('synchronous_commit', 'on', true),
  set_config('lock_timeout', '4s', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)`;

/** A release this small does not wait for the disk. If a crash loses it, the next renewal's audit finds the claim. */
const MAX_UNFLUSHED_CLAIMS = 4;

export class PostgresDatabase implements Database {
  readonly batching = { size: 128, maxInFlight: 1 };
  readonly tables: Tables;
  readonly syntax: Syntax;
  readonly #wires: ConnectionPool<PostgresConnection>;
  /** Starts each transaction. The functions find their tables by `search_path`, so qualified names would not do. */
  readonly #useSchema: string;

  /** `schema` is quoted. */
  constructor(wires: ConnectionPool<PostgresConnection>, tables: Tables, schema: string | undefined) {
    this.#useSchema = schema ? `SET LOCAL search_path = ${schema}; ` : '';
    this.#wires = wires;
    this.tables = tables;
    this.syntax = postgresSyntax(tables);
  }

  run(topic: Workload, ...statements: string[]): Promise<Row[]> {
    return this.#wires.use(topic, (wire) => wire.query(`${this.#useSchema}${SETTINGS}; ${statements.join(';')}`));
  }

  async append(lease: string, asks: readonly ClaimRequest[], onlyIfFree: boolean): Promise<Map<number, number>> {
    const column = (of: (ask: ClaimRequest) => string | number): string => `'{${asks.map(of)}}'`;
    const [[stored] = []] = await this.#call('append', [
      `'${lease}', '{${bucketsOf(asks)}}', ${onlyIfFree}`,
      column(({ seq }) => seq),
      column(({ name }) => toHex(name)),
      column(({ mode }) => MODES.indexOf(mode)),
      column(({ limit }) => limit),
      column(({ memo }) => (memo ? toHex(memo) : '""')),
    ]);
    const tokens = new Map<number, number>();
    const numbers = stored ? String(stored).split(' ').map(Number) : [];
    for (let at = 0; at < numbers.length; at += 2) tokens.set(numbers[at] as number, numbers[at + 1] as number);
    return tokens;
  }

  probe(probes: readonly Probe[]): Promise<Row[]> {
    return this.#call('probe', [
      `'{${probes.map(({ name }) => toHex(name))}}'`,
      `'{${probes.map(({ minToken: from }) => from)}}'`,
    ]);
  }

  async remove(lease: string, seqs: readonly number[], from = 0): Promise<void> {
    const flushes = seqs.length > MAX_UNFLUSHED_CLAIMS;
    await this.#call('remove', [`'${lease}', '{${seqs}}', ${from}, '${flushes ? 'on' : 'off'}'`]);
  }

  listen(lease: string, wake: (seq: number) => void): Promise<void> {
    return this.#wires.use('heartbeats', (wire) => wire.listen(lease, (seq) => wake(Number(seq))));
  }

  newDetector(): Detector {
    return this.#wires.watch();
  }

  async isUsed(): Promise<boolean> {
    return (await readFormat(this)) !== undefined;
  }

  prepare(): Promise<void> {
    return prepareTables(this, postgresSetup(this));
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this);
  }

  close(): void {
    this.#wires.close();
  }

  /** Most servers are at the right level already, and a statement fewer is a good part of the cost. */
  #call(name: string, args: readonly string[]): Promise<Row[]> {
    const call = `${this.#useSchema}SELECT ${name === 'probe' ? '* FROM ' : ''}${this.tables.named(name)}(${args})`;
    return this.#wires.use('claims', (wire) => wire.query(wire.hasHadConflict ? `${ISOLATION}; ${call}` : call));
  }
}
