import type { DeletionListener } from '../../../clients/ensemble/deletions.js';
import { isOutOfSpace } from '../../../clients/etcd/client.js';
import type { Bytes } from '../../../clients/etcd/protobuf.js';
import * as etcd from '../../../clients/etcd/requests.js';
import { Watches } from '../../../clients/etcd/watches.js';
import type { ClaimRequest, DetachedLease, DetachResult, HeldClaim } from '../../../store/contract.js';
import type { Liveness } from '../../../store/failure-detector.js';
import { awaitAll, pagesOf } from '../../../util/collections.js';
import { ignore } from '../../../util/promises.js';
import { EvictionTimer } from '../expiry.js';
import {
  type Appended,
  type Claim,
  type Excerpt,
  isLargeSemaphore,
  LONG_QUEUE,
  type OwnClaim,
  type Queues,
  type Sample,
  type Watch,
  type WatchOptions,
} from '../queues.js';
import { fieldsOf, hintIn, ownershipIn, saysWaiting } from '../records.js';
import { isDetachableKey, kindOf, parseTag, tagIn } from '../tags.js';
import { Detachables } from './detachables.js';
import type { DetachedLeases } from './detached-leases.js';
import { blockOf } from './key-numbers.js';
import { READERS } from './layout.js';
import type { LeaseContext, LeaseKeys } from './lease-keys.js';
import type { LeasePool } from './lease-pool.js';
import { claimsIn, joinRead, rangesOf, readNear } from './queue-reads.js';

export class EtcdQueues implements Queues {
  readonly #lease: LeaseContext;
  readonly #keys: LeaseKeys;
  readonly #detachables: Detachables;
  readonly #watches: Watches;
  readonly #hintWrites = new WeakMap<OwnClaim, Promise<unknown>>();

  constructor(lease: LeaseContext, keys: LeaseKeys, detached: DetachedLeases) {
    this.#lease = lease;
    this.#keys = keys;
    this.#detachables = new Detachables(lease, keys, detached);
    this.#watches = new Watches(lease.client);
  }

  async takeIfFree(requests: readonly ClaimRequest[]): Promise<(OwnClaim | undefined)[]> {
    const since = Date.now();
    for (const request of requests) if (request.isDetachable) this.#keys.since.set(request, since);
    const take = (request: ClaimRequest): Bytes =>
      etcd.when(this.#isFreeFor(request), this.#keys.put(request, { since }));
    const { results, revision } = await this.#keys.add(requests, () => requests.map(take));
    return requests.map((request, index) => {
      if (results[index]?.succeeded) return this.#keys.claim(request, revision);
      this.#keys.numbers.free([request]);
      return undefined;
    });
  }

  async append(requests: readonly ClaimRequest[], isFirst: boolean): Promise<Appended> {
    const { reads, finish } = joinRead(this.#lease.layout.lock((requests[0] as ClaimRequest).name), requests, isFirst);
    const claims: OwnClaim[] = [];
    let results: etcd.Result[] = [];
    for (let rest = requests; rest.length > 0; rest = requests.slice(claims.length)) {
      const kind = kindOf(rest[0] as ClaimRequest);
      // A detachable claim's key is its own, so it cannot take one that another reserved.
      const end = rest.findIndex((request, index) => index > 0 && (request.isDetachable || kindOf(request) !== kind));
      const run = end === -1 ? rest : rest.slice(0, end);
      const appended = await this.#appendSameKind(run, run === rest ? reads : []);
      claims.push(...appended.claims);
      results = appended.results;
    }
    return finish(claims, results, (claims.at(-1) as OwnClaim).token);
  }

  async sample(name: string): Promise<Sample> {
    const prefix = this.#lease.layout.lock(name);
    // In three parts, so that many readers do not hide one writer.
    const ranges = [...etcd.around(prefix, prefix + READERS), etcd.under(prefix + READERS)];
    const reads = ranges.map((range) => etcd.get(range, { keysOnly: true, limit: LONG_QUEUE }));
    const { results, revision } = await this.#lease.client.call(etcd.txn(reads));
    const found = results.flatMap(({ found }) => found);
    const claims = claimsIn(prefix, found, revision);
    const keyCount = results.reduce((sum, { count }) => sum + count, 0);
    // The server's count would include the keys of a nested root.
    return { claims, count: claims.length < found.length ? claims.length : keyCount };
  }

  async evict(name: string, key: string): Promise<Liveness> {
    return (await this.#detachables.evict(name, key)).liveness;
  }

  async readUpTo({ request, token }: OwnClaim): Promise<Claim[]> {
    const prefix = this.#lease.layout.lock(request.name);
    const read = etcd.get(etcd.under(prefix), { keysOnly: true, createdUpTo: token });
    const { results, revision } = await this.#lease.client.call(etcd.txn([read]));
    if (!results[0]) throw new Error('etcd left out the result of a read');
    return claimsIn(prefix, results[0].found, revision);
  }

  readNear(waiters: readonly OwnClaim[]): Promise<Excerpt> {
    return readNear(this.#lease.client, this.#lease.layout.lock((waiters[0] as OwnClaim).request.name), waiters);
  }

  seqOf(key: string): number | undefined {
    return this.#keys.numbers.requestWith(parseTag(key)?.number ?? -1)?.seq;
  }

  watch({ request, token }: OwnClaim, { key, seenAt }: Claim, { whileWaiting }: WatchOptions): Watch {
    const timer = isDetachableKey(key)
      ? new EvictionTimer(async () => (await this.#detachables.evict(request.name, key)).recheckMs)
      : undefined;
    const isFinal = (value: string): boolean => {
      if (timer && ownershipIn(value).detached) timer.start();
      // A reserved key has no value yet.
      return whileWaiting && value !== '' && !saysWaiting(value);
    };
    const path = this.#keys.path(request, key);
    // A restore repeats revisions, but if it keeps the waiter's claim then it keeps that claim's revision too.
    const revisions = { created: revisionOf(key), seenAt: seenAt === token ? seenAt : undefined };
    const watch = this.#watches.watch(path, revisions, whileWaiting || timer ? isFinal : undefined);
    return {
      result: watch.result
        .finally(() => timer?.stop())
        .then(({ isGone, value }) => ({ isGone, hint: hintIn(fieldsOf(value)) })),
      cancel() {
        timer?.stop();
        watch.cancel();
      },
    };
  }

  watchQueue({ request }: OwnClaim, listener: DeletionListener<string>): () => void {
    const prefix = this.#lease.layout.lock(request.name);
    const deleted = ({ key, created }: etcd.KeyValue): void =>
      listener.deleted(`${key.slice(prefix.length)}@${created}`);
    return this.#watches.watchRange(etcd.under(prefix), { ...listener, deleted });
  }

  async departed(claim: OwnClaim, keys: readonly string[]): Promise<string[]> {
    if (keys.length > etcd.MAX_OPERATIONS) {
      const present = new Set((await this.readUpTo(claim)).map(({ key }) => key));
      return keys.filter((key) => !present.has(key));
    }
    const pairs = await this.#readEach(
      keys.map((key) => etcd.get(this.#keys.path(claim.request, key), { keysOnly: true })),
    );
    return keys.filter((key, index) => pairs[index]?.created !== revisionOf(key));
  }

  writeHintEarly(claim: OwnClaim): void {
    // Not if others act on its value: those behind a large semaphore's waiter do, and `revoke` on a detachable claim's.
    if (!isLargeSemaphore(claim) && !claim.request.isDetachable) void this.#writeHints([claim]);
  }

  /** Not held to the quota, so that those who wait on a full cluster still enter. Each claim does this once. */
  async announce(claims: readonly OwnClaim[]): Promise<void> {
    await this.#lease.client.call(etcd.txn(claims.map((claim) => this.#keys.rewrite(claim))));
  }

  async missing(claims: readonly OwnClaim[]): Promise<OwnClaim[]> {
    const missing: OwnClaim[] = [];
    for (const page of pagesOf(claims, etcd.BATCH_SIZE)) {
      const pairs = await this.#readEach(page.map((claim) => this.#keys.read(claim)));
      missing.push(...page.filter((claim, index) => !this.#keys.isOwned(claim, pairs[index])));
    }
    return missing;
  }

  async reconcile(claims: readonly OwnClaim[]): Promise<OwnClaim[]> {
    const { client, pool } = this.#lease;
    const paths = new Set(this.#keys.pathsInUse());
    const listed: string[] = [];
    for (const etcdLeaseId of pool.all()) listed.push(...(await client.call(etcd.leaseKeys(etcdLeaseId))));
    await this.#removeUnused(listed.filter((path) => !paths.has(path) && tagIn(path)));
    const present = new Set(listed);
    return claims.filter(({ request, key }) => !present.has(this.#keys.path(request, key)));
  }

  async remove(claims: readonly OwnClaim[]): Promise<void> {
    const { client } = this.#lease;
    const requests = claims.map(({ request }) => request);
    this.#keys.numbers.beforeDelete(requests);
    const hinted = claims.filter(({ hint }) => hint);
    if (hinted.length > 0) await this.#writeHints(hinted);
    const removals = claims.map(({ request, key }) =>
      this.#keys.unlessMoved(request, this.#keys.path(request, key), etcd.remove),
    );
    await client.call(etcd.txn(removals));
    for (const request of requests) this.#keys.forget(request);
  }

  detach(claim: OwnClaim, to: DetachedLease): Promise<DetachResult> {
    return this.#detachables.detach(claim, to);
  }

  forget(request: ClaimRequest): void {
    this.#keys.forget(request);
  }

  adopt(held: HeldClaim, from: string): Promise<OwnClaim | undefined> {
    return this.#detachables.adopt(held, from);
  }

  ownerOf(held: HeldClaim): Promise<string | undefined> {
    return this.#detachables.ownerOf(held);
  }

  async abandon(requests: readonly ClaimRequest[]): Promise<void> {
    const removals = requests.map((request) =>
      this.#keys.unlessMoved(request, this.#keys.pathFor(request), etcd.remove),
    );
    await this.#keys.raiseLateAddGuard(removals).catch((error: unknown) => {
      if (!isOutOfSpace(error)) throw error;
      // A full cluster refuses late adds too, and `reconcile` removes one that arrives after space has been freed.
      return this.#lease.client.call(etcd.txn(removals));
    });
    this.#keys.numbers.retire(requests);
    for (const { seq } of requests) this.#keys.adopted.delete(seq);
  }

  /** Moves every key to another pool of etcd leases. Each keeps its create revision, and so its position. */
  async moveTo(pool: LeasePool): Promise<void> {
    const { layout, id } = this.#lease;
    this.#lease.pool = pool;
    await this.#keys.raiseLateAddGuard([]);
    const keys = this.#keys.numbers.entries();
    await pool.grant(keys.map(([, number]) => blockOf(number)));
    const move = async (batch: typeof keys): Promise<void> => {
      const moves = batch.map(([request, number]) => {
        const path = this.#keys.pathFor(request, number);
        return etcd.when(
          request.isDetachable ? this.#keys.ifNotMoved(request, path) : etcd.exists(path),
          etcd.reattach(path, this.#keys.etcdLeaseOf(number)),
        );
      });
      // Conditional, because if this arrived after a later move, it would put keys on a lease that nobody renews.
      const { succeeded } = await this.#keys.write(moves, etcd.onLease(layout.lease(id), pool.first));
      if (!succeeded) throw new Error('the lease ended while its keys were being moved');
    };
    for (const round of pagesOf(keys, 16 * etcd.BATCH_SIZE)) await awaitAll(pagesOf(round, etcd.BATCH_SIZE).map(move));
  }

  blocksInUse(): Set<number> {
    return new Set(this.#keys.numbers.entries().map(([, number]) => blockOf(number)));
  }

  close(): void {
    this.#watches.close();
  }

  /**
   * Each claim needs its own revision, and concurrent calls commit in any order. So reserve keys for all but the last
   * in parallel, with no values, and assign them to the requests in commit order. The last call writes all the values.
   */
  async #appendSameKind(
    requests: readonly ClaimRequest[],
    reads: readonly Bytes[],
  ): Promise<{ claims: OwnClaim[]; results: etcd.Result[] }> {
    const reserve = async (request: ClaimRequest): Promise<{ number: number; revision: number }> => {
      const number = this.#keys.numbers.of(request);
      const { revision } = await this.#keys.add([request], () => [
        etcd.put(this.#keys.pathFor(request), '', this.#keys.etcdLeaseOf(number)),
      ]);
      return { number, revision };
    };
    const reserved = (await awaitAll(requests.slice(0, -1).map(reserve))).sort((a, b) => a.revision - b.revision);
    for (const [index, { number }] of reserved.entries())
      this.#keys.numbers.assign(requests[index] as ClaimRequest, number);
    const since = Date.now();
    for (const request of requests) this.#keys.since.set(request, since);
    const put = (request: ClaimRequest): Bytes =>
      this.#keys.put(request, { since, waiting: isLargeSemaphore(request) || undefined });
    const last = await this.#keys.add(requests, () => [...requests.map(put), ...reads]);
    const claims = requests.map((request, index) => this.#keys.claim(request, (reserved[index] ?? last).revision));
    return { claims, results: last.results.slice(requests.length) };
  }

  /**
   * Each once. A watcher gets a key's last value with its deletion, so the hint goes there first: one transaction cannot
   * both write and delete a key. A failure, as on a full cluster, is harmless, because a hint only saves a read.
   */
  #writeHints(claims: readonly OwnClaim[]): Promise<unknown> {
    const unsent = claims.filter((claim) => !this.#hintWrites.has(claim));
    if (unsent.length > 0) {
      const write = this.#keys.write(unsent.map((claim) => this.#keys.rewrite(claim))).catch(ignore);
      for (const claim of unsent) this.#hintWrites.set(claim, write);
    }
    return Promise.all(claims.map((claim) => this.#hintWrites.get(claim)));
  }

  /** The conditions under which a new claim holds, without a look at any other. */
  #isFreeFor({ name, mode }: ClaimRequest): Bytes[] {
    const ranges = rangesOf(this.#lease.layout.lock(name), mode === 'shared');
    return ranges.map((range) => etcd.createdAt(range, 0));
  }

  /** The first key that each read found. */
  async #readEach(reads: readonly Bytes[]): Promise<(etcd.KeyValue | undefined)[]> {
    const { results } = await this.#lease.client.call(etcd.txn(reads));
    return results.map(({ found }) => found[0]);
  }

  /**
   * Paths are reused and claims move, so this deletes only what it read, and only if that is this lease's and its path is
   * still unused.
   */
  async #removeUnused(paths: readonly string[]): Promise<void> {
    const isOwn = ({ key, value }: etcd.KeyValue): boolean =>
      (tagIn(key)?.isDetachable ? ownershipIn(value).owner : tagIn(key)?.leaseId) === this.#lease.id;
    const pairs: etcd.KeyValue[] = [];
    for (const page of pagesOf(paths, etcd.BATCH_SIZE)) {
      for (const pair of await this.#readEach(page.map((path) => etcd.get(path))))
        if (pair && isOwn(pair)) pairs.push(pair);
    }
    if (pairs.length === 0) return;
    const inUse = new Set(this.#keys.pathsInUse());
    const removals = pairs.flatMap(({ key, created, value }) =>
      inUse.has(key) ? [] : etcd.when([etcd.createdAt(key, created), etcd.valueIs(key, value)], etcd.remove(key)),
    );
    for (const page of pagesOf(removals, etcd.BATCH_SIZE)) await this.#lease.client.call(etcd.txn(page));
  }
}

function revisionOf(key: string): number {
  return Number(key.slice(key.lastIndexOf('@') + 1));
}
