import type { Socket } from 'node:net';
import { promisify } from 'node:util';
import type { Client, ClientConfig } from 'pg';
import { LockUsageError } from '../../../errors.js';
import { ignore } from '../../../util/promises.js';
import { reasonOf } from '../../../util/text.js';
import { setTimeout } from '../../../util/timers.js';
import { loadDriver } from '../../driver.js';
import type { ErrorKind } from '../errors.js';
import type { Dialer, PooledConnection } from '../pool.js';
import { type HookSource, hooksOf, rejectSharedStream, runHooks } from '../settings.js';
import { codeOf, type Row } from '../statements.js';
import { TextQuery } from './query.js';

/** A pool's settings, or a URL's. */
export interface PostgresSettings extends ClientConfig {
  /** The URL's TLS parameters alone, for pg to interpret. */
  tlsUrl?: string;
  onConnect?(client: Client): unknown;
  verify?(client: Client, done: (error?: Error) => void): void;
}

/** A pool, or a URL's settings in the shape of one. */
export interface PostgresSource extends HookSource {
  readonly options: PostgresSettings;
  readonly Client?: typeof Client;
}

const ERROR_KINDS: Record<string, ErrorKind> = {
  '25006': 'read only',
  '28000': 'credentials',
  '28P01': 'credentials',
  '3D000': 'no database',
  '3F000': 'no database',
  '40001': 'conflict',
  '40P01': 'conflict',
  '42501': 'no privilege',
  '42883': 'no table',
  '42P01': 'no table',
};

/** Failures with no code of their own: PgBouncer's, and pg's when the server wants a password and there is none. */
const AUTH_FAILURE = /^(SASL|password) authentication failed|client password must be/;

const LOCK_TIMEOUT = '55P03';

const CANCEL_TIMEOUT_MS = 1000;

/** What pg has, but does not declare. */
type KeyedClient = Client & { processID: number; secretKey: number };
interface CancelConnection {
  readonly sslNegotiation?: string;
  requestSsl(): void;
  connect(portOrPath: number | string, host?: string): void;
  cancel(processID: number, secretKey: number): void;
}

/** `table` is any one of the store's tables, to check that the pool's hooks do not hide it. */
export async function postgresDialer(source: PostgresSource, table: string): Promise<Dialer<PostgresConnection>> {
  const Driver = source.rawListeners ? source.Client : loadDriver('pg').Client;
  if (!Driver) throw new LockUsageError('postgresStore cannot tell which Client this pool uses. Use connect(url).');
  return {
    dialect: 'postgres',
    dial: (onError) => new PostgresConnection(() => newClient(Driver, source.options), source, table, onError),
    classify,
  };
}

function classify(error: unknown): ErrorKind | undefined {
  if (AUTH_FAILURE.test(reasonOf(error))) return 'credentials';
  // A standby refuses even to read an unlogged table. The code is that of any unsupported feature.
  if (codeOf(error) === '0A000' && /during recovery/.test(reasonOf(error))) return 'read only';
  return ERROR_KINDS[codeOf(error)];
}

function newClient(Driver: typeof Client, settings: PostgresSettings): Client {
  rejectSharedStream(settings.stream ?? (settings as { connection?: unknown }).connection);
  let client: Client;
  try {
    client = new Driver(settings.tlsUrl ? { ...settings, ssl: tlsOf(Driver, settings) } : settings);
  } catch (error) {
    // The driver's message may quote the URL, or a key that was put where its path belongs.
    throw new LockUsageError(`pg cannot use these settings (${codeOf(error)}). Check those for TLS, and their files.`);
  }
  // pg refuses a `TextQuery` in pipeline mode.
  if (client.connection?.stream) return Object.assign(client, { pipeline: false });
  throw new LockUsageError("The store needs pg's JavaScript client: it cannot close a silent pg-native connection.");
}

/** How pg interprets the URL's `ssl` parameters, with their files as they are now. This client never connects. */
function tlsOf(Driver: typeof Client, { tlsUrl, ssl }: PostgresSettings): ClientConfig['ssl'] {
  const parsed = new Driver({ connectionString: tlsUrl }).ssl as ClientConfig['ssl'];
  if (parsed === undefined) throw new Error('pg does not show its TLS settings');
  // With no parameters, `parsed` comes from the environment, and ours replace it. A copy would lack pg's hidden key.
  return ssl && typeof parsed === 'object' && tlsUrl?.includes('ssl') ? Object.assign(parsed, ssl) : (ssl ?? parsed);
}

export class PostgresConnection implements PooledConnection {
  readonly ready: Promise<unknown>;
  /** A sign that transactions start at a higher isolation level than READ COMMITTED. */
  hasHadConflict = false;
  /** As given to `listen`, until the connection closes. */
  channel: string | undefined;
  /** Whether it is to go on listening. A change goes with the next query. */
  wantsNotices = false;
  readonly #client: KeyedClient;
  readonly #newClient: () => Client;
  /** Whether the server may be running a statement. It stays set if the connection breaks under one. */
  #isRunning = false;
  /** Undefined if it cannot listen. */
  #isListening: boolean | undefined;

  constructor(newClient: () => Client, source: PostgresSource, table: string, onError: () => void) {
    const client = newClient();
    this.#client = client as KeyedClient;
    this.#newClient = newClient;
    client.on('error', onError);
    this.ready = this.#connect(source, table);
    // A custom stream may not be a socket.
    (client.connection.stream as Partial<Socket>).unref?.();
  }

  /** Takes the same steps as the pool does with a new client. */
  async #connect(source: PostgresSource, table: string): Promise<void> {
    const settings = source.options;
    await this.#client.connect();
    await settings.onConnect?.(this.#client);
    const hooks = hooksOf(source, 'connect');
    if (hooks.length === 0 && !settings.verify) return;
    const tableOid = async (): Promise<unknown> =>
      (await this.query(`SELECT to_regclass(${this.#client.escapeLiteral(table)})::oid`))[0]?.[0];
    const before = await tableOid().catch(ignore);
    const [[searchPath] = []] = await this.query('SHOW search_path');
    await runHooks(hooks, this.#client, () => this.query('SELECT 1'));
    if (settings.verify) await promisify(settings.verify).call(settings, this.#client);
    // Version 0.1 runs no listeners, and must find the same tables. A listener's SET ROLE can still change "$user".
    await this.query(`SELECT set_config('search_path', ${this.#client.escapeLiteral(String(searchPath))}, false)`);
    if (before && before !== (await tableOid())) {
      throw new LockUsageError(
        `The pool's connect listener or verify option leads away from the existing lock table ${table}, so two clients could hold one lock. Name the schema with the option schema.`,
      );
    }
  }

  /** The statements are one transaction, which the server ends by itself. Gives the rows of the last. */
  query(text: string): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      this.#isRunning = true;
      const query = new TextQuery(this.#changeOfSubscription() + text, (error, rows = []) => {
        // Only the server's own errors have a severity.
        this.#isRunning = error !== null && !('severity' in error);
        if (error && ERROR_KINDS[codeOf(error)] === 'conflict') this.hasHadConflict = true;
        if (error) reject(error);
        else resolve(rows);
      });
      this.#client.query(query);
    });
  }

  /** Listens on this channel alone, and sends an empty message to show that it works. */
  async listen(channel: string, onMessage: (payload: string | undefined) => void): Promise<void> {
    [this.channel, this.wantsNotices, this.#isListening] = [channel, true, undefined];
    // A pooler reports a false process id. Behind one, do not listen: notices would go to the backend's next user.
    const [backend] = await this.query('SELECT pg_backend_pid()');
    if (Number(backend?.[0]) !== this.#client.processID) return;
    this.#client.removeAllListeners('notification').on('notification', ({ payload }) => onMessage(payload));
    await this.query(`UNLISTEN *; LISTEN "${channel}"; NOTIFY "${channel}"`).then(() => {
      this.#isListening = true;
    }, ignore);
  }

  get hasPendingListen(): boolean {
    return this.wantsNotices && this.#isListening === false;
  }

  /** Statements to go before a query. LISTEN commits first, so that a notice follows any change that the query misses. */
  #changeOfSubscription(): string {
    if (this.#isListening !== !this.wantsNotices) return '';
    this.#isListening = this.wantsNotices;
    return this.wantsNotices ? `LISTEN "${this.channel}"; BEGIN; COMMIT; ` : 'UNLISTEN *; ';
  }

  recover(error: unknown): boolean {
    return codeOf(error) === LOCK_TIMEOUT || classify(error) === 'conflict';
  }

  close(): void {
    this.channel = undefined;
    const disconnect = (): void => {
      this.#client.end(ignore);
      this.#client.connection.stream.destroy();
    };
    // A pooler passes a cancel request on only while its client is connected.
    if (this.#isRunning) this.#cancel().then(disconnect, disconnect);
    else disconnect();
  }

  /**
   * A backend does not notice that its client has gone while it waits, and no server-side timeout ends the wait for a
   * synchronous standby. A cancel request does, and a full server takes it too. The statement may commit all the same.
   */
  async #cancel(): Promise<void> {
    const { host, port, ssl, processID, secretKey } = this.#client;
    const connection = this.#newClient().connection as Client['connection'] & CancelConnection;
    await new Promise((resolve) => {
      setTimeout(resolve, CANCEL_TIMEOUT_MS).unref();
      connection.on('error', resolve).on('end', resolve);
      if (ssl && connection.sslNegotiation !== 'direct') connection.on('connect', () => connection.requestSsl());
      connection.on(ssl ? 'sslconnect' : 'connect', () => connection.cancel(processID, secretKey));
      if (host.startsWith('/')) connection.connect(`${host}/.s.PGSQL.${port}`);
      else connection.connect(port, host);
      (connection.stream as Partial<Socket>).unref?.();
    });
    connection.stream.destroy();
  }
}
