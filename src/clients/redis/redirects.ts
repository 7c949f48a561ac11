import { reasonOf } from '../../util/text.js';
import { type Address, showAddress } from '../url.js';
import type { ReconnectingConnection } from './connection.js';
import { type MapError, type Redirects, type ScriptCall, scriptSender } from './scripts.js';

interface AskOptions {
  key(): string;
  readonly mapError: MapError;
  /** Where this client reaches an announced node. Undefined unless it is a client of a cluster. */
  addressOf(announced: Address): Address | undefined;
  connect(at: Address): ReconnectingConnection;
}

/**
 * Follows ASK, by which a Cluster node says that its slot is migrating and that it does not have the key.
 *
 * Every call still goes to the slot's owner first. If the migration is called off, the owner serves the key again while
 * the target may too, so a client that stayed with the target would keep locks that nobody else can see.
 */
export class AskRedirects implements Redirects {
  readonly #options: AskOptions;
  #current:
    | { readonly at: Address; readonly connection: ReconnectingConnection; send(call: ScriptCall): void }
    | undefined;

  constructor(options: AskOptions) {
    this.#options = options;
  }

  follow(error: unknown, call: ScriptCall): boolean {
    const { key, mapError, addressOf, connect } = this.#options;
    const [, host = '', port] = /^ASK \d+ (.*):(\d+)$/.exec(reasonOf(error)) ?? [];
    const at = port && addressOf({ host, port: Number(port) });
    if (!at) return false;
    if (!this.#current || showAddress(this.#current.at) !== showAddress(at)) {
      this.#current?.connection.close();
      const connection = connect(at);
      this.#current = { at, connection, send: scriptSender(connection, key, mapError, 'asking') };
    }
    this.#current.send(call);
    return true;
  }

  end(): void {
    this.#current?.connection.close();
    this.#current = undefined;
  }
}
