import type { ConnectionPool } from '../../../clients/sql/pool.js';
import type { PostgresConnection } from '../../../clients/sql/postgres/connection.js';
import { ignore, SingleFlight } from '../../../util/promises.js';
import type { Notices } from '../database.js';

/** The channel is the lease's id. It listens on the connection that stays open, where renewals would expose a break. */
export class PostgresNotices implements Notices {
  haveArrived = false;
  readonly #pool: ConnectionPool<PostgresConnection>;
  readonly #channel: string;
  readonly #onNotice: (seq: number) => void;
  readonly #subscribing = new SingleFlight();
  #connection: PostgresConnection | undefined;

  constructor(pool: ConnectionPool<PostgresConnection>, leaseId: string, onNotice: (seq: number) => void) {
    this.#pool = pool;
    this.#channel = leaseId;
    this.#onNotice = onNotice;
  }

  listen(): void {
    if (this.#want(true)?.hasPendingListen === false || this.#subscribing.current) return;
    void this.#subscribing.run(() =>
      this.#pool.use((connection) => this.#subscribe(connection), 'first').catch(ignore),
    );
  }

  listenWithNextCall(): void {
    if (!this.#want(true)) this.listen();
  }

  unlistenWithNextCall(): void {
    this.#want(false);
  }

  /** Gives the connection, unless it has closed or serves another lease. */
  #want(isWanted: boolean): PostgresConnection | undefined {
    if (this.#connection?.channel !== this.#channel) return undefined;
    this.#connection.wantsNotices = isWanted;
    return this.#connection;
  }

  async #subscribe(connection: PostgresConnection): Promise<void> {
    this.#connection = connection;
    if (connection.channel === this.#channel) {
      if (connection.hasPendingListen) await connection.query('');
      return this.#onNotice(0);
    }
    await connection.listen(this.#channel, (payload) => {
      this.haveArrived = true;
      this.#onNotice(Number(payload));
    });
  }
}
