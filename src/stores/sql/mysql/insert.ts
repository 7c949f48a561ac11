// An insert of claims is one statement, which locks the buckets and the late-add guard, then looks for claims on the
// names, and only then inserts and so draws tokens. Its reads lock, so they see what was committed meanwhile.

import { IS_WRITABLE } from '../../../clients/sql/mysql/connection.js';
import { toHex } from '../../../clients/sql/statements.js';
import type { ClaimRequest } from '../../../store/contract.js';
import type { Database } from '../database.js';
import { bucketsOf, MODES } from '../layout.js';
import { locksFor } from './buckets.js';
import { IDENTITY, NOW } from './schema.js';

type Schema = Pick<Database, 'tables' | 'syntax'>;
type Value = string | number;

/** A condition on `c`, which is any claim that the name has already. */
export const IS_FREE = 'c.name IS NULL';

/** A proxy can keep a connection across a failover, so each add checks the server. */
const IS_THIS_PRIMARY = `g.server = ${IDENTITY} AND ${IS_WRITABLE}`;

/** The parts of the statement, in SQL. */
interface Insert {
  /** For `columnsOf`. */
  readonly values: readonly Value[];
  /** The tables whose rows are locked first, and the condition on them. */
  readonly locks: string;
  readonly isLocked: string;
  readonly lease: string;
  readonly firstSeq: Value;
  /** A table `a`, with a row for each claim. */
  readonly batch?: string;
  readonly condition: string | undefined;
}

/** Inserts the claims in order. With a condition on `c`, only those that meet it. */
export function insertClaims(
  schema: Schema,
  leaseId: string,
  claims: readonly ClaimRequest[],
  condition?: string,
): string {
  const rows = claims.map(columnsOf);
  const first = rows[0] as Value[];
  const common = { lease: `'${leaseId}'`, firstSeq: first[0] as number, condition };
  const constants = first.map((value) => (typeof value === 'string' ? `'${value}'` : value));
  if (claims.length === 1)
    return insertOf(schema, { ...common, ...lockOfBucket(schema, `${bucketsOf(claims)}`), values: constants });

  // JSON is slow to read, so it has only the columns that vary.
  const varying = [...first.keys()].filter((column) => rows.some((row) => row[column] !== first[column]));
  const columns = varying.map((column, index) => {
    // No wider than needed, or the server keeps its temporary table on disk.
    const type =
      typeof first[column] === 'string'
        ? `VARCHAR(${Math.max(...rows.map((row) => (row[column] as string).length))}) CHARACTER SET ascii`
        : 'BIGINT';
    return `v${column} ${type} PATH '$[${index}]'`;
  });
  const json = JSON.stringify(rows.map((row) => varying.map((column) => row[column])));
  const locks = locksFor(claims).map(
    ({ ids, clause }, index) => `(SELECT COUNT(*) = ${ids.length} AS locked
      FROM ${schema.tables.named('buckets')} FORCE INDEX (PRIMARY) WHERE id IN (${ids}) ${clause}) b${index}`,
  );
  return insertOf(schema, {
    ...common,
    values: constants.map((constant, column) => (varying.includes(column) ? `a.v${column}` : constant)),
    locks: locks.join(' JOIN '),
    isLocked: locks.map((_, index) => `b${index}.locked`).join(' AND '),
    batch: `(SELECT * FROM JSON_TABLE('${json}', '$[*]' COLUMNS (${columns})) j) a`,
  });
}

/** Inserts one claim if its name is free. It is to be prepared, and takes `takeOneValues`. */
export function takeOneSql(schema: Schema): string {
  const values = ['?', '?', '?', '?', '?', '?'];
  return insertOf(schema, { ...lockOfBucket(schema, '?'), values, lease: '?', firstSeq: '?', condition: IS_FREE });
}

export function takeOneValues(leaseId: string, claim: ClaimRequest): Value[] {
  const columns = columnsOf(claim);
  return [...columns, columns[1] as string, ...bucketsOf([claim]), leaseId, claim.seq];
}

function insertOf({ tables, syntax }: Schema, insert: Insert): string {
  const { locks, isLocked, lease, firstSeq, batch, condition } = insert;
  const [seq, name, mode, limit, weight, memo] = insert.values;
  return `
    INSERT INTO ${tables.claims} (lease, seq, name, mode, capacity, weight, memo, since)
    SELECT STRAIGHT_JOIN g.lease, ${seq}, UNHEX(${name}), ${mode}, ${limit}, ${weight}, UNHEX(${memo}), ${NOW}
    FROM ${locks} JOIN ${tables.gates} g ${batch ? `JOIN ${batch}` : ''}
      ${condition ? `LEFT JOIN ${syntax.claimsByName} ON c.name = UNHEX(${name})` : ''}
    WHERE ${isLocked} AND g.lease = ${lease} AND g.min_seq <= ${firstSeq} AND ${IS_THIS_PRIMARY}
      ${condition ? `AND ${condition}` : ''}
    ${batch ? `ORDER BY ${seq}` : ''} FOR UPDATE`;
}

function lockOfBucket({ tables }: Schema, bucket: string): Pick<Insert, 'locks' | 'isLocked'> {
  return { locks: `${tables.named('buckets')} b`, isLocked: `b.id = ${bucket}` };
}

function columnsOf({ seq, name, mode, limit, weight, memo }: ClaimRequest): Value[] {
  return [seq, toHex(name), MODES.indexOf(mode), limit, weight, toHex(memo)];
}
