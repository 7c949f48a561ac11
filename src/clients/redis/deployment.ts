// What a link needs of a driver and of a deployment. A driver only opens plain connections. Its own reconnecting,
// Sentinel and Cluster layers are left out, because they send commands twice, wait for ever on a frozen server, and
// keep the process alive.
//
// Settings are read from the caller's client at each dial, so that a rotated password or certificate is picked up. The
// database, the key prefix and the primary's name are read once: they say where the locks are, and a client that moved
// to another place would no longer exclude the rest.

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

/** Makes a wire to `at`, or else to the driver's own address. `onBroken` may be called more than once. */
export type Dial = (at: Address | undefined, onBroken: (error: unknown) => void) => DriverConnection;

/** Knows which of several servers is the primary for one key. */
export interface PrimaryResolver {
  /** Whether a deposed primary goes on taking writes, so that only asking again tells of a failover. */
  readonly needsPolling: boolean;
  resolve(): Promise<Address>;
  close(): void;
}

export interface Deployment {
  /** For messages. It holds no password. */
  readonly address: string;
  readonly dial: Dial;
  /** What the client puts before `key`. Asked before each attempt to connect, until it has answered. */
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

/** For a setting that a driver shows only in a private member, when that is missing. A guess could split the locks. */
export function unreadableSetting(driver: string, setting: string): LockUsageError {
  return new LockUsageError(
    `fencepost cannot read ${setting} from this version of ${driver}. Upgrade both packages, or connect with a URL.`,
  );
}

/** How long opening a connection may take, and the longest silence that an open one is allowed. */
export const CONNECT_TIMEOUT_MS = 2400;
