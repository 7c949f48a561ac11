import { randomId } from '../../../store/random-id.js';
import { FORMAT, type Tables } from '../layout.js';

/**
 * The data that must survive a power cut. Like the queue's schema, it also restores rows that were deleted. Tokens start
 * at the clock, in microseconds, which is above those of any file that was here before.
 */
export function mainSchema({ format, marks, named }: Tables): string {
  return `
    CREATE TABLE IF NOT EXISTS ${marks} (name BLOB PRIMARY KEY, expires_at INTEGER NOT NULL, result BLOB) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS ${named('byexpiry')} ON ${marks} (expires_at);
    CREATE TABLE IF NOT EXISTS ${named('ceiling')} (token);
    CREATE TABLE IF NOT EXISTS ${named('identity')} (id);
    CREATE TABLE IF NOT EXISTS ${format} AS SELECT ${FORMAT} AS version;
    INSERT INTO ${named('ceiling')} SELECT ${Date.now() * 1000} WHERE NOT EXISTS (SELECT 1 FROM ${named('ceiling')});
    INSERT INTO ${named('identity')} SELECT '${randomId()}' WHERE NOT EXISTS (SELECT 1 FROM ${named('identity')});
    INSERT INTO ${format} SELECT ${FORMAT} WHERE NOT EXISTS (SELECT 1 FROM ${format})`;
}

/** The data that is obsolete after a reboot, but for detached leases. */
export function queueSchema({ claims, leases, gates, named }: Tables): string {
  return `
    CREATE TABLE IF NOT EXISTS ${claims} (
      lease TEXT, seq INTEGER, name BLOB, mode INTEGER, token INTEGER, capacity INTEGER, memo BLOB, since INTEGER,
      weight INTEGER DEFAULT 1, waits INTEGER DEFAULT 0,
      PRIMARY KEY (lease, seq)
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS ${named('queues')} ON ${claims} (name, mode, token);
    CREATE TABLE IF NOT EXISTS ${leases} (
      id TEXT PRIMARY KEY, label BLOB, lease_ms INTEGER, beat INTEGER, renewed_at INTEGER, client_stamp INTEGER,
      ended INTEGER, revoked TEXT, origin TEXT DEFAULT '', epoch INTEGER DEFAULT 0, observed_at INTEGER,
      observed_stamp INTEGER, ttl_ms INTEGER DEFAULT 0, expires_at INTEGER DEFAULT 0
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS ${named('beats')} ON ${leases} (beat);
    CREATE INDEX IF NOT EXISTS ${named('sweeps')} ON ${leases} (expires_at, beat);
    CREATE TABLE IF NOT EXISTS ${gates} (lease TEXT PRIMARY KEY, min_seq INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS ${named('counter')} (token);
    INSERT INTO ${named('counter')} SELECT (SELECT coalesce(max(token), 0) FROM ${claims})
    WHERE NOT EXISTS (SELECT 1 FROM ${named('counter')})`;
}
