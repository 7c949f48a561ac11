// What passes between the client and the scripts. Tokens travel as text, since Lua's JSON would round them.

import type { PrimaryClient } from '../../clients/redis/primary.js';
import type { Script } from '../../clients/redis/scripts.js';
import { LockUsageError } from '../../errors.js';
import type { ClaimRef } from '../../store/contract.js';
import type { Heartbeat } from '../../store/failure-detector.js';
import { unknownFormat } from '../../store/format.js';
import { quote, reasonOf } from '../../util/text.js';
import type { NodeRequest } from '../redlock/node.js';
import { FORMAT } from './lua/header.js';

export const LOCK_PREFIX = 'lock:';
export const MARK_PREFIX = 'mark:';

/** A call with more items would stall the server. */
export const MAX_PER_CALL = 500;

export function hashKey(namespace: string): string {
  return `${namespace}:locks`;
}

type Answer = [state: 'held' | 'contested' | 'queued' | 'busy' | 'mismatch' | 'retry', value?: string, later?: number];
export type Notice = [seq: number, state: 'held' | 'contested' | 'revoked', token: string];

export interface Suspect extends Heartbeat {
  readonly id: string;
}

/** What each heartbeat says of the server. */
export interface ServerStatus {
  readonly epoch: string;
  /** The epoch is at least this old. */
  readonly ageMs: number;
  /** The default grace, as far as the server knows. */
  readonly graceMs: number;
  /** Before this heartbeat. */
  readonly longestLeaseMs: number;
  /** INFO is denied. */
  readonly infoDenied: boolean;
  readonly nowMicros: string;
}

/** The reply to any of a lease's scripts. */
export interface Reply {
  /** The server does not have the lease. */
  readonly ended?: true;
  /** A later call has run already, so this one did nothing. */
  readonly late?: true;
  readonly token?: string;
  readonly results?: Record<number, Answer>;
  readonly notices?: Notice[];
  readonly suspects?: Suspect[];
  readonly beat?: number;
  readonly counter?: string;
  /** The sweep found much garbage, and there may be more. */
  readonly sweepAgain?: true;
  readonly status?: ServerStatus;
  readonly serverId?: string;
  readonly holders?: string[];
  readonly marked?: boolean[];
  readonly revoked?: number[];
  readonly missing?: number[];
  readonly found?: [seq: number, field: string][];
}

/** Runs a script for no lease. */
export async function query<T>(client: PrimaryClient, script: Script, args: readonly unknown[] = []): Promise<T> {
  try {
    return JSON.parse((await client.run(script, [JSON.stringify(['', '', '0', args])])) as string) as T;
  } catch (error) {
    throw translateError(client, error);
  }
}

/** Redlock gives every node the same array of claims, one node after another. It is encoded once. */
function remembering<Claim>(encode: (claims: readonly Claim[]) => string): (claims: readonly Claim[]) => string {
  let last: readonly Claim[] | undefined;
  let text = '';
  return (claims) => {
    if (claims !== last) text = encode(claims);
    last = claims;
    return text;
  };
}

export function lockFields(claims: readonly ClaimRef[]): string[] {
  return claims.map(({ name }) => LOCK_PREFIX + name);
}

export const encodeRequests = remembering<NodeRequest>((requests) => {
  let highestTicket = 0;
  const entries = requests.map(({ seq, ticket = 0, mode, limit, mayQueue: queue, memo }) => {
    if (ticket > highestTicket) highestTicket = ticket;
    // The usual case has fewer pieces to join.
    if (mode === 'exclusive' && queue && ticket === 0) return `${seq} 0 exclusive 0 1 ${memo}`;
    return `${seq} ${ticket} ${mode} ${limit} ${queue ? 1 : 0} ${memo}`;
  });
  return JSON.stringify([lockFields(requests), entries, highestTicket]);
});

/** Two arguments: lock fields, and a seq and a space for each. */
export const encodeRefs = remembering<ClaimRef>(
  (claims) => `${JSON.stringify(lockFields(claims))},["${claims.map(({ seq }) => seq).join(' ","')} "]`,
);

export function translateError({ address }: PrimaryClient, error: unknown): unknown {
  const reason = reasonOf(error);
  if (reason.startsWith('FORMAT ')) {
    return unknownFormat(
      `Redis at ${address} keeps this namespace in format ${quote(reason.slice(7))}`,
      FORMAT,
      'namespace',
    );
  }
  if (reason.includes('WRONGTYPE')) {
    return new LockUsageError(`Redis at ${address} has other data at the namespace's key. Use another namespace.`);
  }
  return error;
}
