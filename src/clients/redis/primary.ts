import { LockError, LockUsageError, StoreUnavailableError } from '../../errors.js';
import { reasonOf } from '../../util/text.js';
import type { Address } from '../url.js';
import { showAddress } from '../url.js';
import { ReconnectingConnection } from './connection.js';
import type { Deployment, PrimaryResolver } from './deployment.js';
import { isDenied, isNotPrimary } from './errors.js';
import type { Script } from './scripts.js';
import { ScriptRunner } from './scripts.js';
import { Subscriber } from './subscriber.js';

export interface PrimarySettings {
  /** The only key that the link's scripts touch. On Cluster it decides the node. */
  readonly key: string;
  /** The link gives up on a silent connection well within this time. */
  readonly leaseMs: number;
}

/** Rejects only for a missing driver. The link connects at its first call, so a server may be down at first. */
export type OpenPrimary = (settings: PrimarySettings) => Promise<PrimaryClient>;

export function primaryOpener(deploy: () => Promise<Deployment>): OpenPrimary {
  return async (settings) => new PrimaryClient(await deploy(), settings);
}

/**
 * The way to the primary that has one key, whatever the driver and the deployment. It reconnects and follows failovers
 * by itself, and keeps no process alive.
 *
 * Calls reach the server in the order in which they were made, and none runs twice. Every call settles: it rejects
 * when the server cannot be reached or falls silent, and may then still take effect. Refused credentials reject with
 * `StoreUnavailableError`. An error reply rejects with an `Error` that has the server's text as its message.
 */
export class PrimaryClient {
  readonly address: string;
  readonly #deployment: Deployment;
  readonly #settings: PrimarySettings;
  readonly #connection: ReconnectingConnection;
  readonly #scripts: ScriptRunner;
  readonly #subscriber: Subscriber;
  /** With its prefix. Set before the first dial, like the finder and the watch. */
  #key: string | undefined;
  #resolver: PrimaryResolver | undefined;
  #pollTimer: NodeJS.Timeout | undefined;
  #primary: Address | undefined;
  #closed = false;

  constructor(deployment: Deployment, settings: PrimarySettings) {
    this.address = deployment.address;
    this.#deployment = deployment;
    this.#settings = settings;
    const key = (): string => this.#key as string;
    const shared = { address: `Redis at ${this.address}`, leaseMs: settings.leaseMs, dial: deployment.dial };
    this.#subscriber = new Subscriber(
      { ...shared, resolveAddress: () => this.#primary ?? this.#resolvePrimary() },
      key,
    );
    let connections = 0;
    this.#connection = new ReconnectingConnection({
      ...shared,
      resolveAddress: async () => {
        this.#primary = await this.#resolvePrimary();
        return this.#primary;
      },
      onConnect: () => {
        if (connections++ > 0) this.#subscriber.reconnect();
      },
    });
    this.#scripts = new ScriptRunner(this.#connection, key, (error) => this.#onScriptError(error));
  }

  run(script: Script, args: readonly string[]): Promise<unknown> {
    return this.#scripts.run(script, args);
  }

  subscribe(suffix: string, onMessage: (message: string) => void, onReady: () => void): () => void {
    return this.#subscriber.subscribe(suffix, { onMessage, onReady });
  }

  command(name: string, ...args: string[]): Promise<unknown> {
    return this.#connection.send(name, args);
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#pollTimer);
    this.#connection.close();
    this.#subscriber.close();
    this.#resolver?.close();
  }

  async #resolvePrimary(): Promise<Address | undefined> {
    if (this.#key === undefined) {
      const { key, leaseMs } = this.#settings;
      const prefix = await this.#deployment.keyPrefix(key);
      if (this.#closed) return undefined;
      this.#key ??= prefix + key;
      this.#resolver ??= this.#deployment.resolver?.(this.#key, leaseMs);
      if (this.#resolver?.needsPolling)
        this.#pollTimer ??= setInterval(() => this.#checkForFailover(), leaseMs / 4).unref();
    }
    return this.#resolver?.resolve();
  }

  #onScriptError(error: unknown): unknown {
    if (error instanceof LockError) return error;
    const reason = reasonOf(error);
    if (isDenied(error)) {
      return new StoreUnavailableError(`The ACL of Redis at ${this.address} denies what locks need: ${reason}`);
    }
    if (reason.startsWith('MOVED') && !this.#resolver) {
      return new LockUsageError(
        `Redis at ${this.address} is part of a cluster. Use a redis+cluster:// URL, or a cluster client.`,
      );
    }
    // This serves a single address too, where a provider fails over by pointing the name at another server.
    if (isNotPrimary(error) && this.#connection.current) this.#connection.reconnect(new Error(reason));
    return error;
  }

  async #checkForFailover(): Promise<void> {
    const primary = await this.#resolver?.resolve().catch(() => undefined);
    if (!primary || !this.#primary || showAddress(primary) === showAddress(this.#primary)) return;
    this.#primary = undefined;
    this.#connection.reconnect(new Error(`The primary has moved to ${showAddress(primary)}.`));
  }
}
