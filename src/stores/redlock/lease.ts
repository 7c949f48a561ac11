import { LockUsageError } from '../../errors.js';
import type { ClaimRef, ClaimRequest, Lease, LeaseListener, Mark, Outcome } from '../../store/contract.js';
import { REVOKED } from '../../store/contract.js';
import { AuditCursor } from '../redis/audit.js';
import type { Claim } from './claim.js';
import type { Node, NodeSession } from './node.js';
import { NodeLease, type NodeListener } from './node-lease.js';
import { countNodes, firstQuorum, removeFromQuorum } from './quorum.js';
import { QuorumTracker } from './quorum-tracker.js';
import { Tickets } from './tickets.js';

/** How far into the lease a renewal waits for the nodes that a lock depends on. Longer would risk all the others. */
const LAST_CALL = 0.6;
const LAST_CALL_POLL_MS = 20;

export function listedTwice(one: Node, other: Node): LockUsageError {
  return new LockUsageError(
    `The Redlock nodes ${one.address} and ${other.address} are one server, which would get two votes. List each once.`,
  );
}

/** A lease on a quorum of nodes. A lock is held while a quorum both granted that claim and keeps renewing its session. */
export class QuorumLease implements Lease {
  readonly leaseMs: number;
  readonly #nodes: readonly Node[];
  readonly #quorum: number;
  readonly #listener: LeaseListener;
  readonly #members: readonly NodeLease[];
  readonly #tally: QuorumTracker;
  readonly #tickets = new Tickets();
  readonly #audit = new AuditCursor();
  /** The start of `open`, or of the last renewal that gave true. */
  #validFrom = performance.now();

  constructor(nodes: readonly Node[], quorum: number, id: string, leaseMs: number, listener: LeaseListener) {
    this.leaseMs = leaseMs;
    this.#nodes = nodes;
    this.#quorum = quorum;
    this.#listener = listener;
    const memberListener = this.#memberListener();
    this.#members = nodes.map((node, index) => new NodeLease(node, index, id, memberListener));
    this.#tally = new QuorumTracker(this.#members, quorum, listener);
  }

  async open(): Promise<void> {
    await this.#fromQuorum((member) => member.heartbeat());
  }

  add(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    let highestSeen = 0;
    for (const { session } of this.#members) highestSeen = Math.max(highestSeen, session?.counter ?? 0);
    return this.#tally.add(asks, this.#tickets.draw(asks.length, highestSeen));
  }

  check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#tally.check(claims);
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#tally.remove(claims);
  }

  abandon(claims: readonly ClaimRequest[]): Promise<void> {
    return this.#tally.remove(claims);
  }

  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const start = performance.now();
    this.#tally.vanished.clear();
    const audited = this.#audit.next(expected);
    await this.#fromQuorum((member) => member.heartbeat(audited));
    // The nodes that answered first need not be those that granted each lock.
    while (this.#uncovered(start).length > 0 && performance.now() < this.#validFrom + LAST_CALL * this.leaseMs) {
      await new Promise((resolve) => setTimeout(resolve, LAST_CALL_POLL_MS).unref());
    }
    const uncovered = this.#uncovered(start);
    this.#validFrom = Math.max(this.#validFrom, start);
    this.#tally.fresh = this.#renewedSince(this.#validFrom);
    for (const claim of uncovered) this.#tally.lose(claim, 'too few of the nodes that granted it renewed it');
    return true;
  }

  async mark(marks: readonly Mark[]): Promise<void> {
    await this.#fromQuorum((member) => member.ask((session) => session.mark(marks)));
  }

  async marked(names: readonly string[]): Promise<boolean[]> {
    const answers = await this.#fromQuorum((member) => member.ask((session) => session.marked(names)));
    return names.map((_, place) => answers.some((marked) => marked[place]));
  }

  async graceLeft(): Promise<number> {
    const left = this.#members.map(({ session }) => session?.graceLeftMs() ?? Infinity).sort((a, b) => a - b);
    const leftMs = left[this.#quorum - 1] as number;
    if (leftMs === Infinity) throw new Error('too few of its nodes answer');
    return leftMs;
  }

  async close(): Promise<void> {
    const claims = this.#tally.drop([...this.#tally.claims.values()]);
    await removeFromQuorum(this.#quorum, this.#members, (member) => member.close(claims));
  }

  #fromQuorum<T>(call: (member: NodeLease) => Promise<T>): Promise<T[]> {
    return firstQuorum(this.#quorum, this.#members.map(call));
  }

  #renewedSince(start: number): number {
    return this.#members.reduce((nodes, { renewedAt, bit }) => (renewedAt >= start ? nodes | bit : nodes), 0);
  }

  /** The held claims that a renewal begun at `start` does not extend. */
  #uncovered(start: number): Claim[] {
    const renewed = this.#renewedSince(start);
    const claims: Claim[] = [];
    for (const claim of this.#tally.claims.values()) {
      if (claim.stage === 'held' && !claim.isLost && countNodes(claim.votes & renewed) < this.#quorum)
        claims.push(claim);
    }
    return claims;
  }

  #memberListener(): NodeListener {
    return {
      opened: (member, { serverId }) => {
        const twin = this.#members.find(({ session }) => session?.serverId === serverId);
        if (twin) throw listedTwice(this.#nodes[twin.index] as Node, this.#nodes[member.index] as Node);
      },
      renewed: (member, session, sentAt) => this.#renewed(member, session, sentAt),
      ended: (member) => {
        this.#tally.fresh &= ~member.bit;
        this.#tally.forget(member);
      },
      failed: () => this.#tally.reviewRounds(),
      answered: (member, claim, verdict) => this.#tally.record(member, claim, verdict),
      woken: (member, seq, verdict) => {
        const claim = this.#tally.claims.get(seq);
        if (claim) this.#tally.record(member, claim, verdict);
      },
      revoked: (seq) => this.#listener.lost(seq, REVOKED),
      missing: (member, seq) => {
        const claim = this.#tally.claims.get(seq);
        // A renewal overlaps the claim's own calls, so only a check can say that it is gone.
        if (claim && !claim.isLost && claim.present & member.bit) member.sync(claim);
      },
      found: (member, claims) => {
        const isTracked = ({ seq }: ClaimRef): boolean => this.#tally.claims.has(seq);
        member.discard(claims.filter((claim) => !isTracked(claim)));
        for (const claim of claims.filter(isTracked)) this.#listener.found(claim);
      },
    };
  }

  /** Makes up for whatever the node has missed: lost wake-ups, failed calls, or a restart. */
  #renewed(member: NodeLease, session: NodeSession, sentAt: number): void {
    this.#tickets.observe(member.index, session.clockMicros, sentAt);
    this.#tally.fresh = this.#renewedSince(this.#validFrom);
    this.#tally.reviewRounds();
    if (!member.isReady) return;
    for (const claim of this.#tally.claims.values()) {
      const isSettled = claim.stage === 'held' && claim.isGrantedBy(member.index) && !claim.disagrees(member.index);
      if (!isSettled && !claim.isLost) member.sync(claim);
    }
  }
}
