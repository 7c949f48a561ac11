import type { ClaimRequest, Lease, LeaseListener, Mark } from '../../store/contract.js';
import { AuditCursor } from '../redis/audit.js';
import type { Claim } from './claim.js';
import type { Node } from './node.js';
import type { NodeLease } from './node-lease.js';
import { firstQuorum, nthSmallest } from './quorum.js';
import { QuorumTracker } from './quorum-tracker.js';

/** The share of the lease for which a renewal waits for the nodes that granted a lock. More would risk other locks. */
const MAX_RENEWAL_SHARE = 0.6;
const RENEWAL_POLL_MS = 20;

/** A lease on a quorum of nodes. A lock is held while a quorum both granted that claim and keeps renewing its session. */
export class QuorumLease extends QuorumTracker implements Lease {
  readonly leaseMs: number;
  readonly #audit = new AuditCursor();

  constructor(nodes: readonly Node[], quorum: number, id: string, leaseMs: number, listener: LeaseListener) {
    super(nodes, quorum, id, listener);
    this.leaseMs = leaseMs;
  }

  async open(): Promise<void> {
    await this.#fromQuorum((node) => node.heartbeat());
  }

  /** Each `NodeLease` knows which of its adds failed, and raises the late-add guard by itself. */
  abandon(claims: readonly ClaimRequest[]): Promise<void> {
    return this.remove(claims);
  }

  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const start = performance.now();
    this.vanished.clear();
    const audited = this.#audit.next(expected);
    await this.#fromQuorum((node) => node.heartbeat(audited));
    // The nodes that answered first need not be those that granted each lock.
    const maxWaitMs = MAX_RENEWAL_SHARE * this.leaseMs;
    while (this.#unrenewed(start).length > 0 && performance.now() < this.validFrom + maxWaitMs) {
      await new Promise((resolve) => setTimeout(resolve, RENEWAL_POLL_MS).unref());
    }
    this.extendFrom(start);
    for (const claim of this.#unrenewed(start)) this.lose(claim, 'too few of the nodes that granted it renewed it');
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
    const byNode = this.nodes.map(({ session }) => session?.graceLeftMs() ?? Infinity);
    const leftMs = nthSmallest(byNode, this.quorum);
    if (leftMs === Infinity) throw new Error('too few of its nodes answer');
    return leftMs;
  }

  async close(): Promise<void> {
    const claims = this.untrack([...this.claims.values()]);
    await this.removeFromQuorum((node) => node.close(claims));
  }

  #fromQuorum<T>(call: (node: NodeLease) => Promise<T>): Promise<T[]> {
    return firstQuorum(this.quorum, this.nodes.map(call));
  }

  /** The held claims that a renewal begun at `start` does not extend. */
  #unrenewed(start: number): Claim[] {
    const renewed = this.renewedSince(start);
    const claims = [...this.claims.values()];
    return claims.filter((claim) => claim.state === 'held' && !claim.isLost && claim.votes(renewed) < this.quorum);
  }
}
