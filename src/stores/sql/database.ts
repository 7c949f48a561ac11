// The interface between the SQL store and its dialects. Every call is one transaction in one round trip, so a client
// that freezes or is cut off never leaves the server holding a row lock for it.
//
// A proxy may send any SELECT to a replica that lags, and the next one elsewhere. So a read that grants a lock, renews a
// lease or lets a job run must show the client's own write in the same statement, and no read alone ends a lease.

import type { Row } from '../../clients/sql/statements.js';
import type { Batching, ClaimRequest, Diagnosis, Mark } from '../../store/contract.js';
import type { Heartbeat } from '../../store/failure-detector.js';
import type { Tables } from './layout.js';

/**
 * A dialect keeps heartbeats from waiting behind other statements, and may store marks separately. An
 * address check runs on a new connection, so on the server that the address leads to now. A write that issues or spends
 * a ticket must not be undone by a power cut.
 */
export type Workload = 'heartbeats' | 'marks' | 'tickets' | 'address check';

export interface Database {
  readonly tables: Tables;
  readonly syntax: Syntax;
  readonly batching: Batching;
  /** False if marks are stored apart from claims, where no statement can read both. */
  readonly hasMarksWithClaims: boolean;
  /** See `Lease.storeId`. Set by `prepare`. */
  readonly storeId: string | undefined;
  /** Undefined for SQLite, which has no epochs. */
  readonly server?: Server;
  /** Undefined if the namespace has no tables, and null if they are empty. It writes nothing, and rejects an unknown one. */
  readFormat(): Promise<number | null | undefined>;
  /** Migrates the namespace, creates whatever it lacks, and rejects an unknown format. Called before each lease opens. */
  prepare(): Promise<void>;
  /** Commits the statements durably, each seeing all that was committed before it. Gives the rows of the last. */
  run(sql: string | readonly string[], workload?: Workload): Promise<Row[]>;
  /** Like `run`, but the last statement is a short read within the transaction, so it is never a replica's. */
  transact(statements: readonly string[], workload: Workload): Promise<Row[]>;
  /**
   * Puts claims at the back of their queues, in order. For any one name, tokens rise in commit order. It stores none
   * unless they pass the lease's late-add guard, which stays locked meanwhile. The same transaction deletes the
   * claims of `removal`, whether or not it stored any. After the commit it reads the rows that `parsePositions` takes.
   */
  append(leaseId: string, batch: AppendBatch, removal?: Removal): Promise<Row[]>;
  /** Like `append`, for names that all differ. It skips those that have a claim, and gives the other tokens by `seq`. */
  takeIfFree(leaseId: string, claims: readonly ClaimRequest[], removal?: Removal): Promise<Map<number, number>>;
  /** Reads the heads of queues. Gives a row for each probe: its index, then the columns of `firstClaims`. */
  probe(probes: readonly Probe[]): Promise<Row[]>;
  remove(leaseId: string, removal: Removal): Promise<void>;
  /**
   * Writes each mark whose claim exists, before any later holder can read it. The names all differ. Gives the `seq` of
   * those claims. A void lease has none.
   */
  writeMarks(leaseId: string, marks: readonly Mark[]): Promise<Set<number>>;
  newDetector(): Detector;
  /** For a server that can push. It calls `onNotice` when a claim may hold, and with 0 if notices may have been missed. */
  noticesFor?(leaseId: string, onNotice: (seq: number) => void): Notices;
  diagnose(): Promise<Diagnosis>;
  close(): void;
}

/** A lease's notices, which stop if their connection breaks. The methods are idempotent, and never fail. */
export interface Notices {
  /** Behind a pooler, none does. */
  readonly haveArrived: boolean;
  listen(): void;
  /** Saves a request if the next call goes to the connection that listens. */
  listenWithNextCall(): void;
  unlistenWithNextCall(): void;
}

/** What epochs need of a database with a server. See epochs.ts. */
export interface Server {
  /** An expression that changes when the rows of `gates` reach another server. They store it as `server`. */
  readonly identity: string;
  /** The clause that makes a SELECT take shared locks. */
  readonly forShare: string;
  /** How many calls and connections have failed so far. */
  readonly failures: number;
  /** Statements that raise the token counter to `floor`, if the condition holds. Both may use the epoch's columns. */
  raiseCounter(floor: string, condition: string): string[];
  /** Statements that keep a change of the claim's key from hiding it from `takeIfFree`. */
  lockForMove(claim: ClaimRequest): string[];
  /** Like `Database.run`, for writes. Gives how many rows the last one matched. */
  count(statements: readonly string[], workload?: Workload): Promise<number>;
  /** Makes later calls use new connections. */
  reconnect(): void;
}

/**
 * A condition: the lease has its late-add guard, so its epoch is current on the server that runs the statement. Every
 * write that can admit a claim or end another's lease must have it.
 */
export function isCurrent({ tables, server }: Database, leaseId: string): string {
  const isThisServer = server ? ` AND g.server = ${server.identity}` : '';
  return `EXISTS (SELECT 1 FROM ${tables.gates} g WHERE g.lease = '${leaseId}'${isThisServer})`;
}

/** `Syntax.rowsAs` without VALUES. */
export function rowsAsUnion(alias: string, columns: readonly string[], rows: readonly Row[]): string {
  const selects = rows.map((row) => `SELECT ${row.map((value, index) => `${value} AS ${columns[index]}`)}`);
  return `(${selects.join(' UNION ALL ')}) ${alias}`;
}

/** `Syntax.orUpdate` in PostgreSQL and SQLite. */
export function onConflict(key: string, ...columns: string[]): string {
  return `ON CONFLICT (${key}) DO UPDATE SET ${columns.map((column) => `${column} = excluded.${column}`)}`;
}

/** `Syntax.hasOutlivedTtl` on a server, whose clock is `now`. */
export function hasOutlivedTtl(now: string): string {
  return `renewed_at + ttl_ms < ${now} AND client_stamp + ttl_ms < ${Date.now()}`;
}

export interface AppendBatch {
  readonly claims: readonly ClaimRequest[];
  /** The first of them on each name. */
  readonly firsts: readonly ClaimRequest[];
  /** As in `Probe`, for all their names. */
  readonly minToken: number;
}

/** Claims of a lease that are to be deleted. */
export interface Removal {
  readonly seqs: readonly number[];
  /** As in `Probe`, for all their names. */
  readonly minToken: number;
}

/** A queue whose head is to be read. */
export interface Probe {
  readonly name: string;
  /** No claim on the name has a lower token. It lets an index scan skip the entries of deleted rows. */
  readonly minToken: number;
}

/** A failure detector for other clients' leases. See `FailureDetector`. */
export interface Detector {
  saw(beat: number): void;
  isDead(heartbeat: Heartbeat & { readonly id: string }): boolean;
  isSuspect?(heartbeat: Heartbeat): boolean;
}

/** The few pieces of SQL that differ between dialects. */
export interface Syntax {
  /** A literal for the bytes with these hex digits. */
  bytes(hex: string): string;
  hex(column: string): string;
  /** The claims table as `c`, for a search by name. */
  readonly claimsByName: string;
  concat(...parts: string[]): string;
  /** A table of constants, for a FROM clause. */
  rowsAs(alias: string, columns: readonly string[], rows: readonly Row[]): string;
  /** The store's wall clock, in milliseconds since 1970. */
  readonly now: string;
  /** The `beat` of a new lease, unless its column draws one. */
  newBeat?(): string;
  /** A condition on a detached lease's row: two clocks agree that it has expired, as its `Detector` would. */
  hasOutlivedTtl(): string;
  /** Gives a lease's row the next `beat` and these other values, if it meets the condition. */
  renewal(assignments: string, condition: string): string;
  /** Makes an INSERT an upsert: a row with the same key gets the new values of the columns. */
  orUpdate(key: string, ...columns: string[]): string;
}
