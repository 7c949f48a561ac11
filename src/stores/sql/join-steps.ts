import type { ClaimRef, ClaimRequest, Outcome } from '../../store/contract.js';
import { type JoinSteps, RETRY, type Refusals } from '../../store/join.js';
import type { Database, Removal } from './database.js';
import type { Blocker, Evictor } from './evictor.js';
import type { LeaseEpoch } from './lease-epoch.js';
import { type Positions, parsePositions } from './positions.js';
import { firstToken, isAdmitted, type QueueHead, readHeads } from './queue-head.js';
import type { Waiters } from './waiters.js';

/** The parts of a lease that its adds use. */
export interface JoinContext {
  readonly database: Database;
  readonly leaseId: string;
  readonly epoch: LeaseEpoch | undefined;
  readonly evictor: Evictor;
  readonly waiters: Waiters;
  /** The late-add guard: any add up to this `seq` that is still in flight has been abandoned. */
  abandonedUpTo: number;
}

const BUSY: Outcome = { state: 'busy' };
const SUSPECT: Outcome = { state: 'suspect' };

/** The steps of the join protocol, for one call. Its first write also deletes the claims that the call releases. */
export class SqlJoin implements JoinSteps<Positions> {
  readonly isPerName = false;
  readonly #context: JoinContext;
  /** Those that have yet to be sent. */
  #released: readonly ClaimRef[];
  /** The names for which `takeIfFree` would not save the append. */
  readonly #contended = new Set<string>();

  constructor(context: JoinContext, released: readonly ClaimRef[], requests: readonly ClaimRequest[]) {
    this.#context = context;
    this.#released = released;
    const names = new Set(released.map(({ name }) => name));
    for (const { name, mayQueue } of requests) {
      if (mayQueue && (names.has(name) || context.waiters.wasContended(name))) this.#contended.add(name);
      names.add(name);
    }
  }

  isContended(name: string): boolean {
    return this.#contended.has(name) || this.#context.waiters.queueOf(name) !== undefined;
  }

  async takeIfFree(requests: readonly ClaimRequest[]): Promise<ReadonlyMap<number, number>> {
    const { database, leaseId, epoch, waiters } = this.#context;
    const floor = epoch?.tokenFloor ?? 0;
    const tokens = await this.#withRemoval((removal) => database.takeIfFree(leaseId, requests, removal));
    if (epoch?.acceptTokens(tokens.values(), floor) === false) return epoch.endRolledBack().then(() => new Map());
    for (const request of requests) {
      const token = tokens.get(request.seq);
      if (token !== undefined && request.seq > this.#context.abandonedUpTo) waiters.addHolder(request, token);
    }
    return tokens;
  }

  precheck(requests: readonly ClaimRequest[]): Promise<Refusals> {
    return this.#refuse(requests.filter(({ mayQueue }) => !mayQueue));
  }

  async append(claims: readonly ClaimRequest[]): Promise<Positions | undefined> {
    const { database, leaseId, epoch, waiters } = this.#context;
    const names = new Set<string>();
    const firsts = claims.filter(({ name }) => !names.has(name) && names.add(name));
    waiters.subscribe(firsts);
    const batch = { claims, firsts, minToken: waiters.minTokenOf(firsts) };
    const floor = epoch?.tokenFloor ?? 0;
    const read = parsePositions(claims, await this.#withRemoval((removal) => database.append(leaseId, batch, removal)));
    const tokens = read.positions.map(({ token }) => token);
    if (epoch?.acceptTokens(tokens, floor) === false) return epoch.endRolledBack().then(() => undefined);
    // The claims may be stored, if the read went to a replica.
    if (tokens.length === 0) return this.remove(claims).then(() => undefined);
    if (claims.some(({ seq }) => seq <= this.#context.abandonedUpTo)) return undefined;
    await waiters.add(read);
    return read;
  }

  async readPositions({ positions }: Positions): Promise<Refusals> {
    const refusals: Refusals = new Map();
    for (const { claim } of positions) {
      const outcome = this.outcomeOf(claim);
      if (outcome.state === 'retry') refusals.set(claim, outcome);
      else if (outcome.state === 'queued' && !claim.mayQueue) refusals.set(claim, BUSY);
    }
    return refusals;
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    const { database, leaseId, waiters } = this.#context;
    return waiters.remove(claims, (removal) => database.remove(leaseId, removal));
  }

  outcomeOf(request: ClaimRequest): Outcome {
    return this.#context.waiters.outcomeOf(request);
  }

  /** Sends the removals ahead of the call's first write. */
  async removeReleased(): Promise<void> {
    const { database, leaseId } = this.#context;
    await this.#withRemoval(async (removal) => removal && database.remove(leaseId, removal));
  }

  #withRemoval<T>(write: (removal?: Removal) => Promise<T>): Promise<T> {
    const released = this.#released;
    this.#released = [];
    return released.length > 0 ? this.#context.waiters.remove(released, write) : write();
  }

  /** Reads which of the try-locks their queues refuse, and evicts dead leases that cause a refusal. */
  async #refuse(requests: readonly ClaimRequest[]): Promise<Refusals> {
    const { database, evictor, waiters } = this.#context;
    const refusals: Refusals = new Map();
    if (requests.length === 0) return refusals;
    await this.removeReleased();
    const names = [...new Set(requests.map(({ name }) => name))];
    const probes = names.map((name) => ({ name, minToken: waiters.queueOf(name)?.minToken ?? 0 }));
    const heads = await readHeads(database, probes);
    const blocked = new Map<ClaimRequest, QueueHead>();
    for (const request of requests) {
      const head = heads.get(request.name) as QueueHead;
      const isBusy = !isAdmitted(head, request, Infinity);
      if (isBusy) blocked.set(request, head);
      // Retry a try-lock whose name has become free: `takeIfFree` cannot leave it queued, even for a moment.
      const isNowFree = firstToken(head) === Infinity && !this.isContended(request.name);
      if (isBusy || isNowFree) refusals.set(request, isBusy ? BUSY : RETRY);
    }
    const seen: Blocker[] = [];
    if (await evictor.evictBlockers([...blocked.values()], seen)) return this.#refuse(requests);
    const suspects = seen.filter(({ isSuspect }) => isSuspect);
    for (const [request, { blockers }] of blocked) {
      if (suspects.some(({ id }) => blockers.has(id))) refusals.set(request, SUSPECT);
    }
    return refusals;
  }
}
