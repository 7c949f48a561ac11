// A node that misses an adoption, or outlives the others' copies, keeps a detached claim that holds no lock.
//
// A lock that is being detached, is detached or is being adopted excludes all others from a quorum of nodes at every
// moment. So a detached claim is a leftover if, at one moment after it was seen, no quorum is free of others. Only two
// things count as another: an unexpired grant to this client's claim, and a different detached claim. An empty node may
// be in grace and await a reclaim, and another client's claim may be the one that is moving.

import { ignore } from '../../util/promises.js';
import type { Claim } from './claim.js';
import type { NodeLease } from './node-lease.js';
import { firstQuorum, noVote } from './quorum.js';

/** Removes the leftovers that a lease's claims are found to wait for. */
export class Leftovers {
  readonly #nodes: readonly NodeLease[];
  /** So many nodes have one in common with every quorum. */
  readonly #enough: number;

  constructor(nodes: readonly NodeLease[], quorum: number) {
    this.#nodes = nodes;
    this.#enough = nodes.length - quorum + 1;
  }

  /** Call after each result for the claim. */
  discard(claim: Claim): void {
    const byNode = claim.detachedBlockers;
    if (!byNode || claim.isMoving) return;
    const needed = this.#enough - this.unexpiredGrants(claim);
    const seen = [...byNode].filter(([index]) => !claim.isGrantedBy(index));
    for (const [index, id] of seen) {
      const others = seen.filter(([, other]) => other !== id);
      if (others.length < needed) continue;
      byNode.delete(index);
      const discard = (): void => this.#nodes[index]?.discard(claim.name, id);
      if (needed <= 0) discard();
      else firstQuorum(needed, this.#confirm(claim, others)).then(discard, ignore);
    }
  }

  unexpiredGrants(claim: Claim): number {
    return this.#nodes.filter((node) => claim.isGrantedBy(node.index) && !node.haveVotesExpired).length;
  }

  /** A detached claim never comes back to a node, so those that are still there were all there at this moment. */
  #confirm(claim: Claim, seen: readonly [node: number, id: string][]): Promise<unknown>[] {
    return seen.map(async ([index, id]) => (await this.#nodes[index]?.hasDetached(claim.request, id)) || noVote());
  }
}
