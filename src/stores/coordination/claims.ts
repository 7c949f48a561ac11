import { setTimeout as sleep } from 'node:timers/promises';
import {
  CLAIM_GONE,
  type ClaimRef,
  type ClaimRequest,
  type LeaseListener,
  type Outcome,
  REVOKED,
} from '../../store/contract.js';
import { type JoinSteps, join, RETRY, type Refusals } from '../../store/join.js';
import { awaitAll, groupBy } from '../../util/collections.js';
import { Audit } from './audit.js';
import { Doorman, followsDirectly, precheckAgainst } from './doorman.js';
import { QueueWatcher, type WatcherOwner } from './queue-watcher.js';
import type { Claim, OwnClaim, Queues } from './queues.js';

/** Watches do the waking, and `check` costs no I/O. */
const QUEUED: Outcome = { state: 'queued', recheckMs: 60_000 };
const RETRY_MS = 100;

/** The half of a `Lease` that moves claims, which is the same on ZooKeeper and etcd. */
export class Claims implements JoinSteps<OwnClaim[]> {
  readonly isPerName = true;
  readonly #queues: Queues;
  readonly #listener: LeaseListener;
  readonly #claims = new Map<number, OwnClaim>();
  /** Only those that met others in their queue, to save memory on the rest. */
  readonly #byKey = new Map<string, OwnClaim>();
  /** Only for names that have a waiter. */
  readonly #watchers = new Map<string, QueueWatcher>();
  readonly #watcherOwner: WatcherOwner;
  /** The latest call under way that adds to each name. */
  readonly #adding = new Map<string, Promise<unknown>>();
  readonly #audit: Audit;
  #unconfirmed: OwnClaim[] = [];
  #isConfirming = false;
  #isClosed = false;

  constructor(queues: Queues, listener: LeaseListener) {
    this.#queues = queues;
    this.#listener = listener;
    this.#audit = new Audit(queues, (claim) => this.#vanished(claim));
    this.#watcherOwner = {
      queues,
      own: (key) => this.#byKey.get(key),
      admitted: (claim) => {
        // Later, so that claims admitted together share one read.
        if (this.#unconfirmed.push(claim) === 1) queueMicrotask(() => void this.#confirm());
      },
      vanished: (claim) => this.#vanished(claim),
    };
  }

  async add(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    const names = requests.map(({ name }) => name);
    const adding = this.#addsInFlight(names)?.then(() => join(this, requests)) ?? join(this, requests);
    for (const name of names) this.#adding.set(name, adding);
    try {
      return await adding;
    } finally {
      for (const name of names) if (this.#adding.get(name) === adding) this.#adding.delete(name);
    }
  }

  async check(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    return requests.map((request) => this.outcomeOf(request));
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#remove(claims.flatMap(({ seq }) => this.#claims.get(seq) ?? []));
  }

  async abandon(requests: readonly ClaimRequest[]): Promise<void> {
    // An add that the core has given up on may still have requests to send.
    await this.#addsInFlight(requests.map(({ name }) => name));
    const unknown = requests.filter(({ seq }) => !this.#claims.has(seq));
    await awaitAll([this.remove(requests), unknown.length > 0 ? this.#queues.abandon(unknown) : undefined]);
  }

  /** Runs in the background, so that a renewal never waits for it. */
  protected audit(expected: readonly ClaimRequest[]): void {
    const claims = expected.flatMap(({ seq }) => this.#claims.get(seq) ?? []);
    if (claims.length < this.#claims.size) {
      const wanted = new Set(claims);
      for (const claim of this.#claims.values()) if (!wanted.has(claim)) this.#listener.found(claim.request);
    }
    void this.#audit.run(claims);
  }

  /** Passes on a request that `revoke` left. Call it before `audit`, which removes a claim that has come back. */
  protected revoked(seq: number): void {
    if (!this.#claims.has(seq)) this.#audit.listSoon();
    this.#listener.lost(seq, REVOKED);
  }

  /** Stops all waiting, and gives the claims that there were. */
  protected forgetAll(): OwnClaim[] {
    this.#isClosed = true;
    const claims = [...this.#claims.values()];
    this.#claims.clear();
    this.#byKey.clear();
    for (const watcher of this.#watchers.values()) watcher.reset([]);
    this.#watchers.clear();
    return claims;
  }

  #addsInFlight(names: Iterable<string>): Promise<unknown> | undefined {
    if (this.#adding.size === 0) return undefined;
    const calls = new Set<Promise<unknown> | undefined>();
    for (const name of names) calls.add(this.#adding.get(name));
    calls.delete(undefined);
    return calls.size > 0 ? Promise.allSettled(calls) : undefined;
  }

  isContended(name: string): boolean {
    return this.#watchers.has(name);
  }

  async takeIfFree(requests: readonly ClaimRequest[]): Promise<Map<number, number>> {
    const tokens = new Map<number, number>();
    for (const claim of await this.#queues.takeIfFree(requests)) {
      if (!claim) continue;
      claim.state = 'held';
      this.#claims.set(claim.request.seq, claim);
      tokens.set(claim.request.seq, claim.token);
    }
    return tokens;
  }

  async precheck(requests: readonly ClaimRequest[]): Promise<Refusals> {
    const tryLock = requests.find(({ mayQueue }) => !mayQueue);
    return tryLock ? precheckAgainst(await this.#queues.read(tryLock.name), requests) : new Map();
  }

  append(requests: readonly ClaimRequest[]): Promise<OwnClaim[]> {
    return this.#queues.append(requests);
  }

  async readPositions(claims: OwnClaim[]): Promise<Refusals> {
    const { name } = (claims[0] as OwnClaim).request;
    const refusals: Refusals = new Map();
    // Places are used again once a queue has been deleted or restored, so they tell nothing if the last claim has gone.
    const last = this.#lastWaiter(name);
    const isNext =
      last && followsDirectly(last, claims) && (await this.#queues.missing([last]).catch(() => [last])).length === 0;
    if (isNext && last === this.#lastWaiter(name)) {
      for (const claim of claims) this.#keep(claim);
      this.#watchers.get(name)?.extend(claims);
      return refusals;
    }

    const unseen = new Map(claims.map((claim) => [claim.key, claim]));
    const doorman = new Doorman();
    const entries: Claim[] = [];
    for (const entry of await this.#queues.readUpTo(claims.at(-1) as OwnClaim)) {
      if (unseen.size === 0) break;
      const claim = unseen.get(entry.key);
      const refusal = claim && unseen.delete(entry.key) && doorman.refusal(claim.request);
      if (refusal) {
        refusals.set(claim.request, refusal);
        continue;
      }
      if (claim) this.#keep(claim);
      doorman.pass(entry);
      entries.push(this.#byKey.get(entry.key) ?? entry);
    }
    // Nothing would ever stop a line that began now.
    if (this.#isClosed) return refusals;
    const watcher = this.#watchers.get(name) ?? new QueueWatcher(this.#watcherOwner);
    this.#watchers.set(name, watcher);
    watcher.reset(entries);
    // The read that admitted these has also shown that they are there.
    for (const claim of claims) if (claim.state === 'admitted') claim.state = 'held';
    if (!watcher.last) this.#watchers.delete(name);
    for (const { request } of unseen.values()) refusals.set(request, RETRY);
    // Kept until they are gone, so that `remove` finds them, and `abandon` if that fails.
    for (const claim of claims) if (refusals.has(claim.request)) this.#keep(claim);
    return refusals;
  }

  #lastWaiter(name: string): OwnClaim | undefined {
    const last = this.#watchers.get(name)?.last;
    const claim = last && this.#byKey.get(last.key);
    return claim?.state === 'waiting' ? claim : undefined;
  }

  /**
   * Grants admitted claims once a read has found them. What blocked a claim may have gone together with the claim, or
   * after it, and then someone else can hold the lock.
   */
  async #confirm(): Promise<void> {
    if (this.#isConfirming) return;
    this.#isConfirming = true;
    while (this.#unconfirmed.length > 0 && !this.#isClosed) {
      const claims = this.#unconfirmed.splice(0).filter(({ state }) => state === 'admitted');
      const missing = await this.#queues.missing(claims).catch(() => undefined);
      if (!missing) {
        this.#unconfirmed = claims.concat(this.#unconfirmed);
        await sleep(RETRY_MS, undefined, { ref: false });
        continue;
      }
      for (const claim of missing) this.#vanished(claim);
      for (const claim of claims) {
        if (claim.state !== 'admitted') continue;
        claim.state = 'held';
        this.#listener.granted(claim.request.seq, claim.token);
      }
    }
    this.#isConfirming = false;
  }

  async #remove(claims: readonly OwnClaim[]): Promise<void> {
    if (claims.length === 0) return;
    for (const claim of claims) claim.state = 'leaving';
    await this.#queues.remove(claims);
    for (const { request, key } of claims) {
      this.#claims.delete(request.seq);
      this.#byKey.delete(key);
    }
    if (this.#watchers.size === 0) return;
    for (const [name, gone] of groupBy(claims, ({ request }) => request.name)) {
      const watcher = this.#watchers.get(name);
      watcher?.drop(gone);
      if (!watcher?.last) this.#watchers.delete(name);
    }
  }

  #keep(claim: OwnClaim): void {
    this.#claims.set(claim.request.seq, claim);
    this.#byKey.set(claim.key, claim);
  }

  outcomeOf({ seq }: ClaimRequest): Outcome {
    const claim = this.#claims.get(seq);
    if (!claim) return RETRY;
    return claim.state === 'held' ? { state: 'held', token: claim.token } : QUEUED;
  }

  #vanished(claim: OwnClaim): void {
    if (claim.state === 'leaving') return;
    claim.state = 'leaving';
    this.#listener.lost(claim.request.seq, CLAIM_GONE);
  }
}
