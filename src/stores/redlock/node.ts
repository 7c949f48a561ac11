// What Redlock needs of one server. These are interfaces so that the simulation can stand in for Redis.

import type { ClaimRef, ClaimRequest } from '../../store/contract.js';
import type { ClaimResult } from '../redis/protocol.js';
import type { RedisSession, SessionListener } from '../redis/session.js';

export interface NodeRequest extends ClaimRequest {
  /** Orders waiters in the same way on every node, and proposes the token. */
  readonly ticket?: number;
}

export interface ClaimUpdate extends ClaimRef {
  /** Gives up a grant whose token is at most this. The node's next grant has a higher one. */
  readonly yieldUpTo?: number;
  /** Records this as the token of the grant. */
  readonly token?: number;
  /** The claim holds the lock on a quorum, so if it waits on this node it goes ahead of every ticket. */
  readonly isHeld?: boolean;
}

export interface NodeSessionListener extends SessionListener {
  /** On this node, the claim waits for a detached lease, or was refused because of one. */
  blockedByDetached(seq: number, leaseId: string): void;
}

/** A claim that a node has granted on a semaphore. */
export interface Grant {
  /** `TICKET-LEASE`, which identifies a claim in the same way on every node. */
  readonly id: string;
  readonly ticket: number;
  readonly limit: number;
  readonly weight: number;
}

/** A semaphore's holders on one node. */
export interface Holders {
  readonly weight: number;
  /** At most the limit of each. */
  readonly smallestLimit: number;
  /** Equal on nodes with the same holders. */
  readonly digest: string;
  /** Left out if they are many, unless it was asked for. */
  readonly grants?: readonly Grant[] | undefined;
}

type LeaseMethod = 'renew' | 'reclaim' | 'graceLeftMs' | 'stop' | 'close';
type ClaimMethod = 'listen' | 'recheckMs' | 'remove' | 'detach' | 'adopt' | 'markByVersion' | 'marked';

/** A lease on one node. Like an add, an update that fails may still take effect, but not after a later one has. */
export interface NodeSession extends Pick<RedisSession, LeaseMethod | ClaimMethod> {
  /** Equal for two addresses of one server. */
  readonly serverId: string;
  /** The node's time at the last heartbeat. */
  readonly clockMicros: number;
  /** The highest token or ticket that the node has reported. */
  readonly counter: number;
  /** `previous` is the last session on this node, which has ended. */
  open(previous?: NodeSession | RedisSession): Promise<void>;
  add(requests: readonly NodeRequest[]): Promise<ClaimResult[]>;
  check(claims: readonly ClaimUpdate[]): Promise<ClaimResult[]>;
  holders(names: readonly string[], withGrants: boolean): Promise<Holders[]>;
  /** Removes the claim of a detached lease, if the node has it. */
  discard(name: string, leaseId: string): Promise<unknown>;
}

export interface Node {
  readonly address: string;
  /** `id` starts with the lease's id, has only letters and digits, and is never reused. */
  session(id: string, listener: NodeSessionListener): NodeSession;
}
