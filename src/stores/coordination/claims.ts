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
import { Doorman, followOn, screen } from './doorman.js';
import { Line, type LineOwner } from './line.js';
import type { Claim, Entry, Queues } from './queues.js';

/** Watches do the waking, and `check` costs no I/O. */
const QUEUED: Outcome = { state: 'queued', recheckMs: 60_000 };
const RETRY_MS = 100;

/** The half of a `Lease` that moves claims, which is the same on ZooKeeper and etcd. */
export class Claims implements JoinSteps<Claim[]> {
  readonly isPerName = true;
  readonly #queues: Queues;
  readonly #listener: LeaseListener;
  readonly #claims = new Map<number, Claim>();
  /** Only those that met others in their queue, to save memory on the rest. */
  readonly #byKey = new Map<string, Claim>();
  /** Only for names that have a waiter. */
  readonly #lines = new Map<string, Line>();
  readonly #lineOwner: LineOwner;
  /** The latest call under way that adds to each name. */
  readonly #adding = new Map<string, Promise<unknown>>();
  readonly #audit: Audit;
  #unconfirmed: Claim[] = [];
  #isConfirming = false;
  #isClosed = false;

  constructor(queues: Queues, listener: LeaseListener) {
    this.#queues = queues;
    this.#listener = listener;
    this.#audit = new Audit(queues, (claim) => this.#vanished(claim));
    this.#lineOwner = {
      queues,
      own: (key) => this.#byKey.get(key),
      admitted: (claim) => {
        // Later, so that claims admitted together share one read.
        if (this.#unconfirmed.push(claim) === 1) queueMicrotask(() => void this.#confirm());
      },
      vanished: (claim) => this.#vanished(claim),
    };
  }

  async add(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    const names = asks.map(({ name }) => name);
    const adding = this.#addsUnderWay(names)?.then(() => join(this, asks)) ?? join(this, asks);
    for (const name of names) this.#adding.set(name, adding);
    try {
      return await adding;
    } finally {
      for (const name of names) if (this.#adding.get(name) === adding) this.#adding.delete(name);
    }
  }

  async check(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    return asks.map((ask) => this.outcomeOf(ask));
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#remove(claims.flatMap(({ seq }) => this.#claims.get(seq) ?? []));
  }

  async abandon(asks: readonly ClaimRequest[]): Promise<void> {
    // An add that the core has given up on may still have requests to send.
    await this.#addsUnderWay(asks.map(({ name }) => name));
    const unknown = asks.filter(({ seq }) => !this.#claims.has(seq));
    await awaitAll([this.remove(asks), unknown.length > 0 ? this.#queues.abandon(unknown) : undefined]);
  }

  /** Runs in the background, so that a renewal never waits for it. */
  protected audit(expected: readonly ClaimRequest[]): void {
    const claims = expected.flatMap(({ seq }) => this.#claims.get(seq) ?? []);
    if (claims.length < this.#claims.size) {
      const wanted = new Set(claims);
      for (const claim of this.#claims.values()) if (!wanted.has(claim)) this.#listener.found(claim.ask);
    }
    void this.#audit.run(claims);
  }

  /** Passes on a request that `revoke` left. Call it before `audit`, which removes a claim that has come back. */
  protected revoked(seq: number): void {
    if (!this.#claims.has(seq)) this.#audit.listSoon();
    this.#listener.lost(seq, REVOKED);
  }

  /** Stops all waiting, and gives the claims that there were. */
  protected forgetAll(): Claim[] {
    this.#isClosed = true;
    const claims = [...this.#claims.values()];
    this.#claims.clear();
    this.#byKey.clear();
    for (const line of this.#lines.values()) line.reset([]);
    this.#lines.clear();
    return claims;
  }

  #addsUnderWay(names: Iterable<string>): Promise<unknown> | undefined {
    if (this.#adding.size === 0) return undefined;
    const calls = new Set<Promise<unknown> | undefined>();
    for (const name of names) calls.add(this.#adding.get(name));
    calls.delete(undefined);
    return calls.size > 0 ? Promise.allSettled(calls) : undefined;
  }

  isContended(name: string): boolean {
    return this.#lines.has(name);
  }

  async takeIfFree(asks: readonly ClaimRequest[]): Promise<Map<number, number>> {
    const tokens = new Map<number, number>();
    for (const claim of await this.#queues.take(asks)) {
      if (!claim) continue;
      claim.state = 'held';
      this.#claims.set(claim.ask.seq, claim);
      tokens.set(claim.ask.seq, claim.token);
    }
    return tokens;
  }

  async precheck(asks: readonly ClaimRequest[]): Promise<Refusals> {
    const tryLock = asks.find(({ mayQueue }) => !mayQueue);
    return tryLock ? screen(await this.#queues.read(tryLock.name), asks) : new Map();
  }

  append(asks: readonly ClaimRequest[]): Promise<Claim[]> {
    return this.#queues.join(asks);
  }

  async readPositions(claims: Claim[]): Promise<Refusals> {
    const { name } = (claims[0] as Claim).ask;
    const refusals: Refusals = new Map();
    // Places are used again once a queue has been deleted or restored, so they tell nothing if the last claim has gone.
    const last = this.#lastWaiter(name);
    const isNext =
      last && followOn(last, claims) && (await this.#queues.missing([last]).catch(() => [last])).length === 0;
    if (isNext && last === this.#lastWaiter(name)) {
      for (const claim of claims) this.#keep(claim);
      this.#lines.get(name)?.extend(claims);
      return refusals;
    }

    const unplaced = new Map(claims.map((claim) => [claim.key, claim]));
    const doorman = new Doorman();
    const entries: Entry[] = [];
    for (const entry of await this.#queues.readUpTo(claims.at(-1) as Claim)) {
      if (unplaced.size === 0) break;
      const claim = unplaced.get(entry.key);
      const refusal = claim && unplaced.delete(entry.key) && doorman.refusal(claim.ask);
      if (refusal) {
        refusals.set(claim.ask, refusal);
        continue;
      }
      if (claim) this.#keep(claim);
      doorman.pass(entry);
      entries.push(this.#byKey.get(entry.key) ?? entry);
    }
    // Nothing would ever stop a line that began now.
    if (this.#isClosed) return refusals;
    const line = this.#lines.get(name) ?? new Line(this.#lineOwner);
    this.#lines.set(name, line);
    line.reset(entries);
    // The read that admitted these has also shown that they are there.
    for (const claim of claims) if (claim.state === 'admitted') claim.state = 'held';
    if (!line.last) this.#lines.delete(name);
    for (const { ask } of unplaced.values()) refusals.set(ask, RETRY);
    // Kept until they are gone, so that `remove` finds them, and `abandon` if that fails.
    for (const claim of claims) if (refusals.has(claim.ask)) this.#keep(claim);
    return refusals;
  }

  #lastWaiter(name: string): Claim | undefined {
    const last = this.#lines.get(name)?.last;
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
        this.#listener.granted(claim.ask.seq, claim.token);
      }
    }
    this.#isConfirming = false;
  }

  async #remove(claims: readonly Claim[]): Promise<void> {
    if (claims.length === 0) return;
    for (const claim of claims) claim.state = 'leaving';
    await this.#queues.remove(claims);
    for (const { ask, key } of claims) {
      this.#claims.delete(ask.seq);
      this.#byKey.delete(key);
    }
    if (this.#lines.size === 0) return;
    for (const [name, gone] of groupBy(claims, ({ ask }) => ask.name)) {
      const line = this.#lines.get(name);
      line?.drop(gone);
      if (!line?.last) this.#lines.delete(name);
    }
  }

  #keep(claim: Claim): void {
    this.#claims.set(claim.ask.seq, claim);
    this.#byKey.set(claim.key, claim);
  }

  outcomeOf({ seq }: ClaimRequest): Outcome {
    const claim = this.#claims.get(seq);
    if (!claim) return RETRY;
    return claim.state === 'held' ? { state: 'held', token: claim.token } : QUEUED;
  }

  #vanished(claim: Claim): void {
    if (claim.state === 'leaving') return;
    claim.state = 'leaving';
    this.#listener.lost(claim.ask.seq, CLAIM_GONE);
  }
}
