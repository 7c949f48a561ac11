import { refusalOf } from '../../store/admission.js';
import type { ClaimRef, ClaimRequest, LeaseListener, Outcome } from '../../store/contract.js';
import { LEASE_GONE } from '../../store/contract.js';
import { type JoinSteps, join, RETRY, type Refusals } from '../../store/join.js';
import type { Database } from './database.js';
import type { Evictor } from './evictor.js';
import type { LocalQueue } from './local-queue.js';
import { firstToken, isAdmitted, type QueueHead, readHeads } from './queue-head.js';
import { Waiters } from './waiters.js';

/** A race rarely repeats this often. */
const RETRIES_BEFORE_REPAIR = 4;

interface Appended {
  readonly requests: readonly ClaimRequest[];
  readonly lines: readonly LocalQueue[];
}

/** Puts one lease's claims into their queues, and takes them out again. */
export class Claims implements JoinSteps<Appended> {
  readonly isPerName = false;
  readonly waiters: Waiters;
  readonly #database: Database;
  readonly #lease: string;
  readonly #reaper: Evictor;
  readonly #listener: LeaseListener;
  /** The late-add guard: any add up to this `seq` that is still in flight has been abandoned. */
  #floor = 0;
  /** How many adds in a row had to be retried. */
  #retries = 0;

  constructor(database: Database, lease: string, reaper: Evictor, listener: LeaseListener) {
    this.#database = database;
    this.#lease = lease;
    this.#reaper = reaper;
    this.#listener = listener;
    this.waiters = new Waiters(database, lease, reaper, listener);
  }

  /** The core sends one add at a time, which keeps the claims on a name in `seq` order. */
  async add(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    const outcomes = await join(this, requests);
    // `RETRY` is for a request that was never stored. A claim that vanished later has an outcome of its own.
    if (outcomes.includes(RETRY)) await this.#beforeRetry();
    else this.#retries = 0;
    return outcomes;
  }

  async remove(claims: readonly ClaimRef[]): Promise<void> {
    const lines = claims.flatMap(({ name }) => this.waiters.queueOf(name) ?? []);
    const from = lines.length === claims.length ? Math.min(...lines.map((line) => line.minToken)) : 0;
    for (const claim of claims) this.waiters.forget(claim);
    const seqs = claims.map(({ seq }) => seq);
    await this.#database.remove(this.#lease, seqs, from);
    this.waiters.refreshSoon(lines);
  }

  async abandon(claims: readonly ClaimRequest[]): Promise<void> {
    this.#floor = Math.max(this.#floor, ...claims.map(({ seq }) => seq));
    // This waits for an add that has passed the late-add guard, and makes the guard reject one that has not.
    await this.#database.run(
      'claims',
      `UPDATE ${this.#database.tables.gates} SET floor_seq = ${this.#floor}
       WHERE lease = '${this.#lease}' AND floor_seq < ${this.#floor}`,
    );
    await this.remove(claims);
  }

  isContended(name: string): boolean {
    return this.waiters.queueOf(name) !== undefined;
  }

  takeIfFree(requests: readonly ClaimRequest[]): Promise<ReadonlyMap<number, number>> {
    return this.#database.append(this.#lease, requests, true);
  }

  /** Also checks the limits of semaphores, and evicts dead leases that cause a refusal. */
  async precheck(all: readonly ClaimRequest[]): Promise<Refusals> {
    const refusals: Refusals = new Map();
    const requests = all.filter(({ mayQueue, mode }) => !mayQueue || mode === 'semaphore');
    if (requests.length === 0) return refusals;
    const names = [...new Set(requests.map(({ name }) => name))];
    const probes = names.map((name) => this.waiters.queueOf(name) ?? { name, minToken: 0 });
    const fronts = await readHeads(this.#database, probes);
    const obstacles: QueueHead[] = [];
    for (const request of requests) {
      const front = fronts[names.indexOf(request.name)] as QueueHead;
      const refusal = refusalOf(request, front.limit, isAdmitted(front, request, Infinity));
      if (refusal) obstacles.push(front);
      // Retry a try-lock whose name has become free: `takeIfFree` cannot leave it queued, even for a moment.
      const isNowFree = !request.mayQueue && firstToken(front) === Infinity && !this.isContended(request.name);
      if (refusal || isNowFree) refusals.set(request, refusal ?? RETRY);
    }
    return (await this.#reaper.evictBlockers(obstacles)) ? this.precheck(requests) : refusals;
  }

  async append(requests: readonly ClaimRequest[]): Promise<Appended | undefined> {
    this.waiters.listen();
    const tokens = await this.#database.append(this.#lease, requests, false);
    if (tokens.size === 0 || requests.some(({ seq }) => seq <= this.#floor)) return undefined;
    const lines = requests.map((request) => this.waiters.enter(request, tokens.get(request.seq) as number));
    return { requests, lines: [...new Set(lines)] };
  }

  async readPositions({ requests, lines }: Appended): Promise<Refusals> {
    const fronts = await this.waiters.refresh(lines, new Set(requests));
    const refusals: Refusals = new Map();
    for (const request of requests) {
      const outcome = this.outcomeOf(request);
      if (outcome.state === 'held') continue;
      const front = fronts[lines.findIndex(({ name }) => name === request.name)] as QueueHead;
      const refusal = outcome.state === 'queued' ? refusalOf(request, front.limit, false) : outcome;
      if (refusal) refusals.set(request, refusal);
    }
    return refusals;
  }

  outcomeOf(request: ClaimRequest): Outcome {
    return this.waiters.outcomeOf(request);
  }

  /** An add stores nothing if its gate or a row that all adds need was deleted, and the core would ask for ever. */
  async #beforeRetry(): Promise<void> {
    const gate = `SELECT 1 FROM ${this.#database.tables.gates} WHERE lease = '${this.#lease}'`;
    const isOpen = (await this.#database.run('claims', gate)).length > 0;
    if (!isOpen) this.#listener.ended(LEASE_GONE);
    else if (++this.#retries % RETRIES_BEFORE_REPAIR === 0) await this.#database.prepare();
  }
}
