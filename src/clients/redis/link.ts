import { createHash } from 'node:crypto';

/** A Lua script, and the SHA-1 by which Redis caches it. */
export interface Script {
  readonly source: string;
  readonly sha: string;
}

export function defineScript(source: string): Script {
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/**
 * The way to the primary that has one key, whatever the driver and the deployment. It reconnects and follows failovers
 * by itself, and keeps no process alive.
 *
 * Calls reach the server in the order in which they were made, and none runs twice. Every call settles: it rejects
 * when the server cannot be reached or falls silent, and may then still take effect. Refused credentials reject with
 * `StoreUnavailableError`. An error reply rejects with an `Error` that has the server's text as its message.
 */
export interface Link {
  /** For messages. It holds no password. */
  readonly address: string;
  /** Runs a script with the link's key, after any key prefix, as KEYS[1]. Gives strings, numbers, null and arrays. */
  run(script: Script, args: readonly string[]): Promise<unknown>;
  /**
   * Listens for `PUBLISH` on the channel `KEYS[1] .. suffix`, until the result is called. `onReady` follows each
   * subscription and resubscription, since messages before it were missed. It never comes where pub/sub is denied.
   */
  subscribe(suffix: string, onMessage: (message: string) => void, onReady: () => void): () => void;
  /** Sends a command that a script cannot, such as CONFIG GET, to the same server. Replies are as in RESP2. */
  command(name: string, ...args: string[]): Promise<unknown>;
  /** Closes the link's connections at once, and rejects the calls under way. */
  close(): void;
}

export interface LinkSettings {
  /** The only key that the link's scripts touch. On Cluster it decides the node. */
  readonly key: string;
  /** The link gives up on a silent connection well within this time. */
  readonly leaseMs: number;
}

/** Rejects only for a missing driver. The link connects at its first call, so a server may be down at first. */
export type OpenLink = (settings: LinkSettings) => Promise<Link>;
