// Acquire: `add` runs the join protocol (store/join.ts) with the steps of `SqlJoin`. A free lock takes one round trip.
// Otherwise the claim is appended, and `Waiters` reads the head of its queue until it holds.
// Release: `remove` deletes the claim's row. The next waiter finds that it holds at its next read, which on
// PostgreSQL a notice triggers at once.

import { MissingTableError, StaleReadError, unlessMissing } from '../../clients/sql/errors.js';
import type {
  ClaimRef,
  ClaimRequest,
  DetachedLease,
  DetachResult,
  HeldClaim,
  Lease,
  LeaseListener,
  Mark,
  Outcome,
  Recovery,
} from '../../store/contract.js';
import { LEASE_GONE } from '../../store/contract.js';
import { join, RETRY } from '../../store/join.js';
import { randomId } from '../../store/random-id.js';
import { GRACE_REASON } from '../../store/recovery.js';
import { type Database, isCurrent } from './database.js';
import { adopt, detach } from './detached.js';
import { CLOSED_GATE } from './epoch-start.js';
import type { Epochs, OpenedLease } from './epochs.js';
import { Evictor } from './evictor.js';
import { type JoinContext, SqlJoin } from './join-steps.js';
import { LeaseEpoch } from './lease-epoch.js';
import { pagesOfMarks, readMarks } from './marks.js';
import { reclaim } from './reclaim.js';
import { type NewLease, Renewer } from './renewal.js';
import { Waiters } from './waiters.js';

/** After this many adds in a row have had to retry, the cause is more likely a deleted row than a race. */
const RETRIES_BEFORE_REPAIR = 4;

/** Grace gets shorter when the client of a long lease comes back, so a paused add asks again at least this often. */
const MAX_PAUSE_MS = 1000;

/** A lease on a server. `heldIn` is the epoch of the lease that it replaces, or 0. */
interface InEpoch {
  readonly epochs: Epochs;
  readonly opened: OpenedLease;
  readonly heldIn: number;
}

export class SqlLease implements Lease {
  readonly leaseMs: number;
  readonly storeId: string | undefined;
  readonly recovery: Recovery | undefined;
  readonly #database: Database;
  readonly #epoch: LeaseEpoch | undefined;
  readonly #id: string;
  readonly #listener: LeaseListener;
  readonly #evictor: Evictor;
  readonly #waiters: Waiters;
  readonly #renewer: Renewer;
  readonly #context: JoinContext;
  #retriesInARow = 0;

  constructor(database: Database, stored: NewLease | InEpoch, leaseMs: number, listener: LeaseListener) {
    const lease = 'opened' in stored ? stored.opened : stored;
    const detector = database.newDetector();
    if ('opened' in stored) {
      this.#epoch = new LeaseEpoch(stored.epochs, stored.opened, () => listener.ended(LEASE_GONE));
      this.recovery = {
        reopen: (next) => this.#reopen(stored, next),
        reclaim: (claims) => this.#reclaim(stored, claims),
      };
      detector.saw(stored.opened.beat);
    }
    this.leaseMs = leaseMs;
    this.storeId = database.storeId;
    this.#database = database;
    this.#id = lease.id;
    this.#listener = listener;
    this.#evictor = new Evictor(database, lease.id, leaseMs, detector, this.#epoch);
    this.#waiters = new Waiters(database, lease.id, this.#evictor, listener);
    this.#renewer = new Renewer(database, lease, leaseMs, listener, detector, this.#epoch);
    this.#context = {
      database,
      leaseId: lease.id,
      epoch: this.#epoch,
      evictor: this.#evictor,
      waiters: this.#waiters,
      abandonedUpTo: 0,
    };
    this.#evictor.sweepIfDue();
  }

  add(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.exchange([], requests);
  }

  /** The core sends one add at a time, which keeps the claims on a name in `seq` order. */
  async exchange(released: readonly ClaimRef[], requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    const steps = new SqlJoin(this.#context, released, requests);
    // A write appends before it deletes, so a try-lock would meet the claim that it replaces.
    const isRetaken = ({ name, mayQueue }: ClaimRequest): boolean =>
      !mayQueue && released.some((claim) => claim.name === name);
    if (requests.some(isRetaken)) await steps.removeReleased();
    if (this.#epoch && !this.#epoch.mayAdd) {
      await steps.removeReleased();
      await this.#epoch.grace.readIfDue();
      const retryMs = Math.min(this.#epoch.grace.leftMs(), MAX_PAUSE_MS);
      if (retryMs > 0) return requests.map(() => ({ state: 'paused', retryMs, reason: GRACE_REASON }));
      await this.#epoch.openGate();
    }
    const outcomes = await join(steps, requests);
    // The core never removes a claim that it must retry, so stop tracking it here.
    for (const [index, request] of requests.entries())
      if (outcomes[index]?.state === 'retry') this.#waiters.forget(request);
    // The constant `RETRY` means that a request was never stored, as opposed to stored and then lost.
    if (outcomes.includes(RETRY)) await this.#checkForDeletedRows();
    else this.#retriesInARow = 0;
    return outcomes;
  }

  check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#waiters.check(claims);
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#waiters.remove(claims, (removal) => this.#database.remove(this.#id, removal));
  }

  async abandon(claims: readonly ClaimRequest[]): Promise<void> {
    this.#context.abandonedUpTo = Math.max(this.#context.abandonedUpTo, ...claims.map(({ seq }) => seq));
    const minSeq = `min_seq % ${CLOSED_GATE}`;
    try {
      // This waits for an add that has passed the late-add guard, and makes the guard reject one that has not.
      await this.#database.run(
        `UPDATE ${this.#database.tables.gates} SET min_seq = min_seq - ${minSeq} + ${this.#context.abandonedUpTo + 1}
         WHERE lease = '${this.#id}' AND ${minSeq} <= ${this.#context.abandonedUpTo}`,
      );
      await this.remove(claims);
    } catch (error) {
      if (!(error instanceof MissingTableError)) throw error;
      // Every failed add is abandoned, so a client whose tables were dropped finds out here, before its next renewal.
      this.#listener.ended(LEASE_GONE);
    }
  }

  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    if (!(await this.#renewer.renew(expected))) return false;
    this.#waiters.resubscribe();
    this.#evictor.sweepIfDue();
    return true;
  }

  async detach(claim: HeldClaim, to: DetachedLease): Promise<DetachResult> {
    const result = await detach(this.#database, this.#id, claim, to);
    if (result === 'detached') this.#waiters.forget(claim);
    return result;
  }

  /** The token was drawn long ago, so it says nothing of a rollback. */
  async adopt(claim: HeldClaim, from: string): Promise<string | undefined> {
    const memo = await adopt(this.#database, this.#id, claim, from);
    // If it is this lease that has ended, the ticket may still be good, and the core tries it on the next.
    if (memo === undefined && (await this.#hasEnded())) this.#listener.ended(LEASE_GONE);
    if (memo !== undefined && claim.seq > this.#context.abandonedUpTo) this.#waiters.addHolder(claim, claim.token);
    return memo;
  }

  async mark(marks: readonly Mark[]): Promise<boolean[]> {
    const results: boolean[] = [];
    for (const page of pagesOfMarks(marks)) {
      const written = await this.#database.writeMarks(this.#id, page);
      // In a later epoch the claims may yet be reclaimed.
      if (page.some(({ seq }) => !written.has(seq)) && (await this.#epoch?.isOver())) {
        this.#listener.ended(LEASE_GONE);
        throw new Error(LEASE_GONE);
      }
      results.push(...page.map(({ seq }) => written.has(seq)));
    }
    return results;
  }

  marked(names: readonly string[]): Promise<(string | undefined)[]> {
    return readMarks(this.#database, names, this.#id, (name) => this.#waiters.holderOf(name));
  }

  graceLeft(): number {
    return this.#epoch?.grace.leftMs() ?? 0;
  }

  async close(): Promise<void> {
    await this.#evictor.endOwnLease();
    await this.#epoch?.grace.deleteReplacedLeases();
  }

  /** If the epoch has ended, or someone deleted a row that adds need, the core would retry for ever. */
  async #checkForDeletedRows(): Promise<void> {
    if (await this.#hasEnded()) this.#listener.ended(LEASE_GONE);
    else if (++this.#retriesInARow % RETRIES_BEFORE_REPAIR === 0) await this.#database.prepare();
  }

  async #hasEnded(): Promise<boolean> {
    // The read is cheaper than the writes that confirm it, and a retry usually has another cause.
    const [current] = await this.#database.run(
      `SELECT 1 FROM ${this.#database.tables.leases} WHERE id = '${this.#id}' AND ended = 0 AND ${isCurrent(this.#database, this.#id)}`,
    );
    return current === undefined && (this.#epoch?.hasEnded() ?? true);
  }

  async #reopen({ epochs, opened }: InEpoch, listener: LeaseListener): Promise<Lease> {
    this.#evictor.stop();
    // Some connections may still lead to the old server.
    epochs.server.reconnect();
    await this.#database.prepare();
    const next = { epochs, opened: await epochs.open(randomId(), opened.origin), heldIn: opened.epoch };
    return new SqlLease(this.#database, next, this.leaseMs, listener);
  }

  async #reclaim({ epochs, opened, heldIn }: InEpoch, claims: readonly HeldClaim[]): Promise<boolean[]> {
    const kept = await unlessMissing(reclaim(epochs, opened, heldIn, claims));
    if (!kept) {
      if ((await unlessMissing(this.#hasEnded())) === false) throw new StaleReadError();
      this.#listener.ended(LEASE_GONE);
      throw new Error(LEASE_GONE);
    }
    for (const claim of claims) if (kept.has(claim.seq)) this.#waiters.addHolder(claim, claim.token);
    return claims.map(({ seq }) => kept.has(seq));
  }
}
