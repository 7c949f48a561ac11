// A detached claim is on the nodes that had voted for it, under one lease id, and never spreads or yields. Each node
// hands it to at most one adopter and never takes it back, so at most one adopter gets a quorum.

import type { ClaimRequest, DetachedLease, DetachResult, HeldClaim, Outcome } from '../../store/contract.js';
import { PLAIN_CLAIM } from '../../store/plain-claim.js';
import { MAX_NAME_BYTES } from '../../util/input.js';
import { ignore } from '../../util/promises.js';
import { Backoff } from '../../util/retry.js';
import { sleep } from '../../util/sleep.js';
import { ABSENT, Claim } from './claim.js';
import type { NodeLease } from './node-lease.js';
import { firstQuorum, noVote, STRAGGLER_MS, stragglers } from './quorum.js';
import type { QuorumTracker } from './quorum-tracker.js';

const POLL_MS = 5;

/** Longer than any name that a caller can give. */
const ADOPTERS_PREFIX = 'adopters of'.padEnd(MAX_NAME_BYTES);
/** Above any `seq` of the core's, and within the 14 digits of Lua's JSON. */
const FIRST_OWN_SEQ = 2 ** 45;

/** Whether this is the name of the lock under which the adopters of one ticket take turns. */
export function isAdoptersLock(name: string): boolean {
  return name.length > MAX_NAME_BYTES;
}

/** Detaches and adopts the claims of one lease. */
export class HandOver {
  readonly #tracker: QuorumTracker;
  /** By `seq`. The core may try again while a call still runs, and two tries must not come to different ends. */
  readonly #running = new Map<number, Promise<unknown>>();
  #lastOwnSeq = FIRST_OWN_SEQ;

  constructor(tracker: QuorumTracker) {
    this.#tracker = tracker;
  }

  detach(request: HeldClaim, to: DetachedLease): Promise<DetachResult> {
    return this.#singleFlight(request.seq, () => {
      const claim = this.#tracker.claims.get(request.seq);
      return claim?.state === 'held' ? this.#detach(claim, to) : this.#findDetached(request, to.id);
    });
  }

  adopt(request: HeldClaim, from: string): Promise<string | undefined> {
    return this.#singleFlight(request.seq, async () => {
      const { claims } = this.#tracker;
      // The token is the nearest thing to the ticket that the claim first had.
      const claim = claims.get(request.seq) ?? new Claim(request, request.token);
      if (claim.state === 'held') return claim.memo;
      claim.token = request.token;
      claim.isMoving = true;
      claims.set(claim.seq, claim);
      return (await this.#inTurn(claim, from, () => this.#adopt(claim, from))) ? claim.memo : undefined;
    });
  }

  /** Until it is clear how this ends, the claim is renewed, reclaimed and lost like any holder. */
  async #detach(claim: Claim, to: DetachedLease): Promise<DetachResult> {
    const tracker = this.#tracker;
    if (!claim.isMoving) await this.#spread(claim);
    claim.isMoving = true;
    const { yes, error } = await this.#ask(async (node) => {
      // Any other copy may be in the place of a vote that a rival still counts.
      if (claim.isLost || claim.isRevoked || node.haveVotesExpired || !claim.isGrantedBy(node.index)) return false;
      const result = await node.call((session) => session.detach(claim, to), { duringGrace: true });
      if (result === 'revoked') claim.isRevoked = true;
      if (result === 'gone') tracker.onResult(node, claim.seq, ABSENT);
      return result === 'detached';
    });
    if (yes >= tracker.quorum) {
      // Only the copies that did not move are still on this lease.
      tracker.remove([claim]).catch(ignore);
      return 'detached';
    }
    if (!claim.isLost && !claim.isRevoked) throw error;
    for (const node of tracker.nodes) node.discard(claim.name, to.id);
    return claim.isRevoked ? 'revoked' : 'gone';
  }

  /** Whether a quorum has the detached claim. It rejects if that is unclear. */
  async #findDetached(request: ClaimRequest, id: string): Promise<DetachResult> {
    const { nodes, quorum } = this.#tracker;
    const { yes, no, error } = await this.#ask((node) => node.hasDetached(request, id));
    if (yes >= quorum) return 'detached';
    if (no > nodes.length - quorum) return 'gone';
    throw error;
  }

  /** This is the claim's last chance to get more than a bare majority. */
  #spread(claim: Claim): Promise<void> {
    return this.#waitForNodes((node) => {
      if (claim.isLost || claim.isSpreadTo(node.index) || node.session?.graceLeftMs()) return true;
      if (!claim.isInFlightTo(node.index)) node.sync(claim);
      return false;
    });
  }

  async #adopt(claim: Claim, from: string): Promise<boolean> {
    const tracker = this.#tracker;
    // A new client may still be opening its lease on some nodes.
    await this.#waitForNodes(({ session }) => session !== undefined);
    // Taking the nodes that answer would spend the ticket, so first make sure that they are enough to decide.
    if (!tracker.nodes.some(({ index }) => claim.wasSentTo(index))) await this.#findDetached(claim.request, from);
    if (claim.state === 'removed') return false;
    const { calls, no, error } = await this.#ask((node) => node.adopt(claim, from));
    if (tracker.holdAdopted(claim)) {
      for (const node of tracker.nodes) calls[node.index]?.catch(() => node.discard(claim.name, from));
      return true;
    }
    if (no <= tracker.nodes.length - tracker.quorum) throw error;
    // No winner counts the nodes that this claim took.
    tracker.remove([claim]).catch(ignore);
    return false;
  }

  /**
   * Adopters that went to the nodes at once could split them, and none would win. So they take turns under an ordinary
   * lock. Safety does not depend on it, so a pause for grace is not waited for.
   */
  async #inTurn(claim: Claim, from: string, adopt: () => Promise<boolean>): Promise<boolean> {
    const tracker = this.#tracker;
    const turn: ClaimRequest = { ...PLAIN_CLAIM, seq: ++this.#lastOwnSeq, name: ADOPTERS_PREFIX + from };
    try {
      let [outcome]: (Outcome | undefined)[] = await tracker.add([turn]);
      for (const backoff = new Backoff(POLL_MS, 100); outcome?.state === 'queued' && claim.state !== 'removed'; ) {
        await sleep(backoff.next(), { keepAlive: false });
        [outcome] = await tracker.check([turn]);
      }
      return await adopt();
    } finally {
      tracker.remove([turn]).catch(ignore);
    }
  }

  /** Counts the answers once a quorum has said yes, or cannot, and the other nodes have had a moment. */
  async #ask(ask: (node: NodeLease) => Promise<boolean>) {
    const { nodes, quorum } = this.#tracker;
    const counts = { yes: 0, no: 0 };
    const calls = nodes.map(ask);
    const votes = calls.map(async (call) => {
      const isYes = await call;
      counts[isYes ? 'yes' : 'no']++;
      if (!isYes) throw new Error('a node does not have the claim');
    });
    const error = await firstQuorum(quorum, votes)
      .then(noVote)
      .catch((error: unknown) => error);
    await stragglers(Promise.allSettled(votes));
    return { ...counts, calls, error };
  }

  /** Waits a moment for each node that has not failed. */
  async #waitForNodes(isDone: (node: NodeLease) => boolean): Promise<void> {
    for (let waitedMs = 0; waitedMs < STRAGGLER_MS; waitedMs += POLL_MS) {
      if (this.#tracker.nodes.filter((node) => !node.failure && !isDone(node)).length === 0) return;
      await sleep(POLL_MS, { keepAlive: false });
    }
  }

  #singleFlight<T>(seq: number, task: () => Promise<T>): Promise<T> {
    const run = this.#running.get(seq) ?? task().finally(() => this.#running.delete(seq));
    this.#running.set(seq, run);
    return run as Promise<T>;
  }
}
