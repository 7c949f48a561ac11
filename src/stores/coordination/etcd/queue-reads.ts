// Reads of part of a queue. Keys sort by lease, and not by age. A read in key order loads only as many as its limit, but
// to sort or filter by revision the server loads them all. So only reads in key order go with an append, which every
// member applies while all other writes wait.

import type { EtcdClient } from '../../../clients/etcd/client.js';
import type { Bytes } from '../../../clients/etcd/protobuf.js';
import * as etcd from '../../../clients/etcd/requests.js';
import { countHolders } from '../../../store/admission.js';
import type { ClaimRequest } from '../../../store/contract.js';
import { type Appended, type Claim, type Excerpt, LONG_QUEUE, type OwnClaim } from '../queues.js';
import { claimOf } from '../tags.js';
import { inQueueOrder, READERS } from './layout.js';

/** Waiters within this many revisions of the first share its read. A revision adds at most one claim to a queue. */
const NEAR_REVISIONS = 256;
/** How many claims a waiter reads beyond those that its limit calls for, in case the nearest give up. */
const SPARE_CLAIMS = 8;

/** The reads that go with an append, and what their results show. */
export interface JoinRead {
  readonly reads: Bytes[];
  finish(claims: OwnClaim[], results: readonly etcd.Result[], revision: number): Appended;
}

/** A sample of the queue. If it is all there is, it decides who holds. If not, it can only prove that a claim waits. */
export function joinRead(prefix: string, requests: readonly ClaimRequest[], isFirst: boolean): JoinRead {
  const lacksReaders = isFirst && requests.every(isReader);
  const limit = LONG_QUEUE + requests.length + Math.max(...requests.map(({ limit }) => limit));
  return {
    reads: rangesOf(prefix, lacksReaders).map((range) => etcd.get(range, { keysOnly: true, limit })),
    finish(claims, results, revision) {
      const found = results.flatMap(({ found }) => found);
      if (lacksReaders && found.length === 0) return { claims, queue: claims };
      const queue = claimsIn(prefix, found, revision);
      if (!lacksReaders && found.length < limit) return { claims, queue };
      return { claims, queue: undefined, isBlocked: blocks(queue, claims[0] as OwnClaim) };
    },
  };
}

/** Reads backwards from the last waiter that is near the first. See `Excerpt` for what the result leaves out. */
export async function readNear(client: EtcdClient, prefix: string, waiters: readonly OwnClaim[]): Promise<Excerpt> {
  const first = waiters[0] as OwnClaim;
  // Revisions go back at a restore.
  const isFar = ({ token }: OwnClaim, index: number): boolean =>
    token > first.token + NEAR_REVISIONS || token <= (waiters[index - 1]?.token ?? 0);
  const far = waiters.findIndex(isFar);
  const near = far === -1 ? waiters : waiters.slice(0, far);
  const createdUpTo = (near.at(-1) as OwnClaim).token;
  const lacksReaders = near.every(isReader);

  const read = async (limit: number): Promise<Excerpt> => {
    const options = { keysOnly: true, limit, createdUpTo, order: etcd.ORDERS.newestFirst };
    const reads = rangesOf(prefix, lacksReaders).map((range) => etcd.get(range, options));
    const { results, revision } = await client.call(etcd.txn(reads));
    if (results.length !== reads.length) throw new Error('etcd left out the result of a read');
    // Before the last key of a range that was cut short, some may be missing.
    const cutAt = Math.max(...results.map(({ found }) => found[limit - 1]?.created ?? 0));
    const pairs = results.flatMap(({ found }) => found).filter(({ created }) => created > cutAt);
    const claims = claimsIn(prefix, pairs, revision);
    // The waiters' own keys were not read either. `Granter` checks that they exist before they enter.
    if (lacksReaders) claims.push(...near);
    claims.sort((a, b) => a.position - b.position);
    return { claims, covered: near.length, lacksHead: cutAt > 0, lacksReaders };
  };
  // Twice what it takes to cover the waiters and block the first, since a hint helps only if it names known claims.
  const excerpt = await read(2 * (createdUpTo - first.token + first.limit) + SPARE_CLAIMS);
  // The keys of a nested root, or of an older client's readers, can use up the limit.
  return excerpt.lacksHead && !blocks(excerpt.claims, first) ? read(0) : excerpt;
}

/** The ranges of a queue's keys. Readers need not know of each other. */
export function rangesOf(prefix: string, lacksReaders: boolean): etcd.Range[] {
  return lacksReaders ? etcd.around(prefix, prefix + READERS) : [etcd.under(prefix)];
}

export function claimsIn(prefix: string, pairs: readonly etcd.KeyValue[], seenAt: number): Claim[] {
  return inQueueOrder(prefix, pairs).map(({ key, created }) => ({ ...claimOf(`${key}@${created}`, created), seenAt }));
}

function isReader({ mode }: Pick<Claim, 'mode'>): boolean {
  return mode === 'shared';
}

/** Whether a part of a queue is enough to make the claim wait. */
function blocks(part: readonly Claim[], claim: OwnClaim): boolean {
  const ahead = part.filter(({ position }) => position < claim.position);
  return countHolders([...ahead, claim]) <= ahead.length;
}
