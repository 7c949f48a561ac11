import { type ClaimRef, type ClaimRequest, type LeaseListener, type Outcome, REVOKED } from '../../store/contract.js';
import { GRACE_REASON } from '../../store/recovery.js';
import { pagesOf } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import { performance, queueMicrotask } from '../../util/timers.js';
import { type ClaimResult, MAX_PER_CALL } from '../redis/protocol.js';
import { RECHECK_MS, recheckMsBehind } from '../redis/session.js';
import { BackOfQueue } from './back-of-queue.js';
import { Batch } from './batch.js';
import { Claim } from './claim.js';
import { decide } from './decide.js';
import { Leftovers } from './leftovers.js';
import type { Node, NodeSession } from './node.js';
import { NodeLease, type NodeListener } from './node-lease.js';
import { firstQuorum, listedTwice, type NodeSet, noQuorum, noVote, nthSmallest } from './quorum.js';
import { countHolders } from './semaphore-check.js';
import { Tickets } from './tickets.js';

const VANISHED = 'too many of the nodes that granted it no longer have it';

/** The claims of a `QuorumLease`. It records each node's results for them, and carries out what `decide` returns. */
export abstract class QuorumTracker implements NodeListener {
  readonly leaseMs: number;
  readonly nodes: readonly NodeLease[];
  readonly quorum: number;
  readonly claims = new Map<number, Claim>();
  /** The start of `open`, or of the last renewal that gave true. */
  protected validFrom = performance.now();
  /** The nodes lately found to lack each claim. Putting it back on one must not hide a loss. */
  readonly #vanished = new Map<Claim, { readonly nodes: NodeSet; isRecent: boolean }>();
  readonly #listener: LeaseListener;
  readonly #tickets = new Tickets();
  readonly #batches = new Set<Batch<Claim>>();
  readonly #backOfQueue: BackOfQueue;
  readonly #leftovers: Leftovers;
  /** Semaphore claims that wait for `countHolders` to start. */
  readonly #toCount: Claim[] = [];
  #renewed: NodeSet = 0;

  constructor(nodes: readonly Node[], quorum: number, id: string, leaseMs: number, listener: LeaseListener) {
    this.nodes = nodes.map((node, index) => new NodeLease(node, index, id, leaseMs, this));
    this.leaseMs = leaseMs;
    this.quorum = quorum;
    this.#listener = listener;
    this.#backOfQueue = new BackOfQueue(this.nodes);
    this.#leftovers = new Leftovers(this.nodes, quorum);
  }

  add(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    const highestSeen = this.nodes.reduce((highest, { session }) => Math.max(highest, session?.counter ?? 0), 0);
    const firstTicket = this.#tickets.draw(requests.length, highestSeen);
    const claims = requests.map((request, index) => new Claim(request, firstTicket + index));
    for (const claim of claims) this.claims.set(claim.seq, claim);
    return this.#ask(claims);
  }

  async check(refs: readonly ClaimRef[]): Promise<Outcome[]> {
    const claims = refs.map(({ seq }) => this.claims.get(seq));
    const waiting = (): Claim[] => claims.filter((claim) => claim?.state === 'pending' && !claim.batch) as Claim[];
    const recheckMs = this.#readRecheckMs();
    const quietMs = await this.#backOfQueue.check(waiting());
    const asked = quietMs > 0 ? [] : waiting();
    const outcomes = new Map((await this.#ask(asked)).map((outcome, index) => [asked[index], outcome]));
    const queued: Outcome = { state: 'queued', recheckMs: recheckMsBehind(recheckMs, quietMs) };
    return claims.map((claim) => {
      if (claim?.state === 'held') return { state: 'held', token: claim.token };
      return outcomes.get(claim) ?? (claim?.state === 'pending' ? queued : { state: 'retry' });
    });
  }

  /** Resolves once a quorum no longer has the claims. The other nodes' leases keep retrying, also if this rejects. */
  async remove(refs: readonly ClaimRef[]): Promise<void> {
    const claims = this.untrack(refs);
    await this.removeFromQuorum((node) => node.remove(claims));
  }

  /** Whether the claim holds now, by votes that have not expired. */
  isHolding(claim: Claim): boolean {
    const votes = this.nodes.filter((node) => !node.haveVotesExpired && claim.votes(1 << node.index) > 0);
    return claim.state === 'held' && !claim.isLost && votes.length >= this.quorum;
  }

  /** Makes a holder of a claim that is being adopted, if it has the votes that any claim needs. */
  holdAdopted(claim: Claim): boolean {
    if (claim.state !== 'pending' || claim.agreeingVotes(this.#renewed) < this.quorum) return false;
    claim.state = 'held';
    claim.isMoving = false;
    return true;
  }

  /**
   * A node that cannot vote succeeds at once. But the next holder needs nodes that vote, so it counts towards the quorum
   * only when there are too few of those.
   */
  protected removeFromQuorum(remove: (node: NodeLease) => Promise<unknown>): Promise<unknown> {
    const hasVoters = this.#hasVoters();
    const calls = this.nodes.map((node) => (node.isReady || !hasVoters ? remove(node) : remove(node).then(noVote)));
    return firstQuorum(this.quorum, calls);
  }

  /** The caller must take the claims off the nodes. */
  protected untrack(refs: readonly ClaimRef[]): Claim[] {
    const claims = refs.map(({ seq }) => this.claims.get(seq)).filter((claim) => claim !== undefined);
    for (const claim of claims) {
      this.claims.delete(claim.seq);
      claim.state = 'removed';
      claim.settle({ state: 'retry' });
    }
    return claims;
  }

  protected lose(claim: Claim, reason: string): void {
    claim.isLost = true;
    this.#listener.lost(claim.seq, reason);
  }

  /** Call as a renewal begins. The last one may have reached the other nodes just before they lost the claim too. */
  protected ageVanished(): void {
    for (const [claim, vanished] of this.#vanished) {
      if (vanished.isRecent) vanished.isRecent = false;
      else this.#vanished.delete(claim);
    }
  }

  protected extendFrom(start: number): void {
    this.validFrom = Math.max(this.validFrom, start);
    this.#renewed = this.renewedSince(this.validFrom);
  }

  protected renewedSince(start: number): NodeSet {
    return this.nodes.reduce((set, { renewedAt, index }) => (renewedAt >= start ? set | (1 << index) : set), 0);
  }

  onOpened(node: NodeLease, { serverId }: NodeSession): void {
    const duplicate = this.nodes.find(({ session }) => session?.serverId === serverId);
    if (duplicate) throw listedTwice(duplicate.server, node.server);
  }

  onRenewed(node: NodeLease, session: NodeSession, sentAt: number): void {
    this.#tickets.observe(node.index, session.clockMicros, sentAt);
    this.#renewed = this.renewedSince(this.validFrom);
    this.endBatchesWithoutQuorum();
    if (!node.isReady) return;
    for (const claim of this.claims.values()) {
      claim.yieldIfStuck(node.index);
      if (claim.isOutOfSyncWith(node.index)) node.sync(claim);
    }
  }

  onEnded({ index }: NodeLease): Claim[] {
    const claims = [...this.claims.values()];
    for (const claim of claims) {
      claim.sessionEnded(index);
      if (claim.state === 'held') this.#advance(claim);
    }
    return claims.filter((claim) => claim.mayReclaimOn(index));
  }

  onResult(node: NodeLease, seq: number, result: ClaimResult): void {
    const claim = this.claims.get(seq);
    if (!claim) return;
    const bit = 1 << node.index;
    const hadVote = claim.state === 'held' && claim.votes(bit) > 0;
    const wasPresent = claim.isPresentOn(node.index);
    claim.record(node.index, result);
    if (claim.batch) claim.batch.quietMs = Math.min(claim.batch.quietMs, result.quietMs ?? 0);
    if (claim.detachedBlockers) this.#leftovers.discard(claim);
    const vanished = hadVote && claim.votes(bit) === 0 ? (this.#vanished.get(claim)?.nodes ?? 0) | bit : 0;
    if (vanished) this.#vanished.set(claim, { nodes: vanished, isRecent: true });
    this.#advance(claim, vanished, result.state === 'contested' && claim.isGrantedBy(node.index) ? node : undefined);
    // A holder that has just queued on a node must tell it so, to go before the other waiters.
    const isNewlyQueued = claim.state === 'held' && result.state === 'queued' && !wasPresent;
    if (isNewlyQueued) node.sync(claim);
    else node.syncToken(claim);
  }

  /** The node's result for the claim follows. */
  onBlockedByDetached(node: NodeLease, seq: number, leaseId: string): void {
    const claim = this.claims.get(seq);
    if (claim) claim.detachedBlockers = (claim.detachedBlockers ?? new Map()).set(node.index, leaseId);
  }

  onRevoked(seq: number): void {
    const claim = this.claims.get(seq);
    if (claim) claim.isRevoked = true;
    this.#listener.lost(seq, REVOKED);
  }

  /** A renewal overlaps the claim's own calls, so only a check can confirm that it is gone. */
  onMissing(node: NodeLease, seq: number): void {
    const claim = this.claims.get(seq);
    if (claim && !claim.isLost && claim.isPresentOn(node.index)) node.sync(claim);
  }

  onFound(node: NodeLease, claims: readonly ClaimRef[]): void {
    node.removeLeftovers(claims.filter(({ seq }) => !this.claims.has(seq)));
    for (const ref of claims) {
      const claim = this.claims.get(ref.seq);
      // The core checks only its first waiters, and another may block the queue with a grant whose notice was lost.
      if (claim?.state === 'pending' && claim.isQueuedOn(node.index) && !claim.isInFlightTo(node.index))
        node.sync(claim);
      if (claim) this.#listener.found(ref);
    }
  }

  /**
   * `decide` counts the vote of a node that is behind with its renewals, since it may only be slow. But that vote can
   * expire before the deadline, so it cannot stand in for one that has vanished.
   */
  loseUnprotected(): void {
    for (const [claim, { nodes }] of this.#vanished) {
      const isHeld = claim.state === 'held' && !claim.isLost;
      if (isHeld && claim.votes(this.#renewed & ~nodes) < this.quorum) this.lose(claim, VANISHED);
    }
  }

  /** Rejects or pauses the batches in flight, unless a quorum of nodes can vote. */
  endBatchesWithoutQuorum(): void {
    const readyIn = this.nodes.map(({ failure, session }) => (failure ? Infinity : (session?.graceLeftMs() ?? 0)));
    const retryMs = nthSmallest(readyIn, this.quorum);
    if (retryMs === 0) return;
    const errors = this.nodes.flatMap(({ failure }) => (failure ? [failure.error] : []));
    for (const batch of this.#batches) {
      const unsettled = batch.claims.filter((claim) => claim.batch === batch);
      if (retryMs === Infinity) {
        batch.result.reject(noQuorum(errors, this.nodes.length));
        for (const claim of unsettled) claim.settle({ state: 'retry' });
      } else {
        // A node that is down now may be back before the grace period ends.
        this.#refuse(unsettled, { state: 'paused', retryMs: Math.min(retryMs, 500), reason: GRACE_REASON });
      }
    }
  }

  #ask(claims: readonly Claim[]): Promise<Outcome[]> {
    if (claims.length === 0) return Promise.resolve([]);
    const batch: Batch<Claim> = new Batch(claims, this.#batches, this.#readRecheckMs(), () => this.#askAgain(batch));
    for (let index = 0; index < claims.length; index++) claims[index]?.join(batch, index);
    if (!this.#hasVoters()) this.endBatchesWithoutQuorum();
    for (const node of this.nodes) if (node.isReady) node.syncNow(claims);
    return batch.result.promise;
  }

  #hasVoters(): boolean {
    return this.nodes.reduce((count, { isReady }) => count + Number(isReady), 0) >= this.quorum;
  }

  /** The shortest of the nodes that can vote. */
  #readRecheckMs(): number {
    let ms = RECHECK_MS;
    for (const { isReady, session } of this.nodes) if (isReady && session) ms = Math.min(ms, session.recheckMs());
    return ms;
  }

  #askAgain(batch: Batch<Claim>): void {
    for (const claim of batch.claims) {
      if (claim.batch !== batch) continue;
      for (const node of this.nodes) {
        if (!claim.isGrantedBy(node.index) && !claim.isInFlightTo(node.index)) node.sync(claim);
      }
      this.#advance(claim);
    }
  }

  /** Carries out decisions until the claim must wait for the nodes. */
  #advance(claim: Claim, vanished: NodeSet = 0, contestedAt?: NodeLease): void {
    const { quorum } = this;
    const renewed = this.#renewed;
    if (claim.state === 'pending' && claim.grants(renewed) >= quorum) {
      claim.adoptHighestToken();
      for (const node of this.nodes) node.syncToken(claim);
    }
    const situation = { nodes: this.nodes.length, quorum, renewed, vanished, isContested: contestedAt !== undefined };
    let decision = decide(claim, situation);
    for (; decision !== 'wait' && decision !== 'yield'; decision = decide(claim, situation)) {
      if (decision === 'hold') this.#hold(claim);
      else if (decision === 'lose') this.lose(claim, VANISHED);
      else if (decision === 'recount') this.#recount(claim);
      else if (decision === 'queue') this.#queue(claim);
      else this.#refuse([claim], decision);
    }
    if (claim.batch && claim.answers >= quorum) claim.batch.scheduleTick();
    if (decision === 'yield' && contestedAt) {
      claim.yieldAt(contestedAt.index);
      contestedAt.sync(claim);
    }
  }

  #hold(claim: Claim): void {
    claim.state = 'held';
    if (claim.batch) claim.settle({ state: 'held', token: claim.token });
    else this.#listener.granted(claim.seq, claim.token);
  }

  #queue(claim: Claim): void {
    const { recheckMs, quietMs } = claim.batch as Batch<Claim>;
    // With a quorum it only awaits slow answers. Subscribing and polling would add to the load that may delay them.
    const needsNotices = claim.grants() < this.quorum;
    if (needsNotices) for (const { session } of this.nodes) session?.listen();
    this.#backOfQueue.record(claim, quietMs);
    claim.settle({ state: 'queued', recheckMs: needsNotices ? recheckMsBehind(recheckMs, quietMs) : RECHECK_MS });
  }

  #refuse(claims: readonly Claim[], outcome: Outcome): void {
    for (const claim of claims) claim.settle(outcome);
    this.remove(claims).catch(ignore);
  }

  /** Claims that need a count at the same moment share its calls. */
  #recount(claim: Claim): void {
    if (claim.count) claim.count.isRequested = true;
    if (this.#toCount.push(claim) > 1) return;
    queueMicrotask(() => {
      for (const claims of pagesOf(this.#toCount.splice(0), MAX_PER_CALL)) {
        countHolders(claims, this.nodes, this.quorum, (counted) => this.#advance(counted));
      }
    });
  }
}
