import type { ClaimRef } from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { ignore, RESOLVED } from '../../util/promises.js';
import { Backoff } from '../../util/retry.js';
import { MAX_PER_CALL } from '../redis/protocol.js';
import type { Claim } from './claim.js';
import type { Node, NodeResult, NodeSession } from './node.js';
import { noVote } from './quorum.js';

export interface NodeListener {
  /** Throws if the session must not be counted. */
  opened(member: NodeLease, session: NodeSession): void;
  renewed(member: NodeLease, session: NodeSession, sentAt: number): void;
  /** The node no longer has any of the claims. */
  ended(member: NodeLease): void;
  /** The node cannot answer for now. */
  failed(): void;
  answered(member: NodeLease, claim: Claim, verdict: NodeResult): void;
  woken(member: NodeLease, seq: number, verdict: NodeResult): void;
  revoked(seq: number): void;
  missing(member: NodeLease, seq: number): void;
  found(member: NodeLease, claims: readonly ClaimRef[]): void;
}

/** Beyond this a node gets no new claims until it catches up. Those released by then are never sent. */
const MOST_CALLS = 32;

/** One lease's dealings with one node. It brings the node in line with the claims, whatever calls fail. */
export class NodeLease {
  readonly index: number;
  readonly bit: number;
  session: NodeSession | undefined;
  /** When the last acknowledged heartbeat of `session` was sent. */
  renewedAt = -Infinity;
  /** Set from a failed call until a heartbeat succeeds. Meanwhile only heartbeats are sent. */
  failure: { readonly error: unknown } | undefined;
  readonly #node: Node;
  readonly #leaseId: string;
  readonly #listener: NodeListener;
  readonly #backoff = new Backoff();
  readonly #pending = new Set<Claim>();
  readonly #unremoved = new Set<ClaimRef>();
  #sessions = 0;
  #calls = 0;
  #opening: Promise<void> | undefined;
  #probe: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(node: Node, index: number, leaseId: string, listener: NodeListener) {
    this.#node = node;
    this.index = index;
    this.bit = 1 << index;
    this.#leaseId = leaseId;
    this.#listener = listener;
  }

  /** Whether the node's word counts. One that may have forgotten locks has no say until its grace is over. */
  get isReady(): boolean {
    return !this.failure && this.session?.graceLeftMs() === 0;
  }

  /** Renews the session, or opens one. A session is never revived, since its old claims would come back with it. */
  async heartbeat(expected: readonly ClaimRef[] = []): Promise<void> {
    const { session } = this;
    const sentAt = performance.now();
    if (session && (await this.#attempt(session, session.renew(expected)))) return this.#renewed(session, sentAt);
    if (this.#isClosed) return;
    if (this.session && this.session !== session) return this.heartbeat();
    // What began before this heartbeat cannot stand for it.
    if (this.#opening) return this.#opening.then(() => this.heartbeat());
    this.#opening = this.#attempt(undefined, this.#open()).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  /** Adds the claims, or reads and amends them, soon. */
  sync(claim: Claim): void {
    if (this.failure || !this.session) return;
    if (this.#pending.size === 0) queueMicrotask(() => this.#flush());
    this.#pending.add(claim);
  }

  syncNow(claims: readonly Claim[]): void {
    if (this.#pending.size === 0 && this.#calls < MOST_CALLS) this.#send(claims);
    else for (const claim of claims) this.sync(claim);
  }

  /** If it rejects, the member goes on trying. */
  remove(claims: readonly Claim[]): Promise<unknown> {
    if (this.#pending.size > 0) for (const claim of claims) this.#pending.delete(claim);
    const sent = claims.filter((claim) => claim.sent & this.bit);
    if (this.failure) {
      for (const claim of sent) this.#unremoved.add(claim);
      return Promise.reject(this.failure.error);
    }
    if (!this.session || sent.length === 0) return RESOLVED;
    // An add that is still under way runs first, or fails and is dealt with then.
    const isUncertain = sent.some((claim) => claim.unanswered & this.bit);
    return this.#remove(this.session, sent.length === claims.length ? claims : sent, isUncertain);
  }

  /** Removes claims that the node has although they were dropped, and goes on trying if that fails. */
  discard(claims: readonly ClaimRef[]): void {
    if (this.session && claims.length > 0) this.#remove(this.session, claims, false).catch(ignore);
  }

  /** Runs a call that leaves no claim. Rejects at once if the node is not ready, or is far behind. */
  async ask<T>(call: (session: NodeSession) => Promise<T>): Promise<T> {
    if (this.failure) throw this.failure.error;
    if (!this.session || !this.isReady || this.#calls >= MOST_CALLS) noVote();
    return this.#attempt(this.session, call(this.session));
  }

  async close(claims: readonly Claim[]): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#probe);
    const { session } = this;
    this.session = undefined;
    await session?.close([...claims.filter((claim) => claim.sent & this.bit), ...this.#unremoved]);
  }

  async #open(): Promise<void> {
    const sentAt = performance.now();
    const session = this.#node.session(`${this.#leaseId}n${this.index}s${++this.#sessions}`, {
      granted: (seq, verdict) => session === this.session && this.#listener.woken(this, seq, verdict),
      revoked: (seq) => this.#listener.revoked(seq),
      missing: (seq) => this.#listener.missing(this, seq),
      found: (claims) => this.#listener.found(this, claims),
      ended: () => this.#ended(session),
    });
    try {
      await session.open();
      if (this.#isClosed) throw new Error('the lease was closed');
      this.#listener.opened(this, session);
    } catch (error) {
      session.close([]).catch(ignore);
      throw error;
    }
    this.session = session;
    this.#renewed(session, sentAt);
  }

  #renewed(session: NodeSession, sentAt: number): void {
    if (session !== this.session) return;
    this.renewedAt = Math.max(this.renewedAt, sentAt);
    this.failure = undefined;
    const unremoved = [...this.#unremoved];
    this.#unremoved.clear();
    for (const page of pagesOf(unremoved, MAX_PER_CALL)) this.#remove(session, page, true).catch(ignore);
    this.#listener.renewed(this, session, sentAt);
  }

  #ended(session: NodeSession): void {
    if (session !== this.session) return;
    this.session = undefined;
    this.renewedAt = -Infinity;
    this.#pending.clear();
    this.#unremoved.clear();
    session.close([]).catch(ignore);
    this.#listener.ended(this);
    this.heartbeat().catch(ignore);
  }

  async #attempt<T>(session: NodeSession | undefined, call: Promise<T>): Promise<T> {
    this.#calls++;
    try {
      return await call;
    } catch (error) {
      if (session === this.session && !this.#isClosed) this.#failed(error);
      throw error;
    } finally {
      this.#calls--;
      if (this.#pending.size > 0) queueMicrotask(() => this.#flush());
    }
  }

  #failed(error: unknown): void {
    this.failure = { error };
    this.#pending.clear();
    this.#probe ??= setTimeout(() => {
      this.#probe = undefined;
      this.heartbeat().catch(ignore);
    }, this.#backoff.next()).unref();
    this.#listener.failed();
  }

  #flush(): void {
    while (this.#pending.size > 0 && this.#calls < MOST_CALLS) {
      const claims: Claim[] = [];
      for (const claim of this.#pending) if (this.#pending.delete(claim) && claims.push(claim) === MAX_PER_CALL) break;
      this.#send(claims);
    }
  }

  #send(claims: readonly Claim[]): void {
    const { session, bit, index } = this;
    if (!session || !this.isReady) return;
    const adds: Claim[] = [];
    const checks: Claim[] = [];
    for (const claim of claims) {
      if (claim.stage === 'removed') continue;
      if (claim.calling & bit) claim.again |= bit;
      else (claim.present & bit ? checks : adds).push(claim);
      claim.calling |= bit;
      claim.sent |= bit;
    }
    if (adds.length > 0) this.#await(session, adds, session.add(adds.length === claims.length ? claims : adds));
    if (checks.length > 0) this.#await(session, checks, session.check(checks.map((claim) => claim.amendment(index))));
  }

  #await(session: NodeSession, claims: Claim[], call: Promise<NodeResult[]>): void {
    const { bit } = this;
    const finish = (verdicts: NodeResult[] | undefined): void => {
      if (session !== this.session) return;
      for (let place = 0; place < claims.length; place++) {
        const claim = claims[place] as Claim;
        const isWantedAgain = claim.again & bit;
        claim.calling &= ~bit;
        claim.again &= ~bit;
        if (claim.stage === 'removed') {
          if (!verdicts) this.#unremoved.add(claim);
          continue;
        }
        if (verdicts) this.#listener.answered(this, claim, verdicts[place] as NodeResult);
        else claim.unanswered |= bit;
        if (isWantedAgain) this.sync(claim);
      }
    };
    this.#attempt(session, call).then(finish, () => finish(undefined));
  }

  #remove(session: NodeSession, claims: readonly ClaimRef[], isUncertain: boolean): Promise<unknown> {
    return this.#attempt(session, session.remove(claims, isUncertain)).catch((error: unknown) => {
      if (session === this.session) for (const claim of claims) this.#unremoved.add(claim);
      throw error;
    });
  }
}
