import { TABLE_OPTIONS } from '../../../clients/sql/mysql/connection.js';
import { FORMAT, type Tables } from '../layout.js';
import { insertBucketRows } from './buckets.js';

/** MariaDB has no `server_uuid`, and skips this comment. */
export const IDENTITY = "CONCAT_WS(' ', @@global.server_id, @@hostname, @@port /*!80000 , @@server_uuid */)";

export const NOW = 'ROUND(UNIX_TIMESTAMP(NOW(3)) * 1000)';

export function mysqlTables(tables: Tables): string[] {
  const { claims, leases, gates, marks, epoch, format, named } = tables;
  return [
    `CREATE TABLE IF NOT EXISTS ${claims} (
      lease CHAR(24) NOT NULL,
      seq BIGINT NOT NULL,
      name VARBINARY(512) NOT NULL,
      mode TINYINT NOT NULL,
      token BIGINT NOT NULL AUTO_INCREMENT,
      capacity BIGINT NOT NULL,
      weight BIGINT NOT NULL DEFAULT 1,
      waits TINYINT NOT NULL DEFAULT 0,
      memo VARBINARY(1024) NOT NULL,
      since BIGINT NOT NULL,
      PRIMARY KEY (lease, seq),
      KEY queues (name, mode, token),
      KEY tokens (token)
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${leases} (
      id CHAR(24) PRIMARY KEY,
      label BLOB NOT NULL,
      lease_ms BIGINT NOT NULL,
      beat BIGINT NOT NULL AUTO_INCREMENT,
      renewed_at BIGINT NOT NULL,
      client_stamp BIGINT NOT NULL,
      ended TINYINT NOT NULL,
      revoked MEDIUMTEXT NOT NULL,
      origin CHAR(24) NOT NULL DEFAULT '',
      epoch BIGINT NOT NULL DEFAULT 0,
      observed_at BIGINT,
      observed_stamp BIGINT,
      ttl_ms BIGINT NOT NULL DEFAULT 0,
      expires_at BIGINT NOT NULL DEFAULT 0,
      KEY beats (beat),
      KEY origins (origin),
      KEY lengths (epoch, lease_ms),
      KEY sweeps (expires_at, beat)
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${gates} (
      lease CHAR(24) PRIMARY KEY,
      min_seq BIGINT NOT NULL,
      server VARBINARY(512) NOT NULL DEFAULT ''
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${marks} (
      name VARBINARY(512) PRIMARY KEY,
      expires_at BIGINT NOT NULL,
      result MEDIUMBLOB,
      KEY expiry (expires_at)
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${epoch} (
      id INT PRIMARY KEY,
      number BIGINT NOT NULL DEFAULT 0,
      started_by CHAR(24) NOT NULL DEFAULT '',
      granted BIGINT NOT NULL DEFAULT 0,
      age_ms BIGINT NOT NULL DEFAULT 0,
      aged_at BIGINT NOT NULL DEFAULT 0,
      client_stamp BIGINT NOT NULL DEFAULT 0
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${named('buckets')} (id INT PRIMARY KEY) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${format} (version INT PRIMARY KEY) ${TABLE_OPTIONS}`,
  ];
}

export function mysqlSchema(tables: Tables): string[] {
  return [...mysqlTables(tables), ...mysqlRows(tables)];
}

/** The format's row comes last, because it tells other clients that all is ready. Another format's row stays alone. */
export function mysqlRows({ format, named }: Tables): string[] {
  return [
    insertBucketRows(named('buckets')),
    `INSERT IGNORE INTO ${format} SELECT ${FORMAT} FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM ${format})`,
  ];
}
