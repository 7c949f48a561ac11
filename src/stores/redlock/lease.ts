import type { ClaimRequest, DetachedLease, DetachResult, HeldClaim, Lease, Mark } from '../../store/contract.js';
import { CLOCK_DRIFT, MIN_GRACE_MS } from '../../store/recovery.js';
import { RESOLVED } from '../../util/promises.js';
import { performance, setTimeout } from '../../util/timers.js';
import { AuditCursor } from '../redis/audit.js';
import type { Claim } from './claim.js';
import { HandOver } from './hand-over.js';
import { readMarks, writeMarks } from './marks.js';
import type { NodeLease } from './node-lease.js';
import { firstQuorum, LONG_STRAGGLER_MS, nthSmallest, stragglers } from './quorum.js';
import { QuorumTracker } from './quorum-tracker.js';

const RENEWAL_POLL_MS = 20;

/**
 * How much of the lease may pass while a renewal waits for the nodes that granted a lock. It ends at least 500 ms, or
 * 19% of a short lease, before the client's deadline, since missing that would cost every other lock.
 */
function maxRenewalMs(leaseMs: number): number {
  return Math.max(0.6 * leaseMs, (1 - CLOCK_DRIFT) * leaseMs - 1500);
}

/** A lease on a quorum of nodes. A lock is held while a quorum both granted that claim and keeps renewing its session. */
export class QuorumLease extends QuorumTracker implements Lease {
  readonly #audit = new AuditCursor();
  readonly #handOver = new HandOver(this);
  /** Renewals wait for votes in turn, because a long lease can have hundreds waiting. */
  #lastRenewal: Promise<unknown> = RESOLVED;

  async open(): Promise<void> {
    await this.#fromQuorum((node) => node.heartbeat());
  }

  /** Each `NodeLease` knows which of its adds failed, and raises the late-add guard by itself. */
  abandon(claims: readonly ClaimRequest[]): Promise<void> {
    return this.remove(claims);
  }

  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const start = performance.now();
    this.loseUnprotected();
    this.ageVanished();
    const audited = this.#audit.next(expected);
    await this.#fromQuorum((node) => node.heartbeat(audited));
    const finish = (): Promise<void> => this.#finishRenewal(start);
    this.#lastRenewal = this.#lastRenewal.then(finish, finish);
    await this.#lastRenewal;
    return true;
  }

  detach(claim: HeldClaim, to: DetachedLease): Promise<DetachResult> {
    return this.#handOver.detach(claim, to);
  }

  adopt(claim: HeldClaim, from: string): Promise<string | undefined> {
    return this.#handOver.adopt(claim, from);
  }

  mark(marks: readonly Mark[]): Promise<boolean[]> {
    return writeMarks(this, marks);
  }

  marked(names: readonly string[]): Promise<(string | undefined)[]> {
    return readMarks(this, names);
  }

  graceLeft(): number {
    const byNode = this.nodes.map(({ session }) => session?.graceLeftMs() ?? Infinity);
    return nthSmallest(byNode, this.quorum);
  }

  async close(): Promise<void> {
    const claims = this.untrack([...this.claims.values()]);
    const calls: unknown[] = [];
    await this.removeFromQuorum((node) => {
      const closing = node.close(claims);
      calls.push(closing, node.opening);
      return closing;
    });
    // A long lease that is left on even one node prolongs the grace of the others.
    if (this.leaseMs > MIN_GRACE_MS) await stragglers(Promise.allSettled(calls), LONG_STRAGGLER_MS);
  }

  #fromQuorum<T>(call: (node: NodeLease) => Promise<T>): Promise<T[]> {
    return firstQuorum(this.quorum, this.nodes.map(call));
  }

  /** The nodes that answered first need not be those that granted each lock. */
  async #finishRenewal(start: number): Promise<void> {
    while (this.#unrenewed(start).length > 0 && performance.now() < this.validFrom + maxRenewalMs(this.leaseMs)) {
      await new Promise((resolve) => setTimeout(resolve, RENEWAL_POLL_MS).unref());
    }
    this.extendFrom(start);
    for (const claim of this.#unrenewed(start)) this.lose(claim, 'too few of the nodes that granted it renewed it');
  }

  /** The held claims that a renewal begun at `start` does not extend. */
  #unrenewed(start: number): Claim[] {
    const renewed = this.renewedSince(start);
    const claims = [...this.claims.values()];
    return claims.filter((claim) => claim.state === 'held' && !claim.isLost && claim.votes(renewed) < this.quorum);
  }
}
