import { publishStoreError } from '../events.js';
import { batched, batchedByKey } from '../store/batcher.js';
import { isToken } from '../store/checked-lease.js';
import type { ClaimRef, ClaimRequest, Connection, HeldClaim, Mark, Outcome, Successor } from '../store/contract.js';
import { LEASE_GONE, REVOKED } from '../store/contract.js';
import { PLAIN_CLAIM } from '../store/plain-claim.js';
import { randomId } from '../store/random-id.js';
import { type Deferred, defer, RESOLVED } from '../util/promises.js';
import { isFatal } from '../util/retry.js';
import { withTimeout } from '../util/timeout.js';
import { performance, setTimeout } from '../util/timers.js';
import { type ClaimOwner, requestOf, requestsOf, type TrackedClaim } from './claim.js';
import { ClaimMover } from './claim-mover.js';
import { ClaimWriter } from './claim-writer.js';
import type { ProcessKeepAlive } from './keep-alive.js';
import { type Instant, LeaseMonitor, type Loss, now, stopMargin } from './lease-monitor.js';
import { RecoveringLease } from './recovering-lease.js';
import { WaiterPoller } from './waiter-poller.js';

/** What a session needs of the client that opened it. */
export interface SessionHost {
  readonly kind: string;
  readonly connection: Connection;
  readonly keepAlive: ProcessKeepAlive;
  /** The session's lease has been closed in the store, or closing it has failed. */
  sessionClosed(session: Session): void;
}

/** One lease and its claims. Whatever happens to a call, each claim ends up either in use or out of the store. */
export class Session {
  readonly id: string;
  readonly lease: RecoveringLease;
  readonly mover: ClaimMover;
  /** The result in the name's mark, or undefined if it has no mark. */
  readonly readMark: (name: string) => Promise<string | undefined>;
  readonly #host: SessionHost;
  readonly #monitor: LeaseMonitor;
  readonly #poller: WaiterPoller<TrackedClaim>;
  readonly #claims = new Map<number, TrackedClaim>();
  readonly #writer: ClaimWriter;
  readonly #sendMark: (mark: Mark) => Promise<boolean>;
  /** How many writes of a mark under each claim have had no answer. They can take effect until it is removed. */
  readonly #unansweredMarks = new WeakMap<TrackedClaim, number>();
  readonly #end: Deferred<void> = defer();
  #closed: Promise<void> | undefined;
  #lastSeq = 0;
  #hasHandedOver = false;
  /** When an add was last answered, and `#lastSeq` at that time. */
  #lastAddReply = { at: 0, seq: 0 };

  static async open(host: SessionHost): Promise<Session> {
    const id = randomId();
    const requestedAt = now();
    let session: Session | undefined;
    const lease = await RecoveringLease.open(host, id, {
      granted: (seq, token) => session?.onGranted(seq, token),
      lost: (seq, reason) => session?.onLost(seq, reason),
      found: (claim) => session?.onFound(claim),
      ended: (detail) => session?.end({ reason: 'expired', detail }),
      forgotten: () => session?.onForgotten(),
      holders: () => session?.holders() ?? [],
    });
    session = new Session(host, id, lease, requestedAt);
    if (session.isValid()) return session;
    throw new Error(`it took most of a lease (${lease.leaseMs} ms) to grant one`);
  }

  private constructor(host: SessionHost, id: string, lease: RecoveringLease, requestedAt: Instant) {
    this.id = id;
    this.lease = lease;
    this.#host = host;
    const { batching } = host.connection;
    const failed = (error: unknown): void => this.#failed(error);
    this.#monitor = new LeaseMonitor(lease, requestedAt, {
      expected: () => requestsOf([...this.#claims.values()].filter(isAcknowledged)),
      ended: (loss) => this.#ended(loss),
      failed,
    });
    this.#poller = new WaiterPoller(lease, { answered: (claim, outcome) => this.#settle(claim, outcome), failed });
    this.#writer = new ClaimWriter(lease, batching, {
      added: (claims, outcomes) => this.#addsAnswered(claims, outcomes),
      gone: (claim) => this.#drop(claim),
      shouldRetry: () => !this.loss,
      failed,
    });
    this.mover = new ClaimMover(lease, host.keepAlive, {
      adopted: (claim, token) => {
        // The ticket may still be good if it was the late-add guard that refused.
        const refusal = claim.request.seq <= this.#writer.abandonedUpTo ? 'retry' : 'busy';
        this.#addsAnswered([claim], [token === undefined ? { state: refusal } : { state: 'held', token }]);
      },
      unanswered: (claim) => this.#writer.abandon(claim),
      notDetached: (claim) => void this.remove(Object.assign(claim, { state: 'held', next: undefined })),
      detached: (claim) => this.#untrack(claim),
      failed,
    });
    this.#sendMark = batched(batching, (marks: Mark[]) => lease.mark(marks));
    const readMark = batchedByKey(batching, (names) => lease.marked(names));
    // A store learns that a successor holds only from the removal of the claim ahead.
    this.readMark = (name) =>
      this.#hasHandedOver ? this.#writer.removalsSettled().then(() => readMark(name)) : readMark(name);
  }

  /** Set once the session has ended. It never starts again. */
  get loss(): Loss | undefined {
    return this.#monitor.loss;
  }

  /** Resolves when the session ends. */
  get ended(): Promise<void> {
    return this.#end.promise;
  }

  /** Ends the session if its deadline has passed, without waiting for a timer. */
  isValid(): boolean {
    return this.#monitor.isValid();
  }

  timeLeft(): number {
    return this.#monitor.timeLeft();
  }

  /** Adds a claim with the next batch: the `ClaimWriter` sends it, and `#settle` tells the owner the outcome. */
  add(owner: ClaimOwner, mayQueue: boolean): TrackedClaim {
    const claim = this.#track(requestOf(++this.#lastSeq, owner, mayQueue), 'unsent', owner);
    this.#writer.add(claim);
    return claim;
  }

  /** Like `add`, for the claim of a detached lease. The outcome is `busy` if that is no longer there. */
  adopt(owner: ClaimOwner, token: number, from: string): TrackedClaim {
    const claim = this.#track(requestOf(++this.#lastSeq, owner, false), 'sent', owner);
    claim.lastCall = this.mover.adopt(claim, token, from);
    return claim;
  }

  async mark(mark: Mark): Promise<boolean> {
    const claim = this.#claims.get(mark.seq);
    if (!claim) return false;
    const count = (change: number): unknown =>
      this.#unansweredMarks.set(claim, (this.#unansweredMarks.get(claim) ?? 0) + change);
    count(1);
    const isWritten = await this.#sendMark(mark);
    count(-1);
    return isWritten;
  }

  /** Whether an earlier write of a mark under this claim could still arrive, and undo the next. */
  hasUnansweredMark(seq: number): boolean {
    return Boolean(this.#unansweredMarks.get(this.#claims.get(seq) as TrackedClaim));
  }

  /** Removes a claim in any state. Resolves when the store has answered or the first try has failed. */
  remove(claim: TrackedClaim): Promise<void> {
    claim.owner = undefined;
    if (claim.state === 'sent') return claim.lastCall.then(() => this.remove(claim));
    if (claim.state === 'removing' || claim.state === 'removed') return claim.lastCall;
    if (claim.state === 'detaching' || this.mover.keepForMinHold(claim)) return this.loss ? RESOLVED : claim.lastCall;
    if (claim.state === 'unsent' || this.loss) {
      this.#untrack(claim);
      return RESOLVED;
    }
    if (claim.state === 'queued') this.#poller.delete(claim);
    const next = claim.state === 'held' && claim.next && !this.#unansweredMarks.get(claim) ? claim.next : undefined;
    this.#writer.remove(claim);
    if (next) this.#hasHandedOver = true;
    if (next && this.isValid()) this.#settle(next.claim, { state: 'held', token: next.token });
    return claim.lastCall;
  }

  /** Resolves when each removal so far has been answered or has failed. */
  removalsSettled(): Promise<unknown> {
    return Promise.all([this.#writer.removalsSettled(), this.mover.settled()]);
  }

  /** Whether the claim only waits behind this client's other adds: the store answered one since, in the last second. */
  isInBacklog({ request }: TrackedClaim): boolean {
    return request.seq <= this.#lastAddReply.seq && performance.now() - this.#lastAddReply.at < 1000;
  }

  /** Whether the store is acknowledging its renewals. */
  isHealthy(): boolean {
    return this.isValid() && !this.#monitor.isFailing;
  }

  waiters(): ClaimOwner[] {
    return [...this.#claims.values()].flatMap(({ owner, state }) => (owner && state !== 'held' ? owner : []));
  }

  /** Holders lose their locks, and waiters ask again on another session. */
  end(loss: Loss): void {
    this.#monitor.end(loss);
  }

  /** Closes the lease of a session that has ended. If that fails, other clients evict it once it expires. */
  close(): Promise<void> {
    const closed = (): void => this.#host.sessionClosed(this);
    this.#closed ??= this.mover
      .finish()
      .then(() => withTimeout(this.lease.close()))
      .then(closed, closed);
    return this.#closed;
  }

  #addsAnswered(claims: TrackedClaim[], outcomes: Outcome[]): void {
    // A grant that arrives after the lease's deadline must not be used. Its owner asks again on a new session.
    if (!this.isValid()) return;
    this.#lastAddReply = { at: performance.now(), seq: this.#lastSeq };
    for (const [index, claim] of claims.entries()) {
      const outcome = outcomes[index] as Outcome;
      const token = outcome.state === 'queued' ? claim.earlyToken : undefined;
      this.#settle(claim, token === undefined ? outcome : { state: 'held', token });
    }
  }

  /** Applies the store's answer to a claim that was waiting for one. */
  #settle(claim: TrackedClaim, outcome: Outcome): void {
    if (claim.state !== 'sent' && claim.state !== 'queued') return;
    if (claim.state === 'queued') this.#poller.delete(claim);
    const { owner } = claim;
    if (outcome.state === 'held' || outcome.state === 'queued') {
      claim.state = outcome.state;
      claim.lastCall = RESOLVED;
      if (outcome.state === 'queued') this.#queue(claim, outcome.recheckMs, outcome.successor);
    } else this.#untrack(claim);
    owner?.answered(outcome);
  }

  #queue(claim: TrackedClaim, recheckMs: number, successor: Successor | undefined): void {
    this.#poller.add(claim, recheckMs);
    // The store must see a detachable claim hold before it can move it.
    const ahead = successor && !claim.request.isDetachable && this.#claims.get(successor.of);
    if (ahead) ahead.next = { claim, token: successor.token };
  }

  private onGranted(seq: number, token: number): void {
    const claim = isToken(token) ? this.#claims.get(seq) : undefined;
    if (claim?.state === 'sent') claim.earlyToken = token;
    else if (claim?.state === 'queued') this.#settle(claim, { state: 'held', token });
  }

  private onLost(seq: number, detail: string): void {
    const claim = this.#claims.get(seq);
    if (claim && detail === REVOKED) this.mover.revoked(claim);
    if (!claim?.owner || claim.state === 'removing') return;
    const { owner } = claim;
    // Whatever took this claim may have taken the next.
    claim.next = undefined;
    this.mover.cancelMinHold(claim);
    if (claim.state === 'held') owner.lose({ reason: detail === REVOKED ? 'revoked' : 'expired', detail });
    else {
      void this.remove(claim);
      owner.answered({ state: 'retry' });
    }
  }

  /** A `seq` is never reused, so a claim that is no longer tracked can never be wanted again. */
  private onFound({ seq, name }: ClaimRef): void {
    if (!(seq <= this.#lastSeq) || this.#claims.has(seq) || this.loss) return;
    void this.remove(this.#track(requestOf(seq, { name, ...PLAIN_CLAIM }, false), 'held'));
  }

  private onForgotten(): void {
    if (this.loss) return;
    this.#dropAllButHolders(LEASE_GONE);
    this.#monitor.renewSoon();
  }

  private holders(): HeldClaim[] {
    return [...this.#claims.values()].flatMap(({ request, owner }) =>
      owner?.isHeld() ? { ...request, token: owner.token } : [],
    );
  }

  /** Waiters ask again after `retryMs`, or else with backoff. The mover sees each detach to its end. */
  #dropAllButHolders(error: unknown, retryMs?: number): void {
    for (const claim of [...this.#claims.values()]) {
      if (claim.state === 'detaching' || (claim.state === 'held' && claim.owner)) continue;
      if (claim.state === 'queued') this.#poller.delete(claim);
      claim.owner?.failed(error);
      this.#drop(claim, retryMs);
    }
  }

  #failed(error: unknown): void {
    if (this.loss) return;
    publishStoreError(this.#host.kind, error);
    // Every waiter would meet a fatal error, such as refused credentials. Holders keep their locks until the deadline.
    if (isFatal(error)) for (const waiter of this.waiters()) waiter.failed(error);
  }

  #ended(loss: Loss): void {
    const hadClaims = this.#claims.size > 0;
    this.#dropAllButHolders(isFatal(loss.cause) ? loss.detail : (loss.cause ?? loss.detail), 0);
    this.#writer.abort(loss.detail);
    for (const { owner } of [...this.#claims.values()]) owner?.lose(loss);
    // Closing the lease lets the next holders in, so ours first get their time to stop.
    if (this.#claims.size === 0) void this.close();
    else setTimeout(() => void this.close(), stopMargin(this.lease.leaseMs)).unref();
    if (hadClaims) this.#host.keepAlive.unref();
    this.#end.resolve();
  }

  #track(request: ClaimRequest, state: TrackedClaim['state'], owner?: ClaimOwner): TrackedClaim {
    const claim: TrackedClaim = { request, state, owner, lastCall: RESOLVED, earlyToken: undefined, next: undefined };
    if (this.#claims.size === 0) this.#host.keepAlive.ref();
    this.#claims.set(request.seq, claim);
    return claim;
  }

  #untrack(claim: TrackedClaim): void {
    claim.state = 'removed';
    claim.owner = claim.next = undefined;
    claim.lastCall = RESOLVED;
    if (!this.#claims.delete(claim.request.seq) || this.#claims.size > 0) return;
    if (this.loss) void this.close();
    else this.#host.keepAlive.unref();
  }

  /** Untracks a claim that is out of the store, and lets its owner, if it still has one, ask again. */
  #drop(claim: TrackedClaim, retryMs?: number): void {
    const { owner } = claim;
    this.#untrack(claim);
    owner?.dropped(retryMs);
  }
}

function isAcknowledged({ state }: TrackedClaim): boolean {
  return state === 'held' || state === 'queued';
}
