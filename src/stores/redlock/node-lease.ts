import type { ClaimRef, ClaimRequest, DetachResult } from '../../store/contract.js';
import { CLOCK_DRIFT } from '../../store/recovery.js';
import { pagesOf } from '../../util/collections.js';
import { ignore, RESOLVED, SingleFlight } from '../../util/promises.js';
import { Backoff } from '../../util/retry.js';
import { clearTimeout, performance, queueMicrotask, setTimeout } from '../../util/timers.js';
import { type ClaimResult, MAX_PER_CALL } from '../redis/protocol.js';
import { ABSENT, type Claim } from './claim.js';
import type { Node, NodeSession } from './node.js';
import { noVote } from './quorum.js';

export interface NodeListener {
  /** Throws if the session must not be counted. */
  onOpened(node: NodeLease, session: NodeSession): void;
  onRenewed(node: NodeLease, session: NodeSession, sentAt: number): void;
  /** The session has ended, so the node no longer has any of the claims. Gives those to reclaim. */
  onEnded(node: NodeLease): readonly Claim[];
  /** An answer or a notice. */
  onResult(node: NodeLease, seq: number, result: ClaimResult): void;
  onBlockedByDetached(node: NodeLease, seq: number, leaseId: string): void;
  onRevoked(seq: number): void;
  onMissing(node: NodeLease, seq: number): void;
  onFound(node: NodeLease, claims: readonly ClaimRef[]): void;
  loseUnprotected(): void;
  endBatchesWithoutQuorum(): void;
}

/** Beyond this a node gets no new claims until it catches up. Those released by then are never sent. */
const MAX_IN_FLIGHT = 32;
/** How many leftovers are remembered for a node that is down. The next holder of its name discards any other. */
const MAX_TO_DISCARD = 500;

/**
 * One lease on one node, over one session after another. It keeps the node in sync with the claims, despite failures.
 *
 * It runs the client's half of the recovery protocol for its node alone. A vote lasts for a lease from `renewedAt` even
 * if the node forgets it, because of grace. A reclaim that is answered within that time leaves no gap in which the
 * node could have voted for a rival, so the vote goes on counting.
 */
export class NodeLease {
  readonly server: Node;
  readonly index: number;
  session: NodeSession | undefined;
  /** When the last acknowledged heartbeat was sent. It stands still until every reclaim has been answered. */
  renewedAt = -Infinity;
  /** Set from a failed call until a heartbeat succeeds. Meanwhile only heartbeats are sent. */
  failure: { readonly error: unknown } | undefined;
  readonly #leaseId: string;
  readonly #leaseMs: number;
  readonly #listener: NodeListener;
  readonly #backoff = new Backoff();
  readonly #toSync = new Set<Claim>();
  readonly #toRemove = new Set<ClaimRef>();
  /** Detached leases whose claims are leftovers, each with its name. */
  readonly #toDiscard = new Map<string, string>();
  /** The open or the reclaim in flight. */
  readonly #opening = new SingleFlight<void>();
  /** The votes of `#endedSession` that still count, and whose reclaim has not been answered. */
  #toReclaim = new Set<Claim>();
  /** The last session that the node has forgotten or evicted. */
  #endedSession: NodeSession | undefined;
  /** `renewedAt` on the wall clock. */
  #renewedAtWall = -Infinity;
  #sessionCount = 0;
  #inFlight = 0;
  #retryTimer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(server: Node, index: number, leaseId: string, leaseMs: number, listener: NodeListener) {
    this.server = server;
    this.index = index;
    this.#leaseId = leaseId;
    this.#leaseMs = leaseMs;
    this.#listener = listener;
  }

  /** Whether the node may give new votes. One that may have forgotten locks may not, until its grace period is over. */
  get isReady(): boolean {
    return !this.failure && this.#toReclaim.size === 0 && this.session?.graceLeftMs() === 0;
  }

  /** After `close`, it settles once the session that was opening has been closed too. */
  get opening(): Promise<void> | undefined {
    return this.#opening.current;
  }

  /** By either clock, since the monotonic one stops while the machine sleeps. */
  get haveVotesExpired(): boolean {
    const ageMs = Math.max(performance.now() - this.renewedAt, Date.now() - this.#renewedAtWall);
    return ageMs >= this.#leaseMs * (1 - CLOCK_DRIFT);
  }

  /**
   * Renews the session. One that has ended is never revived, since its old claims would come back with it. Its successor
   * opens, reclaims, and then renews, which tells the node that this client is back.
   */
  async heartbeat(expected: readonly ClaimRef[] = []): Promise<void> {
    while (!this.#isClosed) {
      const { session } = this;
      if (this.#opening.current) {
        // An open that began before this heartbeat cannot count as it.
        await this.#opening.current;
      } else if (!session) {
        await this.#opening.run(() => this.#track(undefined, this.#open()));
        if (!this.#endedSession) return;
      } else if (this.#toReclaim.size > 0) {
        await this.#opening.run(() => this.#track(session, this.#reclaim(session)));
      } else if (await this.#track(session, this.#renew(session, expected))) {
        return;
      }
    }
  }

  /** Schedules a call that adds the claim to the node, or reads and updates it there. */
  sync(claim: Claim): void {
    if (this.failure || !this.session) return;
    if (this.#toSync.size === 0) queueMicrotask(() => this.#flush());
    this.#toSync.add(claim);
  }

  /** A call in flight may settle it, so call this again at its answer. */
  syncToken(claim: Claim): void {
    if (claim.disagrees(this.index) && !claim.isInFlightTo(this.index)) this.sync(claim);
  }

  syncNow(claims: readonly Claim[]): void {
    if (this.#toSync.size === 0 && this.#inFlight < MAX_IN_FLIGHT) this.#send(claims);
    else for (const claim of claims) this.sync(claim);
  }

  /** If it rejects, the removal is retried after the next heartbeat. */
  remove(claims: readonly Claim[]): Promise<unknown> {
    if (this.#toSync.size > 0) for (const claim of claims) this.#toSync.delete(claim);
    const sent = claims.filter((claim) => claim.wasSentTo(this.index));
    if (this.failure) {
      for (const claim of sent) this.#toRemove.add(claim);
      return Promise.reject(this.failure.error);
    }
    if (!this.session || sent.length === 0) return RESOLVED;
    // An add that is still in flight runs first, or fails and is then removed again.
    const guardLateAdds = sent.some((claim) => claim.mayArriveLateAt(this.index));
    return this.#remove(this.session, sent.length === claims.length ? claims : sent, guardLateAdds);
  }

  /** Removes claims that the node has although they are no longer tracked, and retries if that fails. */
  removeLeftovers(claims: readonly ClaimRef[]): void {
    if (this.session && claims.length > 0) this.#remove(this.session, claims, false).catch(ignore);
  }

  /** Removes a detached claim that no longer holds its lock, and retries after a heartbeat if that fails. */
  discard(name: string, leaseId: string): void {
    const retry = (): unknown => this.#toDiscard.size < MAX_TO_DISCARD && this.#toDiscard.set(leaseId, name);
    if (this.failure || !this.session) retry();
    else this.#track(this.session, this.session.discard(name, leaseId)).catch(retry);
  }

  /** It tries to detach `seq` 0, which no claim has, so nothing moves. */
  async hasDetached(request: ClaimRequest, id: string): Promise<boolean> {
    const detach = (session: NodeSession): Promise<DetachResult> =>
      session.detach({ ...request, seq: 0, token: 0 }, { id, ttlMs: 1 });
    return (await this.call(detach, { duringGrace: true })) === 'detached';
  }

  /** Runs a call that leaves no claim on the lease. Rejects at once if the node is not ready, or is far behind. */
  async call<T>(send: (session: NodeSession) => Promise<T>, { duringGrace = false } = {}): Promise<T> {
    const session = this.#usableSession();
    return this.isReady || duringGrace ? this.#track(session, send(session)) : noVote();
  }

  /** In place of an add. Gives whether the node had the detached claim, once the listener has been told. */
  async adopt(claim: Claim, from: string): Promise<boolean> {
    const session = this.#usableSession();
    if (!claim.beginCall(this.index)) noVote();
    const call = session.adopt(claim, from).then((memo): [ClaimResult] => {
      if (memo !== undefined) claim.request = { ...claim.request, memo };
      return [memo === undefined ? ABSENT : { state: 'held', value: claim.token }];
    });
    this.#report(session, [claim], call);
    return (await call)[0] !== ABSENT;
  }

  async close(claims: readonly Claim[]): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#retryTimer);
    const { session } = this;
    this.session = undefined;
    await session?.close([...claims.filter((claim) => claim.wasSentTo(this.index)), ...this.#toRemove]);
  }

  /** Only the first session's open counts as a heartbeat. */
  async #open(): Promise<void> {
    const [sentAt, sentAtWall] = [performance.now(), Date.now()];
    const session = this.server.session(`${this.#leaseId}n${this.index}s${++this.#sessionCount}`, {
      granted: (seq, result) => session === this.session && this.#listener.onResult(this, seq, result),
      blockedByDetached: (seq, leaseId) => this.#listener.onBlockedByDetached(this, seq, leaseId),
      revoked: (seq) => this.#listener.onRevoked(seq),
      missing: (seq) => this.#listener.onMissing(this, seq),
      found: (claims) => this.#listener.onFound(this, claims),
      ended: () => this.#ended(session),
    });
    try {
      await session.open(this.#endedSession);
      if (this.#isClosed) throw new Error('the lease was closed');
      this.#listener.onOpened(this, session);
    } catch (error) {
      const closing = session.close([]).catch(ignore);
      if (this.#isClosed) await closing;
      throw error;
    }
    this.session = session;
    if (!this.#endedSession) this.#renewed(session, sentAt, sentAtWall);
  }

  /** After a failure, the next heartbeat carries on with the same session. If that ends too, its successor starts over. */
  async #reclaim(session: NodeSession): Promise<void> {
    for (const page of pagesOf([...this.#toReclaim], MAX_PER_CALL)) {
      const claims = this.haveVotesExpired ? [] : page.filter((claim) => claim.mayReclaimOn(this.index));
      for (const claim of claims) claim.recordUncertainCall(this.index);
      const results = await session.reclaim(claims).catch((error: unknown): boolean[] => {
        if (session === this.session) throw error;
        return [];
      });
      if (session !== this.session) return;
      const kept = new Set(this.haveVotesExpired ? [] : claims.filter((_, index) => results[index]));
      for (const claim of page) {
        const result: ClaimResult = kept.has(claim) ? { state: 'held', value: claim.token } : ABSENT;
        this.#listener.onResult(this, claim.seq, result);
        // A reclaim that does not count may still have taken effect.
        claim.recordUncertainCall(this.index);
        this.#toReclaim.delete(claim);
      }
    }
    // The next renewal can end the node's grace long before the deadline, so no lock may still rely on that grace.
    this.#listener.loseUnprotected();
  }

  async #renew(session: NodeSession, expected: readonly ClaimRef[]): Promise<boolean> {
    const [sentAt, sentAtWall] = [performance.now(), Date.now()];
    const isAlive = await session.renew(expected);
    if (isAlive) this.#renewed(session, sentAt, sentAtWall);
    return isAlive;
  }

  #renewed(session: NodeSession, sentAt: number, sentAtWall: number): void {
    if (session !== this.session) return;
    if (sentAt > this.renewedAt) [this.renewedAt, this.#renewedAtWall] = [sentAt, sentAtWall];
    this.failure = undefined;
    for (const page of pagesOf([...this.#toRemove], MAX_PER_CALL)) this.#remove(session, page, true).catch(ignore);
    this.#toRemove.clear();
    const toDiscard = [...this.#toDiscard];
    this.#toDiscard.clear();
    for (const [leaseId, name] of toDiscard) this.discard(name, leaseId);
    this.#listener.onRenewed(this, session, sentAt);
  }

  #ended(session: NodeSession): void {
    if (session !== this.session) return;
    this.session = undefined;
    this.#endedSession = session;
    this.#toSync.clear();
    this.#toRemove.clear();
    session.stop();
    this.#toReclaim = new Set(this.#listener.onEnded(this));
    this.heartbeat().catch(ignore);
  }

  /** Gives `call` itself, since each promise costs on the path of every lock. `onEnd` runs before the caller goes on. */
  #track<T>(
    session: NodeSession | undefined,
    call: Promise<T>,
    onEnd?: (reply?: T, hasFailed?: true) => void,
  ): Promise<T> {
    this.#inFlight++;
    const end = (reply?: T, hasFailed?: true): void => {
      this.#inFlight--;
      if (this.#toSync.size > 0) queueMicrotask(() => this.#flush());
      if (session === this.session) onEnd?.(reply, hasFailed);
    };
    call.then(end, (error: unknown) => {
      if (session === this.session && !this.#isClosed) this.#failed(error);
      end(undefined, true);
    });
    return call;
  }

  #failed(error: unknown): void {
    this.failure = { error };
    this.#toSync.clear();
    this.#retryTimer ??= setTimeout(() => {
      this.#retryTimer = undefined;
      this.heartbeat().catch(ignore);
    }, this.#backoff.next()).unref();
    this.#listener.endBatchesWithoutQuorum();
  }

  /** Throws at once if the node has failed, is still reclaiming, or is far behind. */
  #usableSession(): NodeSession {
    if (this.failure) throw this.failure.error;
    return this.session && this.#toReclaim.size === 0 && this.#inFlight < MAX_IN_FLIGHT ? this.session : noVote();
  }

  #flush(): void {
    while (this.#toSync.size > 0 && this.#inFlight < MAX_IN_FLIGHT) {
      const claims: Claim[] = [];
      for (const claim of this.#toSync) if (this.#toSync.delete(claim) && claims.push(claim) === MAX_PER_CALL) break;
      this.#send(claims);
    }
  }

  #send(claims: readonly Claim[]): void {
    const { session, index } = this;
    if (!session || !this.isReady) return;
    const adds: Claim[] = [];
    const checks: Claim[] = [];
    for (const claim of claims) {
      if (claim.state === 'removed' || claim.isMoving || !claim.beginCall(index)) continue;
      (claim.isPresentOn(index) ? checks : adds).push(claim);
    }
    // Passing the same array to every node lets them share its encoding.
    if (adds.length > 0) this.#report(session, adds, session.add(adds.length === claims.length ? claims : adds));
    if (checks.length > 0) this.#report(session, checks, session.check(checks.map((claim) => claim.updateFor(index))));
  }

  #report(session: NodeSession, claims: readonly Claim[], call: Promise<ClaimResult[]>): void {
    void this.#track(session, call, (results) => {
      claims.forEach((claim, index) => {
        const isWantedAgain = claim.endCall(this.index, !results);
        if (results) this.#listener.onResult(this, claim.seq, results[index] as ClaimResult);
        else if (claim.state === 'removed') this.#toRemove.add(claim);
        if (isWantedAgain && claim.state !== 'removed') this.sync(claim);
      });
    });
  }

  #remove(session: NodeSession, claims: readonly ClaimRef[], guardLateAdds: boolean): Promise<unknown> {
    return this.#track(session, session.remove(claims, guardLateAdds), (_, hasFailed) => {
      if (hasFailed) for (const claim of claims) this.#toRemove.add(claim);
    });
  }
}
