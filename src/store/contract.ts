// The seam between the core and a store. A store only moves claims. Validation, deadlines, retries, renewal and
// batching are the core's.
//
// Tokens must rise: an exclusive grant's token is a safe integer greater than that of every earlier grant of the name,
// across release, eviction, clean-up and a restart of the server. A store whose server forgets holders in normal
// operation, as Redis does at a restart, must then grant nothing until their leases have run out.
//
// Errors: a LockError is final and reaches callers at once (refused credentials, an unknown format version). Any other
// error means "no usable answer; the call may still take effect", and the core tries again. None may hold a password.
//
// A store reconnects by itself, gives up on a silent connection by itself, and unrefs every socket and timer that it
// opens: the core keeps the process alive while there is a reason to.

import type { ModeAndLimit } from './admission.js';

/** Where locks are kept. Make one with a factory such as `redisStore`, and pass it to `connect`. */
export interface Store {
  /** Names the store in messages and events, such as `'redis'`. */
  readonly kind: string;
  /**
   * Called once for each `Locks`. It writes nothing, so that reading needs no right to write. When `signal` aborts, the
   * core has given up: close whatever was opened.
   */
  connect(settings: StoreSettings, signal: AbortSignal): Promise<Connection>;
}

export interface StoreSettings {
  readonly namespace: string;
  readonly label: string;
  /** As asked for. The server may grant another. */
  readonly leaseMs: number;
  /** Undefined for the default. */
  readonly graceMs: number | undefined;
}

export interface Connection {
  /** A call to a lease takes at most `size` items, and each method has at most `depth` calls under way. */
  readonly batching: Batching;
  /** Creates whatever the namespace lacks, and starts a lease. `id` is 24 random hex digits, never used again. */
  open(id: string, listener: LeaseListener): Promise<Lease>;
  /** False if the store has nothing of the namespace. Reading such a namespace finds no claims, and creates nothing. */
  isUsed(): Promise<boolean>;
  /** The first `limit` claims on a name, in queue order. `limit` may be Infinity. */
  read(name: string, limit: number): Promise<StoredClaim[]>;
  /** Every claim whose name has the prefix, in short pages. The claims of one name come once each, in queue order. */
  list(prefix: string): AsyncIterable<StoredClaim[]>;
  /** Leaves a request for the holder with this token to read. False if there is no such holder. */
  revoke(name: string, token: number): Promise<boolean>;
  diagnose(): Promise<Diagnosis>;
  /** Closes what the store opened, at once even if the server is silent. */
  close(): Promise<void>;
}

export interface Batching {
  readonly size: number;
  readonly maxInFlight: number;
}

/** One client's right to have claims. Once it has ended, no call revives it or adds to it, however late it arrives. */
export interface Lease {
  /** As granted. No claim is taken away within this long of the start of `open`, or of a `renew` that gave true. */
  readonly leaseMs: number;
  /** One outcome for each ask. Claims on one name queue in `seq` order, within a call and across calls. */
  add(asks: readonly ClaimRequest[]): Promise<Outcome[]>;
  /**
   * Reads waiting claims again, and evicts dead clients that block them. The core passes only its first few waiters on
   * each name, but for any number of names: `batching.size` does not apply.
   */
  check(claims: readonly ClaimRequest[]): Promise<Outcome[]>;
  /** Removes claims whose add was answered, and hands each lock on. Idempotent, also for a claim that has come back. */
  remove(claims: readonly ClaimRef[]): Promise<void>;
  /** The same for claims whose add failed or was never answered. Final, even if that add arrives afterwards. */
  abandon(claims: readonly ClaimRequest[]): Promise<void>;
  /**
   * False if the lease has ended. Never waits behind other calls' backlog. It also audits the lease: it reports revoked
   * claims, and those of `expected` that the store does not have, as `lost`, and any other of the lease's as `found`.
   * `expected` are the holders and waiters that the store had acknowledged before this call, in `seq` order.
   */
  renew(expected: readonly ClaimRequest[]): Promise<boolean>;
  /** Records that `once` has run. Marks outlive the lease, and are swept after `keepMs`. */
  mark(marks: readonly Mark[]): Promise<void>;
  /** Whether each name has an unexpired mark. Sees every mark made before this lease's latest grant on the name. */
  marked(names: readonly string[]): Promise<boolean[]>;
  /** For stores that pause after data loss: how long until one may grant, or 0. `connect` asks until it is 0. */
  graceLeft?(): Promise<number>;
  /** Ends the lease, removes all its claims and hands their locks on. Stops its background work even if that fails. */
  close(): Promise<void>;
}

/** News from the store. Each may come early (before `add` has answered), late or twice. */
export interface LeaseListener {
  /** A waiting claim now holds its lock. */
  granted(seq: number, token: number): void;
  /** A claim was revoked or has vanished. The core tells its holder or queues its waiter anew, then removes it. */
  lost(seq: number, reason: string): void;
  /** The store has this claim of the lease. The core removes it, unless a caller still wants it. */
  found(claim: ClaimRef): void;
  /** The lease is over. */
  ended(reason: string): void;
}

/** Reasons for a loss that every store words alike. */
export const REVOKED = 'it was revoked';
export const LEASE_GONE = 'the store no longer has its lease';
export const CLAIM_GONE = 'the store no longer has its claim';

/** Identifies a claim within its lease. */
export interface ClaimRef {
  /** Numbers the claims of a lease from 1. */
  readonly seq: number;
  readonly name: string;
}

export interface ClaimRequest extends ClaimRef, ModeAndLimit {
  /** Empty if there is none. */
  readonly memo: string;
  /** False asks for the lock now or not at all. */
  readonly mayQueue: boolean;
}

/** Only `held` and `queued` leave a claim in the store. */
export type Outcome =
  | { readonly state: 'held'; readonly token: number }
  /** The core checks again after about `recheckMs` (half to one and a half times that), unless told of a grant. */
  | { readonly state: 'queued'; readonly recheckMs: number }
  /** For an ask that would not queue. A store evicts blockers known to be dead before it says so. */
  | { readonly state: 'busy' }
  /** A semaphore claim on the name has this other limit. Claims of different modes only wait for each other. */
  | { readonly state: 'mismatch'; readonly limit: number }
  /** The store does not have the claim. The core asks again at once, with a new `seq`. */
  | { readonly state: 'retry' }
  /** The store grants nothing for now, as during `grace`. */
  | { readonly state: 'paused'; readonly retryMs: number; readonly reason: string };

export interface Mark {
  readonly name: string;
  readonly keepMs: number;
}

export interface StoredClaim {
  readonly name: string;
  /** From `claimId`, unless another library made the claim. */
  readonly id: string;
  readonly label: string;
  readonly memo: string;
  readonly mode: ModeAndLimit['mode'];
  /** When the claim was made, in milliseconds since 1970. */
  readonly since: number;
  /** Set for holders. */
  readonly token: number | undefined;
}

/** What a store says of its own health. */
export interface Diagnosis {
  /** Product and version, such as `'Redis 7.0.15'`. */
  readonly server: string;
  /** The store's wall clock less this machine's, where the store tells its time. */
  readonly clockAheadMs: number | undefined;
  /** Empty if all is well. */
  readonly findings: readonly Finding[];
}

/** A setting or state that weakens a promise (`'warning'`) or needs mending now (`'fault'`). */
export interface Finding {
  /** How grave it is. */
  readonly level: 'warning' | 'fault';
  /** What is wrong, and what can follow from it. */
  readonly problem: string;
  /** What to do about it. */
  readonly mend: string;
}

/** The id that `Lock.id` and `inspect` both show. */
export function claimId(leaseId: string, seq: number): string {
  return `${leaseId}-${seq}`;
}
