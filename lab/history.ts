// What a run records. Every time is from `now`.

import type { Mode } from '../src/index.js';

/** Milliseconds on the machine's monotonic clock, which all its processes share and no fault moves. */
export function now(): number {
  return Number(process.hrtime.bigint() / 1000n) / 1000;
}

/** One grant of one name. The client asks its library "do I hold it?" over and over, and records the answers. */
export interface Hold {
  readonly id: string;
  readonly client: string;
  readonly name: string;
  readonly mode: Mode;
  /** How many may hold a semaphore. */
  readonly limit?: number;
  readonly token?: number;
  /** Read after the grant, and before the first yes. */
  readonly from: number;
  /** Read before the last yes. So the library claimed the lock for at least the time from `from` to `until`. */
  until: number;
  /** When the first no came, if it came before the release. */
  lossSeenAt?: number;
}

/** Each account has a balance for each way of protecting it: not at all, by fencing token, by id check-and-set. */
export const GUARDS = ['none', 'token', 'id'] as const;
export type Guard = (typeof GUARDS)[number];

/** One attempt to read a balance, add 1 and write it back. */
export interface Deposit {
  readonly id: string;
  readonly hold: string;
  /** Of the lock, and of the account that it protects. */
  readonly name: string;
  readonly guard: Guard;
  /** When the read was answered. */
  readonly readAt: number;
  /** The deposit that had written the balance that this one read. */
  readonly builtOn?: string;
  /** When the write was sent. */
  writtenAt?: number;
  /** Missing if the client gave up before it wrote, or died before the answer. */
  outcome?: 'accepted' | 'refused';
}

/** A balance at the end of the run. */
export interface Balance {
  readonly name: string;
  readonly guard: Guard;
  readonly amount: number;
  /** The deposit that wrote it. */
  readonly writtenBy?: string;
}

/** Something that the lab did to a client or a server. */
export interface Incident {
  readonly lane: string;
  readonly label: string;
  /** The client stood still inside a deposit. */
  readonly isPause?: boolean;
  readonly from: number;
  until: number;
}

/** Starts the trouble that is recorded when the lock stops making progress. */
export const STALLED = 'stalled';

export interface History {
  readonly clients: string[];
  readonly servers: string[];
  readonly holds: Hold[];
  readonly deposits: Deposit[];
  readonly balances: Balance[];
  readonly incidents: Incident[];
  /** Crashes, stalls and left-over claims, in words. */
  readonly problems: string[];
}
