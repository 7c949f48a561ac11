// The few etcd operations that locks need. Field numbers are those of etcd's rpc.proto and kv.proto.

import { type Bytes, int, type Message, sized, utf8 } from './protobuf.js';

/** What etcd allows in a transaction, counting the operations of one nested in it. */
export const MAX_OPERATIONS = 128;
export const BATCH_SIZE = 64;
const TARGETS = { create: 1, value: 3, lease: 4 };
const RESULTS = { equal: 0, greater: 1, less: 2 };

export interface Request<T> {
  readonly method: string;
  readonly body: Bytes;
  read(reply: Message): T;
}

export interface KeyValue {
  readonly key: string;
  /** The revision that created the key. */
  readonly created: number;
  /** The revision that last wrote it. */
  readonly modified: number;
  readonly value: string;
  readonly lease: number;
}

export interface Committed {
  readonly succeeded: boolean;
  readonly revision: number;
  /** The Raft term that the member had applied. It rises with each election. */
  readonly term: number;
  /** One for each operation: whether a nested transaction's conditions held, or what a read found. */
  readonly results: Result[];
}

export interface Result {
  readonly succeeded: boolean;
  readonly found: KeyValue[];
  /** How many keys a read would have found without its limit. */
  readonly count: number;
}

/** The keys from `from` up to but not including `to`. */
export interface Range {
  readonly from: string;
  readonly to: Bytes;
}

export type Keys = string | Range;

/** The keys with a prefix. UTF-8 never has the byte 0xff, so that ends the range. */
export function under(prefix: string, from = prefix): Range {
  return { from, to: `${utf8(prefix)}\xff` };
}

export function between(from: string, to: string): Range {
  return { from, to: utf8(to) };
}

/** The keys that have `prefix`, and sort before or after those that have the longer prefix `except`. */
export function around(prefix: string, except: string): [Range, Range] {
  return [between(prefix, except), under(prefix, successorOf(except))];
}

/** The first key after all that have the prefix, which must end with an ASCII character. */
function successorOf(prefix: string): string {
  return prefix.slice(0, -1) + String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1);
}

function keyFields(keys: Keys, keyField: number, endField: number): Bytes {
  if (typeof keys === 'string') return sized(keyField, utf8(keys));
  return sized(keyField, utf8(keys.from)) + sized(endField, keys.to);
}

/** A condition for `txn` or `when`. `operand` is the encoded field to compare with. */
function compare(keys: Keys, target: keyof typeof TARGETS, result: keyof typeof RESULTS, operand: Bytes): Bytes {
  return int(1, RESULTS[result]) + int(2, TARGETS[target]) + keyFields(keys, 3, 64) + operand;
}

/** Revision 0 means that there is no such key. */
export function createdAt(keys: Keys, revision: number): Bytes {
  return compare(keys, 'create', 'equal', int(5, revision));
}

export function exists(key: string): Bytes {
  return compare(key, 'create', 'greater', int(5, 0));
}

export function onLease(key: string, lease: number): Bytes {
  return compare(key, 'lease', 'equal', int(8, lease));
}

/** False if the key is missing. */
export function valueBelow(key: string, value: string): Bytes {
  return compare(key, 'value', 'less', sized(7, utf8(value)));
}

/** False if the key is missing. */
export function valueIs(key: string, value: string): Bytes {
  return compare(key, 'value', 'equal', sized(7, utf8(value)));
}

/** Whether the key has a value that is longer than `prefix` and starts with it. */
export function valueStartsWith(key: string, prefix: string): Bytes[] {
  return [compare(key, 'value', 'greater', sized(7, utf8(prefix))), valueBelow(key, successorOf(prefix))];
}

/** To sort a range in any order but that of its keys, the server loads all of it. */
export const ORDERS = {
  byKey: '',
  oldestFirst: int(5, 1) + int(6, 2),
  newestFirst: int(5, 2) + int(6, 2),
  lastWrittenFirst: int(5, 2) + int(6, 3),
};

export function get(
  keys: Keys,
  { limit = 0, revision = 0, keysOnly = false, createdUpTo = 0, order = ORDERS.byKey } = {},
): Bytes {
  const options = int(3, limit) + int(4, revision) + order + int(8, keysOnly ? 1 : 0) + int(13, createdUpTo);
  return sized(1, keyFields(keys, 1, 2) + options);
}

export function put(key: string, value: string, lease = 0): Bytes {
  return sized(2, sized(1, utf8(key)) + sized(2, utf8(value)) + int(3, lease));
}

/** Changes a key's value, and keeps its lease. */
export function rewrite(key: string, value: string): Bytes {
  return sized(2, sized(1, utf8(key)) + sized(2, utf8(value)) + int(6, 1));
}

/** Changes a key's lease, and keeps its value. */
export function reattach(key: string, lease: number): Bytes {
  return sized(2, sized(1, utf8(key)) + int(3, lease) + int(5, 1));
}

export function remove(key: string): Bytes {
  return sized(3, sized(1, utf8(key)));
}

/** Operations that take effect only if all the conditions hold. */
export function when(conditions: Bytes | readonly Bytes[], ...operations: Bytes[]): Bytes {
  return sized(4, allOf(conditions) + txnBody(operations));
}

function allOf(conditions: Bytes | readonly Bytes[]): Bytes {
  return typeof conditions === 'string' ? sized(1, conditions) : conditions.map(allOf).join('');
}

function readKeyValue(pair: Message): KeyValue {
  return { key: pair.text(1), created: pair.int(2), modified: pair.int(3), value: pair.text(5), lease: pair.int(6) };
}

function termOf(reply: Message): number {
  return reply.message(1).int(4);
}

function txnBody(operations: readonly Bytes[], condition?: Bytes): Bytes {
  return (condition ? sized(1, condition) : '') + operations.map((operation) => sized(2, operation)).join('');
}

/** `outcome` is the reply itself, or that of a transaction nested in it. */
function readCommitted(reply: Message, outcome = reply): Committed {
  return {
    succeeded: outcome.int(2) === 1,
    revision: reply.message(1).int(3),
    term: termOf(reply),
    results: outcome.messages(3).map(readResult),
  };
}

function readResult(result: Message): Result {
  const range = result.message(1);
  return { succeeded: result.message(4).int(2) === 1, found: range.messages(2).map(readKeyValue), count: range.int(4) };
}

/** Runs the operations atomically, at one revision. Even a read-only one is confirmed by a quorum. */
export function txn(operations: readonly Bytes[], condition?: Bytes): Request<Committed> {
  return { method: 'KV/Txn', body: txnBody(operations, condition), read: readCommitted };
}

/**
 * A `txn` for puts inside `when`. etcd checks its quota only if a transaction has a put at its top level, so this one
 * has a put of `anyKey` in a branch that never runs. The login must be allowed to write that key.
 */
export function txnWithinQuota(anyKey: string, operations: readonly Bytes[], condition?: Bytes): Request<Committed> {
  return {
    method: 'KV/Txn',
    body: txnBody([sized(4, txnBody(operations, condition))]) + sized(3, put(anyKey, '')),
    read: (reply) => readCommitted(reply, reply.message(3).message(4)),
  };
}

export function grant(lease: number, seconds: number): Request<{ seconds: number; term: number }> {
  return {
    method: 'Lease/LeaseGrant',
    body: int(1, seconds) + int(2, lease),
    read: (reply) => ({ seconds: reply.int(3), term: termOf(reply) }),
  };
}

/** Gives the lease's length in seconds, or 0 if it has ended. */
export function keepAlive(lease: number): Request<number> {
  return { method: 'Lease/LeaseKeepAlive', body: int(1, lease), read: (reply) => Math.max(reply.int(3), 0) };
}

export function revoke(lease: number): Request<void> {
  return { method: 'Lease/LeaseRevoke', body: int(1, lease), read() {} };
}

/** A lower bound on the seconds since the lease began or the leader changed. Infinity if it has ended. */
export function leaseAge(lease: number): Request<number> {
  return {
    method: 'Lease/LeaseTimeToLive',
    body: int(1, lease),
    read: (reply) => (reply.int(3) < 0 ? Infinity : reply.int(4) - reply.int(3) - 1),
  };
}

/** The keys on a lease. No quorum confirms the answer, so it may be stale. */
export function leaseKeys(lease: number): Request<string[]> {
  return { method: 'Lease/LeaseTimeToLive', body: int(1, lease) + int(2, 1), read: (reply) => reply.texts(5) };
}

export function authenticate(username: string, password: string): Request<string> {
  const body = sized(1, utf8(username)) + sized(2, utf8(password));
  return { method: 'Auth/Authenticate', body, read: (reply) => reply.text(2) };
}

export type Status = ReturnType<typeof readStatus>;

function readStatus(reply: Message) {
  return {
    cluster: reply.message(1).uint(1),
    version: reply.text(2),
    /** Such as an alarm for lack of space. */
    error: reply.text(8),
    /** The size of the member's database. */
    bytes: reply.int(3),
    /** 0 before etcd 3.6. */
    quotaBytes: reply.int(12),
  };
}

export function status(): Request<Status> {
  return { method: 'Maintenance/Status', body: '', read: readStatus };
}

export function countVoters(): Request<number> {
  const isVoter = (member: Message): boolean => member.int(5) === 0;
  return { method: 'Cluster/MemberList', body: '', read: (reply) => reply.messages(2).filter(isVoter).length };
}

/** For the stream of watches: reports each deletion from now on, with the value that the key had, and puts if asked. */
export function startWatch(id: number, keys: Keys, wantsPuts: boolean): Bytes {
  const noPuts = 0;
  return sized(1, keyFields(keys, 1, 2) + (wantsPuts ? '' : int(5, noPuts)) + int(6, 1) + int(7, id));
}

export function cancelWatch(id: number): Bytes {
  return sized(2, int(1, id));
}

export function readWatchResponse(reply: Message) {
  return {
    id: reply.int(2),
    /** For a watch that has started, the revision after which it reports. */
    revision: reply.message(1).int(3),
    isStarted: reply.int(3) === 1,
    isCancelled: reply.int(4) === 1,
    events: reply.messages(11).map(readEvent),
  };
}

export interface WatchEvent {
  readonly isDeletion: boolean;
  readonly revision: number;
  /** What was put or deleted. For a deletion it is empty if a compaction came first. */
  readonly pair: KeyValue;
}

function readEvent(event: Message): WatchEvent {
  const isDeletion = event.int(1) === 1;
  return { isDeletion, revision: event.message(2).int(3), pair: readKeyValue(event.message(isDeletion ? 3 : 2)) };
}
