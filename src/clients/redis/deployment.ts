// What `PrimaryClient` needs from a driver and a deployment (one server, Sentinel or Cluster). A driver only opens
// plain connections. Its own reconnect, Sentinel and Cluster layers are bypassed, because they send commands twice,
// wait for ever on a frozen server, and keep the process alive.
//
// Settings are read from the caller's client at each dial, to pick up a rotated password or certificate. The database,
// the key prefix and the primary's name are read once: they say where the locks are, and a client that moved elsewhere
// would no longer exclude the others.

import { LockUsageError } from '../../errors.js';
import type { Address } from '../url.js';

/** One connection, which never reconnects and does not keep the process alive. */
export interface DriverConnection {
  /** Resolves once the connection is authenticated and has its database. */
  connect(): Promise<unknown>;
  send(name: string, args: readonly string[]): Promise<unknown>;
  subscribe(channel: string, onMessage: (message: string) => void): Promise<unknown>;
  unsubscribe(channel: string): Promise<unknown>;
  destroy(): void;
}

/** Makes a connection to `at`, or else to the driver's own address. `onBroken` may be called more than once. */
export type Dial = (at: Address | undefined, onBroken: (error: unknown) => void) => DriverConnection;

/** Finds which of several servers is the primary for one key. */
export interface PrimaryResolver {
  /** Whether a replaced primary keeps accepting writes, so that only polling detects a failover. */
  readonly needsPolling: boolean;
  resolve(): Promise<Address>;
  /** On Cluster: where this client reaches a node that a redirect names. */
  addressOf?(announced: Address): Address;
  close(): void;
}

export interface Deployment {
  /** For messages. It holds no password. */
  readonly address: string;
  readonly dial: Dial;
  /** The prefix that the client adds to `key`. Called before each attempt to connect, until it succeeds. */
  keyPrefix(key: string): Promise<string> | string;
  /** Absent for a single server. */
  resolver?(key: string, leaseMs: number): PrimaryResolver;
}

/** Turns the address that a server announces into the one at which this client reaches it. */
export type AddressMap = Record<string, Address> | ((address: string) => Address | null | undefined);

export function mapAddress(map: AddressMap | null | undefined, address: Address): Address {
  const announced = `${address.host}:${address.port}`;
  return (typeof map === 'function' ? map(announced) : map?.[announced]) ?? address;
}

/** A private member of the driver that should hold a setting is missing. A guess could put the locks elsewhere. */
export function unreadableSetting(driver: string, setting: string): LockUsageError {
  return new LockUsageError(
    `fencepost cannot read ${setting} from this version of ${driver}. Upgrade both packages, or connect with a URL.`,
  );
}

/** How long opening a connection may take. It is also the maximum stall timeout. */
export const CONNECT_TIMEOUT_MS = 2400;
