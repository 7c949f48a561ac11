import type { Client, ClientConfig, QueryArrayResult } from 'pg';
import { missingDriver } from '../../../clients/driver.js';
import { LockUsageError } from '../../../errors.js';
import { ignore } from '../../../util/promises.js';
import { reasonOf } from '../../../util/text.js';
import type { Row } from '../database.js';
import type { Dialer, Trouble, Wire } from '../wires.js';

/** A pool's settings. */
export type PostgresSettings = ClientConfig & { onConnect?(client: Client): unknown };

const TROUBLES: Record<string, Trouble> = {
  '28000': 'credentials',
  '28P01': 'credentials',
  '3D000': 'no database',
  '40001': 'conflict',
  '40P01': 'conflict',
  '42501': 'no right',
  '42883': 'no table',
  '42P01': 'no table',
};

/** Refusals with no code of their own: PgBouncer's, and pg's when the server wants a password and there is none. */
const REFUSAL = /^(SASL|password) authentication failed|client password must be/;

/** Leaves every value as text, whatever parsers the application has set. */
const AS_TEXT = { getTypeParser: () => (text: string) => text } as ClientConfig['types'];

export async function postgresDialer(settings: PostgresSettings): Promise<Dialer<PostgresWire>> {
  const { default: driver } = await import('pg').catch(missingDriver('pg'));
  const newClient = (): Client => {
    try {
      return new driver.Client(settings);
    } catch (error) {
      // The driver's message may quote the URL, or a key that was put where its path belongs.
      throw new LockUsageError(
        `pg cannot use these settings (${codeOf(error)}). Check those for TLS, and their files.`,
      );
    }
  };
  return {
    kind: 'postgres',
    dial: (onBreak) => new PostgresWire(newClient(), settings, onBreak),
    troubleOf: (error) => TROUBLES[codeOf(error)] ?? (REFUSAL.test(reasonOf(error)) ? 'credentials' : undefined),
  };
}

export function codeOf(error: unknown): string {
  return String((error as { code?: unknown } | undefined)?.code ?? 'invalid');
}

export class PostgresWire implements Wire {
  readonly ready: Promise<unknown>;
  /** A sign that transactions start at a higher isolation level than READ COMMITTED. */
  hasHadConflict = false;
  readonly #client: Client & { unref(): void; processID: number };
  #channel: string | undefined;

  constructor(client: Client, settings: PostgresSettings, onBreak: () => void) {
    this.#client = client as Client & { unref(): void; processID: number };
    client.on('error', onBreak);
    this.ready = client.connect().then(() => settings.onConnect?.(client));
    this.#client.unref();
  }

  /** The statements are one transaction, which the server ends by itself. Gives the rows of the last. */
  query(text: string): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      this.#client.query({ text, rowMode: 'array', types: AS_TEXT }, (error, results) => {
        if (error && TROUBLES[codeOf(error)] === 'conflict') this.hasHadConflict = true;
        if (error) reject(error);
        else resolve(((Array.isArray(results) ? results.at(-1) : results) as QueryArrayResult).rows);
      });
    });
  }

  /** Listens on this channel alone. Does nothing if it has already. */
  async listen(channel: string, onMessage: (payload: string | undefined) => void): Promise<void> {
    if (this.#channel === channel) return;
    this.#channel = channel;
    // A pooler makes up the process id. Behind one, the notifications would go to whoever has the backend next.
    const [backend] = await this.query('SELECT pg_backend_pid()');
    if (Number(backend?.[0]) !== this.#client.processID) return;
    this.#client.removeAllListeners('notification').on('notification', ({ payload }) => onMessage(payload));
    await this.query(`UNLISTEN *; LISTEN "${channel}"`).catch(ignore);
  }

  close(): void {
    this.#client.end(ignore);
    this.#client.connection.stream.destroy();
  }
}
