import { type ConnectionOptions, ReconnectingConnection } from './connection.js';
import type { DriverConnection } from './deployment.js';

interface Listener {
  onMessage(message: string): void;
  onReady(): void;
}

const LEAST_PING_GAP_MS = 1000;

/** Subscriptions, one for each channel, on a connection of their own that opens with the first. */
export class Subscriber {
  readonly #line: ReconnectingConnection;
  readonly #key: () => string;
  readonly #listeners = new Map<string, Listener>();
  readonly #pinger: NodeJS.Timeout;

  /** Each channel is named by the key and a suffix. */
  constructor(options: ConnectionOptions, key: () => string) {
    this.#key = key;
    this.#line = new ReconnectingConnection({
      ...options,
      onConnect: (wire) => {
        for (const suffix of this.#listeners.keys()) this.#join(wire, suffix);
      },
    });
    // Nothing else is sent on this connection, so nothing else would show that it has gone silent.
    const ping = (): unknown => this.#line.wire && this.#line.send('ping', []).catch(() => {});
    this.#pinger = setInterval(ping, Math.max(options.leaseMs / 2, LEAST_PING_GAP_MS)).unref();
  }

  subscribe(suffix: string, listener: Listener): () => void {
    this.#listeners.set(suffix, listener);
    if (this.#line.wire) this.#join(this.#line.wire, suffix);
    else this.#line.open();
    return () => {
      if (this.#listeners.get(suffix) !== listener) return;
      this.#listeners.delete(suffix);
      this.#line.wire?.unsubscribe(this.#key() + suffix).catch(() => {});
    };
  }

  reconnect(): void {
    this.#line.drop(new Error('The primary may have changed.'));
  }

  close(): void {
    clearInterval(this.#pinger);
    this.#listeners.clear();
    this.#line.close();
  }

  #join(wire: DriverConnection, suffix: string): void {
    wire
      .subscribe(this.#key() + suffix, (message) => this.#listeners.get(suffix)?.onMessage(message))
      .then(
        () => this.#listeners.get(suffix)?.onReady(),
        // Where pub/sub is denied, waiters poll. A broken connection subscribes again when it is mended.
        () => {},
      );
  }
}
