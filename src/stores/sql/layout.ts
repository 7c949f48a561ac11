import { createHash } from 'node:crypto';
import type { Mode } from '../../store/admission.js';
import { unknownFormat } from '../../store/format.js';

/** The version of the layout. */
export const FORMAT = 1;

/** A mode is stored as its index here. */
export const MODES: readonly Mode[] = ['exclusive', 'shared', 'semaphore'];

/** The quoted names of a namespace's tables. */
export interface Tables {
  /** One row, with the version of the layout. */
  readonly format: string;
  /** A row for each holder or waiter. Nothing in it says which: that follows from the claims ahead of it. */
  readonly claims: string;
  /** A row for each client, with its heartbeat. */
  readonly leases: string;
  /** A row for each lease that may add claims. It is apart from the heartbeat because adds lock it. */
  readonly gates: string;
  readonly marks: string;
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
    named,
  };
}

/** Databases cut long names short, fold case or reserve `sqlite_`, so any other namespace is told apart by a digest. */
function prefixOf(namespace: string): string {
  if (/^(?!sqlite)[a-z\d_-]{1,44}$/.test(namespace)) return namespace;
  const hint = namespace.toLowerCase().replace(/[^a-z\d]+/g, '-');
  return `${hint.slice(0, 19)}~${createHash('sha256').update(namespace).digest('hex').slice(0, 24)}`;
}

export function checkFormat(found: unknown, tables: Tables): void {
  if (Number(found) === FORMAT) return;
  throw unknownFormat(`The table ${tables.format} says that this namespace has format ${found}`, FORMAT, 'namespace');
}
