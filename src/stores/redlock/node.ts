// What the Redis store and Redlock need of one server. It names nothing of Redis, so that a simulation can stand in.

import type { ClaimRef, ClaimRequest, Mark } from '../../store/contract.js';

export interface NodeRequest extends ClaimRequest {
  /** Orders waiters in the same way on every node, and proposes the token. Without one, arrival orders them. */
  readonly ticket?: number;
}

export interface ClaimUpdate extends ClaimRef {
  /** Gives back a grant whose token is at most this. The node's next grant has a higher one. */
  readonly yieldUpTo?: number;
  /** Records this as the token of the grant. */
  readonly token?: number;
  /** Other nodes have made it a holder, so if it waits here it goes before every ticket. */
  readonly isHeld?: boolean;
}

/**
 * What one node says of a claim. `value` is the token if `held` or `contested` (held, with an earlier ticket waiting),
 * and the other limit if `mismatch`. If `busy`, it is 0 unless a holder has a later ticket, and then equal on nodes
 * where the same holders are in the way. `retry` means that the node does not have the claim.
 */
export interface NodeResult {
  readonly state: 'held' | 'contested' | 'queued' | 'busy' | 'mismatch' | 'retry';
  readonly value: number;
  /** If `busy`: how many holders have later tickets, unless none has. */
  readonly later?: number | undefined;
}

export interface SessionListener {
  granted(seq: number, verdict: NodeResult): void;
  revoked(seq: number): void;
  /** The node did not have a claim that a renewal looked for. */
  missing(seq: number): void;
  /** Some of the session's claims on the node, wanted or not. One that is revoked or blocks others is soon among them. */
  found(claims: readonly ClaimRef[]): void;
  ended(): void;
}

/**
 * A lease on one node. Calls that succeed took effect in the order made. An add or amendment that fails may still take
 * effect, but not after a later one has. The listener hears `ended` before the call that found it out is answered.
 */
export interface NodeSession {
  /** Equal for two addresses of one server. */
  readonly serverId: string;
  /** The node's time at the last heartbeat. */
  readonly clockMicros: number;
  /** The highest token or ticket that the node has shown. */
  readonly counter: number;
  open(): Promise<void>;
  /** Also looks for the `expected` claims, at most `MOST_PER_CALL`. */
  renew(expected: readonly ClaimRef[]): Promise<boolean>;
  graceLeftMs(): number;
  /** Asks for wake-ups from now on. */
  listen(): void;
  recheckMs(): number;
  add(bids: readonly NodeRequest[]): Promise<NodeResult[]>;
  check(claims: readonly ClaimUpdate[]): Promise<NodeResult[]>;
  /** `isUncertain` also refuses every earlier add that has not yet arrived. */
  remove(claims: readonly ClaimRef[], isUncertain: boolean): Promise<unknown>;
  /** For each name, its holders as `TICKET-LEASE`, which names a claim in the same way on every node. */
  holders(names: readonly string[]): Promise<string[][]>;
  mark(marks: readonly Mark[]): Promise<void>;
  marked(names: readonly string[]): Promise<boolean[]>;
  close(claims: readonly ClaimRef[]): Promise<void>;
}

export interface Node {
  readonly address: string;
  /** `id` starts with the lease's, has only letters and digits, and is never used again. */
  session(id: string, listener: SessionListener): NodeSession;
}
