import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import type { Connection, ConnectionOptions } from 'mysql2';
import { missingDriver } from '../../driver.js';
import { type ConnectHook, hooksOf, runHooks } from '../hooks.js';
import type { Dialer, ErrorKind, PooledConnection } from '../pool.js';
import type { MysqlSettings } from './settings.js';

/** Whatever the server's defaults, statements commit by themselves, take no gap locks and do not wait for long. */
const SESSION = `
  SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
  SET SESSION autocommit = 1, completion_type = 0, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
    time_zone = '+00:00', sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615,
    innodb_lock_wait_timeout = 4, lock_wait_timeout = 4`;

const TROUBLES: Record<number, ErrorKind> = {
  1044: 'credentials',
  1045: 'credentials',
  1049: 'no database',
  1064: 'unsupported',
  1130: 'credentials',
  1142: 'no right',
  1146: 'no table',
  1213: 'conflict',
  1665: 'unsupported',
  1698: 'credentials',
  1820: 'credentials',
  1862: 'credentials',
  3118: 'credentials',
  4151: 'credentials',
};

export async function mysqlDialer(read: () => MysqlSettings, pool?: EventEmitter): Promise<Dialer<MysqlConnection>> {
  const { default: driver } = await import('mysql2').catch(missingDriver('mysql2'));
  const ours: ConnectionOptions = {
    multipleStatements: true,
    rowsAsArray: true,
    trace: false,
    connectTimeout: 0,
    flags: ['-LOCAL_FILES'],
  };
  return {
    kind: 'mysql',
    dial: (onBreak) =>
      new MysqlConnection(driver.createConnection({ ...read(), ...ours }), hooksOf(pool, 'connection'), onBreak),
    classify: (error) => TROUBLES[errnoOf(error)],
  };
}

export function errnoOf(error: unknown): number {
  return Number((error as { errno?: unknown } | undefined)?.errno);
}

export class MysqlConnection implements PooledConnection {
  readonly ready: Promise<unknown>;
  readonly #connection: Connection & { stream: Socket };

  constructor(connection: Connection, hooks: ConnectHook[], onBreak: () => void) {
    this.#connection = connection as Connection & { stream: Socket };
    // A custom stream, such as an SSH channel, may be no socket.
    this.#connection.stream.unref?.();
    connection.on('error', onBreak);
    this.ready = this.#setUp(hooks);
  }

  async #setUp(hooks: ConnectHook[]): Promise<void> {
    await this.query(SESSION);
    if (hooks.length === 0) return;
    const database = this.#connection.escapeId(`${this.#connection.config.database}`);
    await runHooks(hooks, this.#connection, () => this.query('DO 0'));
    // A hook may choose a role, but not other tables than those of a client with the same settings and no hook.
    await this.query('SET NAMES utf8mb4 COLLATE utf8mb4_unicode_ci', SESSION, `USE ${database}`);
  }

  /** The result of the last statement. */
  query<Result>(...statements: string[]): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#connection.query(statements.join(';'), (error, results) => {
        if (error) reject(error);
        else resolve((statements.length > 1 ? (results as unknown[]).at(-1) : results) as Result);
      });
    });
  }

  /** Runs a statement that is prepared once for each connection. */
  execute<Result>(sql: string, values: (string | number)[]): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#connection.execute(sql, values, (error, result) => (error ? reject(error) : resolve(result as Result)));
    });
  }

  close(): void {
    // The goodbye keeps the server's log free of aborted connections.
    this.#connection.end(() => {});
    this.#connection.stream.destroy();
  }
}
