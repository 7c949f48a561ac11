import { TABLE_OPTIONS } from '../../../clients/sql/mysql/connection.js';
import { BUCKETS, FORMAT, type Tables } from '../layout.js';

export function mysqlSchema(tables: Tables): string[] {
  const { claims, leases, gates, marks, format, named } = tables;
  return [
    `CREATE TABLE IF NOT EXISTS ${claims} (
      lease CHAR(24) NOT NULL,
      seq BIGINT NOT NULL,
      name VARBINARY(512) NOT NULL,
      mode TINYINT NOT NULL,
      token BIGINT NOT NULL AUTO_INCREMENT,
      slots BIGINT NOT NULL,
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
      owner_stamp BIGINT NOT NULL,
      ended TINYINT NOT NULL,
      revoked MEDIUMTEXT NOT NULL,
      KEY beats (beat)
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${gates} (
      lease CHAR(24) PRIMARY KEY,
      floor_seq BIGINT NOT NULL
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${marks} (
      name VARBINARY(512) PRIMARY KEY,
      expires_at BIGINT NOT NULL,
      KEY expiry (expires_at)
    ) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${named('buckets')} (id INT PRIMARY KEY) ${TABLE_OPTIONS}`,
    `CREATE TABLE IF NOT EXISTS ${format} (version INT PRIMARY KEY) ${TABLE_OPTIONS}`,
    ...mysqlRows(tables),
  ];
}

/** The format's row comes last, because it tells other clients that all is ready. */
export function mysqlRows({ format, named }: Tables): string[] {
  const buckets = Array.from({ length: BUCKETS }, (_, id) => `(${id})`);
  return [
    `INSERT IGNORE INTO ${named('buckets')} VALUES ${buckets}`,
    `INSERT IGNORE INTO ${format} VALUES (${FORMAT})`,
  ];
}
