import { createHash } from 'node:crypto';
import type { Mode } from '../../store/admission.js';
import type { ClaimRequest } from '../../store/contract.js';
import { unknownFormat } from '../../store/format.js';

/** The version of the layout. */
export const FORMAT = 2;

/** The format that the first lease to open migrates. See migration.ts in each dialect's folder. */
export const OLD_FORMAT = 1;

/** A mode is stored as its index here. */
export const MODES: readonly Mode[] = ['exclusive', 'shared', 'semaphore'];

/** All clients must put a name in the same bucket, so this and `hashOf` are part of the format. */
export const BUCKETS = 32;

/** The quoted names of a namespace's tables. */
export interface Tables {
  /** The version of the layout: the highest row. */
  readonly format: string;
  /**
   * A row for each holder or waiter. A name's queue is its rows in `token` order. `capacity` is a semaphore's limit, and
   * permits.ts explains `waits`.
   */
  readonly claims: string;
  /**
   * A row for each lease. Each heartbeat sets `beat` from a rising counter, `renewed_at` from the store's clock and
   * `client_stamp` from the client's. `revoked` lists the `seq` of each revoked claim, until it has been removed.
   * `origin` is the id that users see, which a reopened lease inherits. `observed_at` and `observed_stamp` are the
   * failure detector's stored observation. A row of an earlier `epoch` is void, and is kept only to lengthen grace.
   * A detached lease has a `ttl_ms` in place of its `lease_ms`, so that it lengthens none, and an `expires_at` by which
   * the sweep finds it. Both are 0 in other rows. See detached.ts.
   */
  readonly leases: string;
  /**
   * The late-add guard: an add needs its lease's row here, and a `seq` of at least its `min_seq`. Adds lock the row,
   * so it is not in `leases`, where they would delay heartbeats. On a server, a row also binds its lease to that server,
   * and the row of the lease '' binds the epoch. See epochs.ts.
   */
  readonly gates: string;
  readonly marks: string;
  /**
   * One row, on servers only. `granted` is the last epoch that made an ordinary grant. The epoch was `age_ms` old at
   * `aged_at` by the store's clock, which was `client_stamp` by a client's. Without the row, the tables count as new.
   */
  readonly epoch: string;
  /** Names anything else of the namespace. `word` has lower-case letters only, and at most 10. */
  named(word: string): string;
}

export function tablesOf(namespace: string, quoteMark: '"' | '`'): Tables {
  const prefix = prefixOf(namespace);
  const named = (word: string): string => `${quoteMark}${prefix}_${word}${quoteMark}`;
  return {
    format: named('format'),
    claims: named('claims'),
    leases: named('leases'),
    gates: named('gates'),
    marks: named('marks'),
    epoch: named('epoch'),
    named,
  };
}

/** Databases truncate long names, fold case or reserve `sqlite_`, so a namespace that is not plain gets a digest. */
function prefixOf(namespace: string): string {
  if (/^(?!sqlite)[a-z\d_-]{1,44}$/.test(namespace)) return namespace;
  const hint = namespace.toLowerCase().replace(/[^a-z\d]+/g, '-');
  return `${hint.slice(0, 19)}~${createHash('sha256').update(namespace).digest('hex').slice(0, 24)}`;
}

export function checkFormat(found: unknown, tables: Tables): number {
  if ([OLD_FORMAT, FORMAT].includes(Number(found))) return Number(found);
  throw unknownFormat(`The table ${tables.format} says that this namespace has format ${found}`, FORMAT, 'namespace');
}

/**
 * The buckets of these names, in rising order. An add locks them from before it draws tokens until it commits,
 * so that a name's tokens rise in commit order. Locking in one order keeps adds from deadlocking.
 */
export function bucketsOf(claims: readonly ClaimRequest[]): number[] {
  const buckets = new Set<number>();
  for (const { name } of claims) if (buckets.add(hashOf(name) % BUCKETS).size === BUCKETS) break;
  return [...buckets].sort((a, b) => a - b);
}

/** The upper half of FNV-1a, over UTF-16 code units. */
export function hashOf(name: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
  return hash >>> 16;
}
