import type {
  ClaimRef,
  ClaimRequest,
  DetachedLease,
  DetachResult,
  HeldClaim,
  LeaseListener,
  Mark,
  Outcome,
  Successor,
} from '../../store/contract.js';
import { CLAIM_GONE, REVOKED } from '../../store/contract.js';
import { type JoinSteps, join, RETRY, type Refusals } from '../../store/join.js';
import { awaitAll, groupBy } from '../../util/collections.js';
import { Audit } from './audit.js';
import { Granter } from './granter.js';
import { type MarkWrite, pagesOfMarks } from './marks.js';
import { Predecessors } from './predecessors.js';
import { QueueWatcher, type WatcherOwner } from './queue-watcher.js';
import type { Appended, Claim, OwnClaim, Queues } from './queues.js';
import { Recent } from './recent.js';
import { isDetachableKey } from './tags.js';

/** Watches wake the waiters, so there is no need to poll. `check` does no I/O. */
const QUEUED = { state: 'queued', recheckMs: 60_000 } as const;
const BUSY: Outcome = { state: 'busy' };
const SUSPECT: Outcome = { state: 'suspect' };
const MAX_CONTENDED_NAMES = 1000;

/** The part of a `Lease` that is the same on ZooKeeper and etcd: all but opening, renewing and closing. */
export abstract class CoordinationLease<ServerQueues extends Queues> implements JoinSteps<Appended> {
  readonly isPerName = true;
  /** Set by `open`. */
  leaseMs = 0;
  protected readonly queues: ServerQueues;
  readonly #listener: LeaseListener;
  readonly #bySeq = new Map<number, OwnClaim>();
  /** Only claims that were appended to a contended queue or have a successor, to save memory on the rest. */
  readonly #byKey = new Map<string, OwnClaim>();
  /** Only for names that have a waiter. */
  readonly #watchers = new Map<string, QueueWatcher>();
  /** Names that had other claims when this lease last asked for them. */
  readonly #contended = new Recent<true>(MAX_CONTENDED_NAMES);
  readonly #watcherOwner: WatcherOwner;
  /** Claims that may have been detached. When this lease forgets one, only a watch can tell that it has left. */
  readonly #detaching = new WeakSet<OwnClaim>();
  /** The latest `add` or `adopt` in flight for each name. The next one waits for it, to keep `seq` order. */
  readonly #adding = new Map<string, Promise<unknown>>();
  readonly #audit: Audit;
  readonly #granter: Granter;
  readonly #successors = new WeakMap<OwnClaim, Successor>();
  #isClosed = false;

  constructor(queues: ServerQueues, listener: LeaseListener) {
    this.queues = queues;
    this.#listener = listener;
    const admitted = (claim: OwnClaim): void => this.#granter.admitted(claim);
    const vanished = (claim: OwnClaim): void => this.#vanished(claim);
    const confirmed = (claim: OwnClaim): void => this.#granter.grant([claim]);
    this.#granter = new Granter(queues, { granted: (seq, token) => listener.granted(seq, token), vanished });
    this.#audit = new Audit(queues, vanished);
    this.#watcherOwner = { queues, admitted, confirmed, vanished, own: (key) => this.#byKey.get(key) };
  }

  add(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    return this.#inOrder(requests, () => join(this, requests));
  }

  async check(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    return requests.map((request) => this.outcomeOf(request));
  }

  async remove(refs: readonly ClaimRef[]): Promise<void> {
    const claims = this.claimsOf(refs);
    if (claims.length === 0) return;
    for (const claim of claims) claim.state = 'leaving';
    await this.queues.remove(claims, (name) => this.#lastWaiter(name) !== undefined);
    this.#forget(claims);
  }

  async abandon(requests: readonly ClaimRequest[]): Promise<void> {
    // An add that timed out may still have writes to send.
    await this.#addsInFlight(requests.map(({ name }) => name));
    const unknown = requests.filter(({ seq }) => !this.#bySeq.has(seq));
    await awaitAll([this.remove(requests), unknown.length > 0 ? this.queues.abandon(unknown) : undefined]);
  }

  async detach(held: HeldClaim, to: DetachedLease): Promise<DetachResult> {
    const claim = this.#bySeq.get(held.seq);
    if (claim) {
      claim.state = 'leaving';
      this.#detaching.add(claim);
    }
    const result = claim ? await this.queues.detach(claim, to) : 'gone';
    if (result !== 'detached' && (await this.queues.ownerOf(held)) !== to.id) return result;
    if (claim) {
      this.queues.forget(claim.request);
      this.#forget([claim]);
    }
    return 'detached';
  }

  adopt(held: HeldClaim, from: string): Promise<string | undefined> {
    return this.#inOrder([held], async () => {
      const claim = this.#bySeq.get(held.seq) ?? (await this.queues.adopt(held, from));
      if (claim?.state === 'waiting') this.#hold(claim);
      return claim?.request.memo;
    });
  }

  async mark(marks: readonly Mark[]): Promise<boolean[]> {
    const writes = marks.map((mark) => {
      const claim = this.#bySeq.get(mark.seq);
      return claim && { ...mark, claim };
    });
    const written = new Set<MarkWrite | undefined>();
    for (const page of pagesOfMarks(writes.filter((write) => write !== undefined))) {
      for (const [index, isWritten] of (await this.writeMarks(page)).entries()) if (isWritten) written.add(page[index]);
    }
    return writes.map((write) => written.has(write));
  }

  isContended(name: string): boolean {
    return this.#watchers.has(name) || this.#contended.has(name);
  }

  async takeIfFree(requests: readonly ClaimRequest[]): Promise<Map<number, number>> {
    const tokens = new Map<number, number>();
    for (const claim of await this.queues.takeIfFree(requests)) {
      if (!claim) continue;
      this.#hold(claim);
      tokens.set(claim.request.seq, claim.token);
    }
    return tokens;
  }

  async precheck(requests: readonly ClaimRequest[]): Promise<Refusals> {
    const tryLocks = requests.filter(({ mayQueue }) => !mayQueue);
    const refusals: Refusals = new Map();
    if (!tryLocks[0]) return refusals;
    const { name } = tryLocks[0];
    const { claims, count } = await this.queues.sample(name, Math.max(...tryLocks.map(capacityFor)));
    // While any detachable claim lives, the lock is busy. So one is enough to look at.
    const detachable = claims.find(({ key }) => isDetachableKey(key));
    const liveness = detachable && (await this.queues.evict(name, detachable.key));
    if (liveness === 'dead') {
      this.#setContended(name, true);
      return this.precheck(requests);
    }
    if (count === 0 && this.#contended.delete(name)) {
      // Start again with `takeIfFree`. A try-lock that appended and lost would make the lock look busy until it left.
      const outcomes = await join(this, requests);
      return new Map(requests.map((request, index) => [request, outcomes[index] as Outcome]));
    }
    this.#setContended(name, count > 0);
    const predecessors = new Predecessors();
    for (const claim of claims) predecessors.push(claim);
    for (const request of requests) {
      const { seq, mode, limit, weight, mayQueue } = request;
      const isRefused = !mayQueue && (count >= capacityFor(request) || !predecessors.admits(request));
      if (isRefused) refusals.set(request, liveness === 'suspect' && count === 1 ? SUSPECT : BUSY);
      else predecessors.push({ key: String(seq), position: Number.NaN, mode, limit, weight });
    }
    return refusals;
  }

  append(requests: readonly ClaimRequest[]): Promise<Appended> {
    return this.queues.append(requests, !this.#watchers.has((requests[0] as ClaimRequest).name));
  }

  async readPositions({ claims, queue: read, isBlocked }: Appended): Promise<Refusals> {
    const { name } = (claims[0] as OwnClaim).request;
    const refusals: Refusals = new Map();
    if (!read && (isBlocked || this.#lastWaiter(name)) && claims.every(({ request }) => request.mayQueue)) {
      if (isBlocked) this.#setContended(name, true);
      await this.#waitUnread(name, claims);
      return refusals;
    }

    const unseen = new Map(claims.map((claim) => [claim.key, claim]));
    const predecessors = new Predecessors();
    const queue: Claim[] = [];
    for (const listed of read ?? (await this.queues.readUpTo(claims.at(-1) as OwnClaim))) {
      if (unseen.size === 0) break;
      const claim = unseen.get(listed.key);
      if (claim && unseen.delete(listed.key) && !claim.request.mayQueue && !predecessors.admits(claim)) {
        refusals.set(claim.request, BUSY);
        continue;
      }
      if (claim) this.#track(claim, this.#ownClaim(queue.at(-1)));
      predecessors.push(listed);
      queue.push(this.#byKey.get(listed.key) ?? listed);
    }
    // Nothing would ever stop a watcher that started now.
    if (this.#isClosed) return refusals;
    const watcher = this.#watcherOf(name);
    watcher.reset(queue);
    // These need no confirmation: the read that admitted them also showed that they exist.
    const holders = claims.filter(({ state }) => state === 'admitted');
    for (const claim of holders) claim.state = 'held';
    // Whoever joins after that read will see for itself that they hold.
    const areLast = refusals.size === 0 && read?.at(-claims.length)?.key === claims[0]?.key;
    if (!areLast) void this.#granter.announce(holders);
    this.#setContended(
      name,
      queue.some(({ key }) => !this.#byKey.has(key)),
    );
    if (!watcher.last) this.#watchers.delete(name);

    for (const { request } of unseen.values()) refusals.set(request, RETRY);
    // Track refused claims until they are gone, so that `remove` finds them, and `abandon` if that fails.
    for (const claim of claims) if (refusals.has(claim.request)) this.#track(claim);
    return refusals;
  }

  outcomeOf({ seq }: ClaimRequest): Outcome {
    const claim = this.#bySeq.get(seq);
    if (!claim) return RETRY;
    if (claim.state === 'held') return { state: 'held', token: claim.token };
    return { ...QUEUED, successor: this.#successors.get(claim) };
  }

  /** The names all differ. Gives whether each mark was written. */
  protected abstract writeMarks(writes: readonly MarkWrite[]): Promise<boolean[]>;

  /** Runs in the background, so that a renewal never waits for it. */
  protected audit(expected: readonly ClaimRequest[], hasNewest = false): void {
    const claims = this.claimsOf(expected);
    if (claims.length < this.#bySeq.size) {
      const wanted = new Set(claims);
      for (const claim of this.#bySeq.values()) if (!wanted.has(claim)) this.#listener.found(claim.request);
    }
    void this.#audit.run(claims, hasNewest);
  }

  protected claimsOf(refs: readonly ClaimRef[]): OwnClaim[] {
    return refs.flatMap(({ seq }) => this.#bySeq.get(seq) ?? []);
  }

  /** Reports a revocation. Call it before `audit`, which then removes the claim if a restore brought it back. */
  protected revoked(seq: number): void {
    if (!this.#bySeq.has(seq)) this.#audit.listSoon();
    this.#listener.lost(seq, REVOKED);
  }

  protected hasDetachable(seq: number): boolean {
    return this.#bySeq.get(seq)?.request.isDetachable === true;
  }

  /** Stops all watches, and gives the claims that the lease had. */
  protected forgetAll(): OwnClaim[] {
    this.#isClosed = true;
    this.#granter.close();
    const claims = [...this.#bySeq.values()];
    this.#bySeq.clear();
    this.#byKey.clear();
    for (const watcher of this.#watchers.values()) watcher.reset([]);
    this.#watchers.clear();
    return claims;
  }

  async #inOrder<T>(requests: readonly ClaimRef[], add: () => Promise<T>): Promise<T> {
    const names = requests.map(({ name }) => name);
    const adding = this.#addsInFlight(names)?.then(add) ?? add();
    for (const name of names) this.#adding.set(name, adding);
    try {
      return await adding;
    } finally {
      for (const name of names) if (this.#adding.get(name) === adding) this.#adding.delete(name);
    }
  }

  #addsInFlight(names: Iterable<string>): Promise<unknown> | undefined {
    if (this.#adding.size === 0) return undefined;
    const calls = new Set<Promise<unknown> | undefined>();
    for (const name of names) calls.add(this.#adding.get(name));
    calls.delete(undefined);
    return calls.size > 0 ? Promise.allSettled(calls) : undefined;
  }

  #setContended(name: string, isContended: boolean): void {
    if (isContended) this.#contended.set(name, true);
    else this.#contended.delete(name);
  }

  #lastWaiter(name: string): OwnClaim | undefined {
    const last = this.#watchers.get(name)?.last;
    const claim = last && this.#byKey.get(last.key);
    return claim?.state === 'waiting' ? claim : undefined;
  }

  #hold(claim: OwnClaim): void {
    claim.state = 'held';
    this.#bySeq.set(claim.request.seq, claim);
  }

  #forget(claims: readonly OwnClaim[]): void {
    for (const { request, key } of claims) {
      this.#bySeq.delete(request.seq);
      this.#byKey.delete(key);
    }
    if (this.#watchers.size === 0) return;
    for (const [name, group] of groupBy(claims, ({ request }) => request.name)) {
      const watcher = this.#watchers.get(name);
      watcher?.drop(group.filter((claim) => !this.#detaching.has(claim)));
      if (!watcher?.last) this.#watchers.delete(name);
    }
  }

  /** `ahead` is the claim directly ahead, if that is known to be this lease's. */
  #track(claim: OwnClaim, ahead?: OwnClaim): void {
    this.#bySeq.set(claim.request.seq, claim);
    this.#byKey.set(claim.key, claim);
    if (!ahead || !canHandOff(ahead) || !canHandOff(claim)) return;
    this.#byKey.set(ahead.key, ahead);
    this.#successors.set(claim, { of: ahead.request.seq, token: claim.token });
  }

  #ownClaim(listed: Claim | undefined): OwnClaim | undefined {
    const claim = listed && this.#bySeq.get(this.queues.seqOf(listed.key) ?? 0);
    return claim?.key === listed?.key ? claim : undefined;
  }

  #watcherOf(name: string): QueueWatcher {
    const watcher = this.#watchers.get(name) ?? new QueueWatcher(this.#watcherOwner);
    this.#watchers.set(name, watcher);
    return watcher;
  }

  /** Queues claims that are known to be blocked. Their watcher reads what is ahead of them when it needs to. */
  async #waitUnread(name: string, claims: readonly OwnClaim[]): Promise<void> {
    const last = this.#lastWaiter(name);
    // Positions are reused after a queue is deleted or restored, so they prove nothing unless `last` still exists.
    const isNext =
      last &&
      follows(claims[0] as OwnClaim, last) &&
      (await this.queues.missing([last]).catch(() => [last])).length === 0;
    if (this.#isClosed) return;
    let previous = isNext && last === this.#lastWaiter(name) ? last : undefined;
    const afterGap: OwnClaim[] = [];
    for (const claim of claims) {
      const ahead = previous && follows(claim, previous) ? previous : undefined;
      if (!ahead) afterGap.push(claim);
      this.#track(claim, ahead);
      previous = claim;
    }
    this.#watcherOf(name).extend(claims, afterGap);
  }

  #vanished(claim: OwnClaim): void {
    if (claim.state === 'leaving') return;
    claim.state = 'leaving';
    this.#listener.lost(claim.request.seq, CLAIM_GONE);
  }
}

/** With this many claims ahead, of whatever mode, a request cannot hold. */
function capacityFor({ mode, limit, weight }: ClaimRequest): number {
  return mode === 'shared' ? Infinity : (limit || 1) - weight + 1;
}

function follows(claim: Claim, ahead: Claim): boolean {
  return claim.position === ahead.position + 1;
}

/** A detachable claim may stay in its queue after it has left the lease, so it neither has a `Successor` nor is one. */
function canHandOff({ mode, request }: OwnClaim): boolean {
  return mode === 'exclusive' && !request.isDetachable;
}
