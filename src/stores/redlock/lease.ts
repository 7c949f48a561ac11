import type { ClaimRef, ClaimRequest, Lease, LeaseListener, Mark, Outcome } from '../../store/contract.js';
import { AuditCursor } from '../redis/audit.js';
import type { Claim } from './claim.js';
import type { Node } from './node.js';
import type { NodeLease } from './node-lease.js';
import { firstQuorum, nthSmallest, removeFromQuorum } from './quorum.js';
import { QuorumTracker } from './quorum-tracker.js';

/** How far into the lease a renewal waits for the nodes that a lock depends on. Longer would risk every other lock. */
const MAX_RENEWAL_SHARE = 0.6;
const RENEWAL_POLL_MS = 20;

/** A lease on a quorum of nodes. A lock is held while a quorum both granted that claim and keeps renewing its session. */
export class QuorumLease implements Lease {
  readonly leaseMs: number;
  readonly #quorum: number;
  readonly #tracker: QuorumTracker;
  readonly #audit = new AuditCursor();

  constructor(nodes: readonly Node[], quorum: number, id: string, leaseMs: number, listener: LeaseListener) {
    this.leaseMs = leaseMs;
    this.#quorum = quorum;
    this.#tracker = new QuorumTracker(nodes, quorum, id, listener);
  }

  async open(): Promise<void> {
    await this.#fromQuorum((node) => node.heartbeat());
  }

  add(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#tracker.add(claims);
  }

  check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#tracker.check(claims);
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#tracker.remove(claims);
  }

  abandon(claims: readonly ClaimRequest[]): Promise<void> {
    return this.#tracker.remove(claims);
  }

  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const tracker = this.#tracker;
    const start = performance.now();
    tracker.vanished.clear();
    const audited = this.#audit.next(expected);
    await this.#fromQuorum((node) => node.heartbeat(audited));
    // The nodes that answered first need not be those that granted each lock.
    const maxWaitMs = MAX_RENEWAL_SHARE * this.leaseMs;
    while (this.#unrenewed(start).length > 0 && performance.now() < tracker.validFrom + maxWaitMs) {
      await new Promise((resolve) => setTimeout(resolve, RENEWAL_POLL_MS).unref());
    }
    tracker.extendFrom(start);
    for (const claim of this.#unrenewed(start)) tracker.lose(claim, 'too few of the nodes that granted it renewed it');
    return true;
  }

  async mark(marks: readonly Mark[]): Promise<void> {
    await this.#fromQuorum((node) => node.call((session) => session.mark(marks)));
  }

  async marked(names: readonly string[]): Promise<boolean[]> {
    const answers = await this.#fromQuorum((node) => node.call((session) => session.marked(names)));
    return names.map((_, index) => answers.some((marked) => marked[index]));
  }

  async graceLeft(): Promise<number> {
    const byNode = this.#tracker.nodes.map(({ session }) => session?.graceLeftMs() ?? Infinity);
    const leftMs = nthSmallest(byNode, this.#quorum);
    if (leftMs === Infinity) throw new Error('too few of its nodes answer');
    return leftMs;
  }

  async close(): Promise<void> {
    const claims = this.#tracker.untrack([...this.#tracker.claims.values()]);
    await removeFromQuorum(this.#quorum, this.#tracker.nodes, (node) => node.close(claims));
  }

  #fromQuorum<T>(call: (node: NodeLease) => Promise<T>): Promise<T[]> {
    return firstQuorum(this.#quorum, this.#tracker.nodes.map(call));
  }

  /** The held claims that a renewal begun at `start` does not extend. */
  #unrenewed(start: number): Claim[] {
    const renewed = this.#tracker.renewedSince(start);
    const claims = [...this.#tracker.claims.values()];
    return claims.filter((claim) => claim.state === 'held' && !claim.isLost && claim.votes(renewed) < this.#quorum);
  }
}
