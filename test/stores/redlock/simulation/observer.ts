import type { ClaimResult } from '../../../../src/stores/redis/protocol.js';
import type { Node, NodeSession, NodeSessionListener } from '../../../../src/stores/redlock/node.js';

/** What one lease has heard from one node. Times are positions in the order of events. */
interface Heard {
  /** By `seq`: when the node first reported a grant that has not been taken back since. */
  readonly grantedAt: Map<number, number>;
  /** By `seq`: when a grant of an ended session expires, in milliseconds, unless it is reclaimed. */
  readonly expiresAt: Map<number, number>;
  /** By name: when the latest answered request for its holders was sent. */
  readonly countedAt: Map<string, number>;
}

/**
 * Records the traffic between one lease and its nodes, to check that the client acts on what it has heard. The nodes'
 * state cannot show that: a restarted node still protects a lock during grace, and a grant looks the same counted or not.
 */
export class Observer {
  readonly nodes: Node[];
  readonly #heard: Heard[];
  readonly #quorum: number;
  readonly #leaseMs: number;
  #clock = 0;

  constructor(nodes: readonly Node[], quorum: number, leaseMs: number) {
    this.#leaseMs = leaseMs;
    this.#quorum = quorum;
    this.#heard = nodes.map(() => ({ grantedAt: new Map(), expiresAt: new Map(), countedAt: new Map() }));
    this.nodes = nodes.map((node, index) => ({
      address: node.address,
      session: (id, listener) => this.#watch(node, id, listener, this.#heard[index]),
    }));
  }

  /** Whether the node's grant stands, by what the client has heard and when. */
  hasGrant(node: number, seq: number) {
    return this.#heard[node].grantedAt.has(seq);
  }

  /** Why the client should know that it does not hold this lock, if it should. */
  faultOf(name: string, seq: number, isSemaphore: boolean) {
    const grants = this.#heard.flatMap(({ grantedAt }) => grantedAt.get(seq) ?? []);
    if (grants.length < this.#quorum) return 'not told of a loss at once';
    if (!isSemaphore) return undefined;
    const counts = this.#heard.map(({ countedAt }) => countedAt.get(name) ?? 0).sort((a, b) => b - a);
    const counted = grants.filter((grantedAt) => grantedAt < counts[this.#quorum - 1]);
    return counted.length < this.#quorum ? 'held without a recount' : undefined;
  }

  #watch(
    node: Node,
    id: string,
    listener: NodeSessionListener,
    { grantedAt, expiresAt, countedAt }: Heard,
  ): NodeSession {
    const leaseMs = this.#leaseMs;
    let hasEnded = false;
    let renewedAt = performance.now();
    const hear = (seq: number, { state }: ClaimResult) => {
      if (hasEnded || state === 'queued') return;
      if (state !== 'held' && state !== 'contested') grantedAt.delete(seq);
      else if (!grantedAt.has(seq)) grantedAt.set(seq, ++this.#clock);
    };
    const hearAll = (claims: readonly { seq: number }[]) => (results: ClaimResult[]) => {
      for (const [index, { seq }] of claims.entries()) hear(seq, results[index]);
      return results;
    };
    const session = node.session(id, {
      ...listener,
      granted(seq, result) {
        hear(seq, result);
        listener.granted(seq, result);
      },
      ended() {
        for (const seq of grantedAt.keys())
          if (!hasEnded && !expiresAt.has(seq)) expiresAt.set(seq, renewedAt + leaseMs);
        hasEnded = true;
        listener.ended();
      },
    });
    const forgetUnreclaimed = () => {
      for (const seq of expiresAt.keys()) grantedAt.delete(seq);
      expiresAt.clear();
    };
    const { add, adopt, check, holders, renew, reclaim } = session;
    session.renew = async (expected) => {
      forgetUnreclaimed();
      const sentAt = performance.now();
      const isAlive = await renew(expected);
      if (isAlive && !hasEnded) renewedAt = Math.max(renewedAt, sentAt);
      return isAlive;
    };
    session.reclaim = async (claims) => {
      const results = await reclaim(claims);
      for (const [index, { seq }] of hasEnded ? [] : claims.entries()) {
        if (!results[index] || performance.now() > (expiresAt.get(seq) ?? 0)) grantedAt.delete(seq);
        expiresAt.delete(seq);
      }
      return results;
    };
    session.add = (claims) => {
      forgetUnreclaimed();
      return add(claims).then(hearAll(claims));
    };
    session.adopt = async (claim, from) => {
      forgetUnreclaimed();
      const memo = await adopt(claim, from);
      hear(claim.seq, { state: memo === undefined ? 'retry' : 'held', value: 0 });
      return memo;
    };
    session.check = (claims) => {
      for (const { seq, yieldUpTo } of claims) if (yieldUpTo) grantedAt.delete(seq);
      return check(claims).then(hearAll(claims));
    };
    session.holders = async (names, withGrants) => {
      const sentAt = ++this.#clock;
      const readings = await holders(names, withGrants);
      for (const name of names) countedAt.set(name, Math.max(countedAt.get(name) ?? 0, sentAt));
      return readings;
    };
    return session;
  }
}
