import type { ClaimRequest, LeaseListener, Outcome } from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import { GRACE_REASON } from '../redis/grace.js';
import { MAX_PER_CALL } from '../redis/protocol.js';
import { Batch } from './batch.js';
import { Claim } from './claim.js';
import type { NodeResult } from './node.js';
import type { NodeLease } from './node-lease.js';
import { countNodes, noQuorum, removeFromQuorum } from './quorum.js';
import { SemaphoreCheck } from './semaphore-check.js';

/** The claims of one lease, and what the nodes' answers add up to. */
export class QuorumTracker {
  readonly claims = new Map<number, Claim>();
  /** The nodes that are bound to keep the lease until the client's deadline. A grant by any other is not yet counted. */
  fresh = 0;
  /** The nodes found to lack each claim since the last renewal began. Putting it back on one must not hide a loss. */
  readonly vanished = new Map<Claim, number>();
  readonly #members: readonly NodeLease[];
  readonly #quorum: number;
  readonly #listener: LeaseListener;
  readonly #rounds = new Set<Batch>();
  readonly #toCount: Claim[] = [];
  #recheckMs = 0;

  constructor(members: readonly NodeLease[], quorum: number, listener: LeaseListener) {
    this.#members = members;
    this.#quorum = quorum;
    this.#listener = listener;
  }

  add(asks: readonly ClaimRequest[], firstTicket: number): Promise<Outcome[]> {
    const claims = asks.map((ask, place) => new Claim(ask, firstTicket + place));
    for (const claim of claims) this.claims.set(claim.seq, claim);
    return this.#ask(claims);
  }

  async check(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    const claims = asks.map(({ seq }) => this.claims.get(seq));
    const waiting = claims.filter((claim) => claim?.stage === 'asking' && !claim.round) as Claim[];
    const outcomes = new Map((await this.#ask(waiting)).map((outcome, place) => [waiting[place], outcome]));
    return claims.map((claim) => {
      if (claim?.stage === 'held') return { state: 'held', token: claim.token };
      return outcomes.get(claim) ?? (claim ? { state: 'queued', recheckMs: this.#recheckMs } : { state: 'retry' });
    });
  }

  /** Resolves once a quorum is rid of the claims. Each member sees to the rest, also if this rejects. */
  async remove(asks: readonly Pick<ClaimRequest, 'seq'>[]): Promise<void> {
    const claims = this.drop(asks);
    await removeFromQuorum(this.#quorum, this.#members, (member) => member.remove(claims));
  }

  /** Stops pursuing the claims, and leaves it to the caller to take them off the nodes. */
  drop(asks: readonly Pick<ClaimRequest, 'seq'>[]): Claim[] {
    const claims: Claim[] = [];
    for (const { seq } of asks) {
      const claim = this.claims.get(seq);
      if (!claim) continue;
      this.claims.delete(seq);
      claim.stage = 'removed';
      claim.round?.settle(claim, { state: 'retry' });
      claims.push(claim);
    }
    return claims;
  }

  record(member: NodeLease, claim: Claim, verdict: NodeResult): void {
    const hadVote = claim.votes & member.bit;
    const isNewThere = !(claim.present & member.bit);
    claim.record(member.index, verdict);
    claim.heard |= member.bit;
    if (hadVote && !(claim.votes & member.bit) && claim.stage === 'held') {
      const vanished = (this.vanished.get(claim) ?? 0) | member.bit;
      this.vanished.set(claim, vanished);
      this.#loseIfShort(claim, claim.votes & ~vanished);
    }
    this.#review(claim);
    if (verdict.state === 'contested' && claim.stage === 'asking' && claim.isGrantedBy(member.index)) {
      // Every node orders waiters alike, so if all but holders give way, the earliest claim gathers a quorum.
      claim.yieldAt(member.index);
      member.sync(claim);
    } else if (claim.disagrees(member.index) || (claim.stage === 'held' && verdict.state === 'queued' && isNewThere)) {
      member.sync(claim);
    }
  }

  /** The member's session is over, and with it all that the node had. */
  forget({ index, bit }: NodeLease): void {
    for (const claim of this.claims.values()) {
      claim.forget(index);
      claim.calling &= ~bit;
      claim.heard &= ~bit;
      if (claim.refusals) claim.refusals[index] = undefined;
      this.#loseIfShort(claim);
    }
  }

  /** The claim stays on the nodes that have it until its holder has stopped. */
  lose(claim: Claim, reason: string): void {
    claim.isLost = true;
    this.#listener.lost(claim.seq, reason);
  }

  #review(claim: Claim): void {
    if (claim.stage === 'removed') return;
    if (claim.limit > 0) this.#certify(claim);
    if (claim.stage === 'held') return;
    if (countNodes(claim.granted & this.fresh) >= this.#quorum) {
      const agreeing = claim.agree();
      const isHeld = countNodes(agreeing & claim.votes & this.fresh) >= this.#quorum;
      if (isHeld) this.#hold(claim);
      if (agreeing !== claim.granted) {
        for (const member of this.#members) if (claim.disagrees(member.index)) member.sync(claim);
      }
      if (isHeld) return;
    }
    const outcome = claim.round?.judge(claim, this.#quorum, this.#members.length);
    if (outcome === 'queued') {
      for (const { session } of this.#members) session?.listen();
      claim.round?.settle(claim, { state: 'queued', recheckMs: this.#recheckMs });
    } else if (outcome) this.#turnAway([claim], outcome);
  }

  /** Ends the rounds that too few nodes can answer. */
  reviewRounds(): void {
    const members = this.#members;
    const failures = members.flatMap(({ failure }) => (failure ? [failure.error] : []));
    const graces = members.map(({ failure, session }) => (failure ? Infinity : (session?.graceLeftMs() ?? 0)));
    const retryMs = graces.sort((a, b) => a - b)[this.#quorum - 1] as number;
    if (retryMs === 0) return;
    for (const round of this.#rounds) {
      if (retryMs === Infinity) round.fail(noQuorum(failures, members.length));
      else {
        const open = round.claims.filter((claim) => claim.round === round);
        // A node that is down now may be back sooner.
        this.#turnAway(open, { state: 'paused', retryMs: Math.min(retryMs, 500), reason: GRACE_REASON });
      }
    }
  }

  async #ask(claims: Claim[]): Promise<Outcome[]> {
    if (claims.length === 0) return [];
    const round: Batch = new Batch(claims, () => this.#askAgain(round));
    this.#rounds.add(round);
    try {
      const ready = this.#members.filter((member) => member.isReady);
      if (ready.length < this.#quorum) this.reviewRounds();
      else {
        const pauses = ready.map(({ session }) => session?.recheckMs() ?? 0);
        this.#recheckMs = Math.min(...pauses);
      }
      for (const member of ready) member.syncNow(claims);
      return await round.outcomes;
    } finally {
      this.#rounds.delete(round);
    }
  }

  #askAgain(round: Batch): void {
    for (const claim of round.claims) {
      if (claim.round !== round) continue;
      for (const member of this.#members) if (!((claim.granted | claim.calling) & member.bit)) member.sync(claim);
      this.#review(claim);
    }
  }

  #hold(claim: Claim): void {
    claim.stage = 'held';
    // It now waits on the nodes that lack it, so that it outlives more failures.
    claim.mayQueue = true;
    if (claim.round) claim.round.settle(claim, { state: 'held', token: claim.token });
    else this.#listener.granted(claim.seq, claim.token);
  }

  #loseIfShort(claim: Claim, votes = claim.votes): void {
    if (claim.stage !== 'held' || claim.isLost || countNodes(votes) >= this.#quorum) return;
    this.lose(claim, 'too many of the nodes that granted it no longer have it');
  }

  #turnAway(claims: readonly Claim[], outcome: Outcome): void {
    for (const claim of claims) claim.round?.settle(claim, outcome);
    this.remove(claims).catch(ignore);
  }

  #certify(claim: Claim): void {
    if (claim.isInCensus || claim.granted === claim.certified || countNodes(claim.granted) < this.#quorum) return;
    claim.isInCensus = true;
    if (this.#toCount.push(claim) > 1) return;
    queueMicrotask(() => {
      for (const claims of pagesOf(this.#toCount.splice(0), MAX_PER_CALL)) {
        for (const counted of claims) counted.beingCertified = counted.granted;
        new SemaphoreCheck(claims, this.#members, this.#quorum, (counted) => this.#review(counted));
      }
    });
  }
}
