import { randomId } from '../../store/random-id.js';
import type { Database, Server } from './database.js';

/** Added to the `min_seq` of a lease that may not add until the epoch has recorded an ordinary grant. */
export const CLOSED_GATE = 2 ** 52;

/** The age of an epoch in new tables, which is past any grace. */
export const NEW_TABLES_AGE_MS = 1e12;

/** The conditions are SQL on the epoch's row. They are tested under its lock, so only one of many clients starts it. */
export interface EpochStart {
  readonly isNeeded: string;
  readonly refusesReclaims: string;
  /** The highest epoch or token that the client has seen. */
  readonly above: number;
}

/** One transaction. It has no branches, so the second statement leaves a nonce that all the later ones depend on. */
export function startEpoch(database: Database, server: Server, start: EpochStart): string[] {
  const { syntax, tables } = database;
  const { epoch, claims, gates, leases } = tables;
  const nonce = randomId();
  const isOurs = `started_by = '${nonce}'`;
  const hasStarted = `EXISTS (SELECT 1 FROM ${epoch} WHERE ${isOurs})`;
  const isNew = `number = 0 AND NOT EXISTS (SELECT 1 FROM ${leases})`;
  // Reclaims are refused by recording a grant in the epoch just below this one, so that number must be unused too.
  const next = `2 + GREATEST(${syntax.now} * 1000 - 1000, number, ${start.above},
    (SELECT COALESCE(MAX(token), 0) FROM ${claims}))`;
  const granted = `CASE WHEN ${isNew} THEN ${next} WHEN number = 0 OR ${start.refusesReclaims} THEN ${next} - 1
    ELSE granted END`;
  return [
    // Creates the row, or locks it.
    `INSERT INTO ${epoch} (id) VALUES (1) ${syntax.orUpdate('id', 'id')}`,
    `UPDATE ${epoch} SET started_by = '${nonce}' WHERE ${start.isNeeded}`,
    // MySQL assigns from left to right, so `number` comes last.
    `UPDATE ${epoch} SET aged_at = ${syntax.now}, client_stamp = ${Date.now()},
       age_ms = CASE WHEN ${isNew} THEN ${NEW_TABLES_AGE_MS} ELSE 0 END, granted = ${granted}, number = ${next}
     WHERE ${isOurs}`,
    ...server.raiseCounter('number', isOurs),
    // Voids every lease. This waits for the adds in flight, whose claims the next statement then sees.
    `DELETE FROM ${gates} WHERE ${hasStarted}`,
    `DELETE FROM ${claims} WHERE ${hasStarted}`,
    `DELETE FROM ${leases} WHERE expires_at > 0 AND ${hasStarted}`,
    // A copy may lack the counter of beats. An old beat above it would make every live lease look silent.
    `UPDATE ${leases} SET beat = 0 WHERE ${hasStarted}`,
    // Binds the epoch to this server.
    `INSERT INTO ${gates} (lease, min_seq, server)
     SELECT '', ${CLOSED_GATE}, ${server.identity} FROM ${epoch} WHERE ${isOurs}`,
  ];
}
