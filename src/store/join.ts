// The join protocol, for stores that cannot decide and write in one atomic step (SQL, etcd and ZooKeeper). A new claim
// always goes to the end of its queue, so the claims ahead of it can only leave. It is therefore safe to append first,
// and to read afterwards whether the claim holds.

import { awaitAll, groupBy } from '../util/collections.js';
import type { ClaimRequest, Outcome } from './contract.js';

/** The requests that must leave no claim in the store, each with its outcome. */
export type Refusals = Map<ClaimRequest, Outcome>;

/** The steps of the protocol, in order. `Appended` is what `readPositions` needs to know of the new claims. */
export interface JoinSteps<Appended> {
  /** True if `precheck` and the steps after it take the requests for one name at a time. */
  readonly isPerName: boolean;
  /** Whether this lease already knows that the name has a queue. No I/O. */
  isContended(name: string): boolean;
  /** In one round trip, adds each claim whose queue is empty, and gives the tokens by `seq`. The names all differ. */
  takeIfFree(requests: readonly ClaimRequest[]): Promise<ReadonlyMap<number, number>>;
  /** Refuses try-locks without a write, so that they do not block others on their way in and out. */
  precheck(requests: readonly ClaimRequest[]): Promise<Refusals>;
  /** Appends the claims in order. Undefined if the store rejected them, as the late-add guard does. */
  append(requests: readonly ClaimRequest[]): Promise<Appended | undefined>;
  /** Finds which of the new claims hold and which wait. Gives the rest: those that are refused or already gone. */
  readPositions(appended: Appended): Promise<Refusals>;
  remove(requests: readonly ClaimRequest[]): Promise<void>;
  /** The outcome of a claim that was appended and not refused. No I/O. */
  outcomeOf(request: ClaimRequest): Outcome;
}

export const RETRY: Outcome = { state: 'retry' };

/** Implements `Lease.add`. Calls that share a name must not overlap, or its claims could queue out of `seq` order. */
export async function join<Appended>(
  steps: JoinSteps<Appended>,
  requests: readonly ClaimRequest[],
): Promise<Outcome[]> {
  // Most locks are free, so try the first request for each name. Usually this one round trip is all.
  const names = new Set<string>();
  const probablyFree = requests.filter(({ name }) => !steps.isContended(name) && !names.has(name) && names.add(name));
  const tokens = probablyFree.length > 0 ? await steps.takeIfFree(probablyFree) : undefined;

  const contended = requests.filter(({ seq }) => !tokens?.has(seq));
  const refusals = contended.length > 0 ? await joinContended(steps, contended) : undefined;
  return requests.map((request) => {
    const token = tokens?.get(request.seq);
    return token === undefined ? (refusals?.get(request) ?? steps.outcomeOf(request)) : { state: 'held', token };
  });
}

async function joinContended<Appended>(steps: JoinSteps<Appended>, requests: ClaimRequest[]): Promise<Refusals> {
  const joinBatch = async (batch: ClaimRequest[]): Promise<[ClaimRequest, Outcome][]> => {
    const refusedEarly = await steps.precheck(batch);
    const joining = batch.filter((request) => !refusedEarly.has(request));
    const appended = joining.length > 0 ? await steps.append(joining) : undefined;
    if (appended === undefined) return batch.map((request) => [request, refusedEarly.get(request) ?? RETRY]);
    // Another client may have joined since the precheck.
    const refusedLate = await steps.readPositions(appended);
    if (refusedLate.size > 0) await steps.remove([...refusedLate.keys()]);
    return [...refusedEarly, ...refusedLate];
  };
  const batches = steps.isPerName ? [...groupBy(requests, ({ name }) => name).values()] : [requests];
  return new Map((await awaitAll(batches.map(joinBatch))).flat());
}
