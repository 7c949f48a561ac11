// The seam between the SQL store and its dialects. Every call is one transaction in one round trip, so a client that
// freezes or is cut off never leaves the server holding a row for it.
//
// Statements hold no user's text: it goes in and comes out as hex, whatever the character set or quoting mode.

import type { Batching, ClaimRequest, Diagnosis } from '../../store/contract.js';
import type { Heartbeat } from '../../store/failure-detector.js';
import type { Tables } from './layout.js';

/** Drivers differ in whether a number comes as text, so convert each column with `Number` or `String`. */
export type Row = readonly unknown[];

/** What statements are about. A dialect keeps heartbeats from waiting behind the rest, and may store marks apart. */
export type Workload = 'claims' | 'heartbeats' | 'marks';

export interface Database {
  readonly tables: Tables;
  readonly syntax: Syntax;
  readonly batching: Batching;
  /** Whether the namespace has its tables. It writes nothing, and refuses an unknown format. */
  isUsed(): Promise<boolean>;
  /** Creates whatever the namespace lacks, and refuses an unknown format. Called before each lease is opened. */
  prepare(): Promise<void>;
  /** Commits the statements durably, each seeing all that was committed before it. Gives the rows of the last. */
  run(topic: Workload, ...statements: string[]): Promise<Row[]>;
  /**
   * Puts claims at the back of their queues, in order, and gives the token of each `seq` that it stored. For any one
   * name, tokens rise in the order of commit. It stores none unless the lease's gate is open to them, and keeps the
   * gate from changing meanwhile. With `onlyIfFree` the names differ, and it leaves out those that have a claim.
   */
  append(lease: string, asks: readonly ClaimRequest[], onlyIfFree: boolean): Promise<Map<number, number>>;
  /** A row for each probe: its index, then the columns of `firstClaims`. */
  probe(probes: readonly Probe[]): Promise<Row[]>;
  /** Deletes claims. A crash of the server may bring them back. No claim on their names has a token below `from`. */
  remove(lease: string, seqs: readonly number[], from?: number): Promise<void>;
  /** A new judge of other clients' leases. */
  newDetector(): Detector;
  /** For a server that can push: calls `wake` when a claim may hold, until the connection breaks. Idempotent. */
  listen?(lease: string, wake: (seq: number) => void): Promise<void>;
  diagnose(): Promise<Diagnosis>;
  close(): void;
}

export interface Probe {
  readonly name: string;
  /** No claim on the name has a lower token. It lets an index skip the entries of deleted rows. */
  readonly minToken: number;
}

export interface Detector {
  saw(beat: number): void;
  isDead(heartbeat: Heartbeat & { readonly id: string }): boolean;
}

/** The few pieces of SQL that differ. */
export interface Syntax {
  /** A literal for the bytes with these hex digits. */
  bytes(hex: string): string;
  hex(column: string): string;
  /** The claims table as `c`, for a search by name. */
  readonly queues: string;
  concat(...parts: string[]): string;
  /** The store's wall clock, in milliseconds since 1970. */
  now(): string;
  /** The next value of the counter that stamps heartbeats, for the VALUES of an INSERT. */
  nextBeat(): string;
  /** Gives a lease's row the next beat and these other values, if it meets the condition. */
  renewal(assignments: string, condition: string): string;
  /** Ends an INSERT, so that a row with the same key gets the new value of the column. */
  orUpdate(key: string, column: string): string;
}

/** A table or function of the namespace is missing. It is retried: the next lease to open creates what is missing. */
export class MissingTableError extends Error {}

/** Undefined if a table that the statement needs is missing. */
export function unlessMissing<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown) => (error instanceof MissingTableError ? undefined : Promise.reject(error)));
}

export function toHex(text: string): string {
  return Buffer.from(text).toString('hex');
}

export function fromHex(column: unknown): string {
  return Buffer.from(String(column ?? ''), 'hex').toString();
}

/** Lease ids are hex digits, so they need no escapes. */
export function idList(ids: Iterable<string>): string {
  return Array.from(ids, (id) => `'${id}'`).join(', ');
}
