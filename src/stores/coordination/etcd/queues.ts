import { MAX_REPLY_BYTES } from '../../../clients/ensemble/frames.js';
import { type EtcdClient, isOutOfSpace } from '../../../clients/etcd/client.js';
import type { Bytes } from '../../../clients/etcd/protobuf.js';
import * as etcd from '../../../clients/etcd/requests.js';
import { Watches } from '../../../clients/etcd/watches.js';
import type { ClaimRequest } from '../../../store/contract.js';
import { awaitAll, pagesOf } from '../../../util/collections.js';
import { ignore } from '../../../util/promises.js';
import { type Claim, newOwnClaim, type OwnClaim, type Queues, type Watch } from '../queues.js';
import { fieldsOf, hintIn, recordOf } from '../records.js';
import { claimOf, ownTag, tagOf } from '../tags.js';
import { KeyNumbers } from './key-numbers.js';
import { inQueueOrder, type Layout, sortable } from './layout.js';

export interface LeaseContext {
  readonly client: EtcdClient;
  readonly layout: Layout;
  readonly label: string;
  readonly id: string;
  /** The id of the etcd lease that new keys are put on. */
  etcdLeaseId: number;
}

/** An etcd key can be deleted and created again, so a `Claim.key` here is its tag, `@` and its create revision. */
export class EtcdQueues implements Queues {
  readonly #lease: LeaseContext;
  readonly #onEnded: () => void;
  readonly #watches: Watches;
  readonly #numbers = new KeyNumbers();
  /** The late-add guard. Each add carries it, and etcd rejects the add once the lease's key holds a greater value. */
  #guard = 0;

  constructor(lease: LeaseContext, onEnded: () => void) {
    this.#lease = lease;
    this.#onEnded = onEnded;
    this.#watches = new Watches(lease.client);
  }

  async takeIfFree(requests: readonly ClaimRequest[]): Promise<(OwnClaim | undefined)[]> {
    const { layout } = this.#lease;
    const isFree = ({ name }: ClaimRequest): Bytes => etcd.createdAt(etcd.under(layout.lock(name)), 0);
    const puts = requests.map((request) => etcd.when(isFree(request), this.#put(request)));
    const { results, revision } = await this.#add(puts);
    return requests.map((request, index) => {
      if (results[index]?.succeeded) return this.#claim(request, revision);
      this.#numbers.free([request]);
      return undefined;
    });
  }

  async append(requests: readonly ClaimRequest[]): Promise<OwnClaim[]> {
    const claims: OwnClaim[] = [];
    for (let rest = requests; rest.length > 0; rest = requests.slice(claims.length)) {
      const otherKind = rest.findIndex(({ mode, limit }) => mode !== rest[0]?.mode || limit !== rest[0].limit);
      claims.push(...(await this.#appendSameKind(otherKind === -1 ? rest : rest.slice(0, otherKind))));
    }
    return claims;
  }

  async read(name: string, createdUpTo = 0): Promise<Claim[]> {
    const prefix = this.#lease.layout.lock(name);
    const read = etcd.get(etcd.under(prefix), { keysOnly: true, createdUpTo });
    const { results } = await this.#lease.client.call(etcd.txn([read]));
    if (!results[0]) throw new Error('etcd left out the result of a read');
    return inQueueOrder(prefix, results[0].found).map(({ key, created }) => claimOf(`${key}@${created}`, created));
  }

  readUpTo({ request, token }: OwnClaim): Promise<Claim[]> {
    return this.read(request.name, token);
  }

  watch({ request }: OwnClaim, key: string): Watch {
    const { gone, cancel } = this.#watches.watch(this.#path(request, key), Number(key.slice(key.lastIndexOf('@') + 1)));
    return { gone: gone.then((value) => hintIn(fieldsOf(value))), cancel };
  }

  async missing(claims: readonly OwnClaim[]): Promise<OwnClaim[]> {
    const missing: OwnClaim[] = [];
    for (const page of pagesOf(claims, etcd.BATCH_SIZE)) {
      const created = await this.#readCreateRevisions(page.map(({ request, key }) => this.#path(request, key)));
      missing.push(...page.filter(({ token }, index) => created[index] !== token));
    }
    return missing;
  }

  async reconcile(claims: readonly OwnClaim[]): Promise<OwnClaim[]> {
    const { client, id, etcdLeaseId } = this.#lease;
    const paths = new Set(this.#pathsInUse());
    let bytes = 0;
    for (const path of paths) bytes += Buffer.byteLength(path);
    // etcd cannot list a lease in pages.
    if (bytes > MAX_REPLY_BYTES / 2) return [...claims];
    const listed = await client.call(etcd.leaseKeys(etcdLeaseId));
    await this.#removeUnused(listed.filter((path) => !paths.has(path) && ownTag(id, path)));
    const present = new Set(listed);
    return claims.filter(({ request, key }) => !present.has(this.#path(request, key)));
  }

  async remove(claims: readonly OwnClaim[]): Promise<void> {
    const { client, label } = this.#lease;
    const requests = claims.map(({ request }) => request);
    this.#numbers.beforeDelete(requests);
    const hints = claims.flatMap(({ request, key, token, hint }) => {
      if (!hint) return [];
      const path = this.#path(request, key);
      return etcd.when(etcd.createdAt(path, token), etcd.rewrite(path, recordOf(label, request, hint)));
    });
    // A watcher gets a key's last value with its deletion, so write the hint there first: one transaction cannot both
    // write and delete a key. A failure, as on a full cluster, is harmless, because a hint only saves a read.
    if (hints.length > 0) await this.#write(hints).catch(ignore);
    await client.call(etcd.txn(claims.map(({ request, key }) => etcd.remove(this.#path(request, key)))));
    this.#numbers.free(requests);
  }

  async abandon(requests: readonly ClaimRequest[]): Promise<void> {
    const removals = requests.map((request) => etcd.remove(this.#pathFor(request)));
    await this.#raiseLateAddGuard(removals).catch((error: unknown) => {
      if (!isOutOfSpace(error)) throw error;
      // A full cluster refuses late adds too, and `reconcile` removes one that arrives after space has been freed.
      return this.#lease.client.call(etcd.txn(removals));
    });
    this.#numbers.retire(requests);
  }

  /** Moves every key to another etcd lease. Each keeps its create revision, and so its position. */
  async moveTo(etcdLeaseId: number): Promise<void> {
    const { layout, id } = this.#lease;
    this.#lease.etcdLeaseId = etcdLeaseId;
    await this.#raiseLateAddGuard([]);
    const paths = this.#pathsInUse();
    const move = async (batch: string[]): Promise<void> => {
      const moves = batch.map((path) => etcd.when(etcd.exists(path), etcd.reattach(path, etcdLeaseId)));
      // Conditional, because if this arrived after a later move, it would put keys on a lease that nobody renews.
      const { succeeded } = await this.#write(moves, etcd.onLease(layout.lease(id), etcdLeaseId));
      if (!succeeded) throw new Error('the lease ended while its keys were being moved');
    };
    for (const round of pagesOf(paths, 16 * etcd.BATCH_SIZE)) await awaitAll(pagesOf(round, etcd.BATCH_SIZE).map(move));
  }

  close(): void {
    this.#watches.close();
  }

  /**
   * Each claim needs its own revision, and concurrent calls commit in any order. So reserve keys for all but the last
   * in parallel, with no values, and assign them to the requests in commit order. The last call writes all the values.
   */
  async #appendSameKind(requests: readonly ClaimRequest[]): Promise<OwnClaim[]> {
    const reserve = async (request: ClaimRequest): Promise<{ number: number; revision: number }> => {
      const { revision } = await this.#add([etcd.put(this.#pathFor(request), '', this.#lease.etcdLeaseId)]);
      return { number: this.#numbers.of(request), revision };
    };
    const reserved = (await awaitAll(requests.slice(0, -1).map(reserve))).sort((a, b) => a.revision - b.revision);
    for (const [index, { number }] of reserved.entries()) this.#numbers.assign(requests[index] as ClaimRequest, number);
    const last = await this.#add(requests.map((request) => this.#put(request)));
    return requests.map((request, index) => this.#claim(request, (reserved[index] ?? last).revision));
  }

  /** The revision that created each key, or 0 if it is missing. */
  async #readCreateRevisions(paths: readonly string[]): Promise<number[]> {
    const reads = paths.map((path) => etcd.get(path, { keysOnly: true }));
    const { results } = await this.#lease.client.call(etcd.txn(reads));
    return results.map(({ found }) => found[0]?.created ?? 0);
  }

  /** Paths are reused, so this deletes only the revisions that it read, and only if their paths are still unused. */
  async #removeUnused(paths: readonly string[]): Promise<void> {
    const keys: { path: string; created: number }[] = [];
    for (const page of pagesOf(paths, etcd.BATCH_SIZE)) {
      for (const [index, created] of (await this.#readCreateRevisions(page)).entries()) {
        if (created > 0) keys.push({ path: page[index] as string, created });
      }
    }
    if (keys.length === 0) return;
    const inUse = new Set(this.#pathsInUse());
    const removals = keys.flatMap(({ path, created }) =>
      inUse.has(path) ? [] : etcd.when(etcd.createdAt(path, created), etcd.remove(path)),
    );
    for (const page of pagesOf(removals, etcd.BATCH_SIZE)) await this.#lease.client.call(etcd.txn(page));
  }

  #pathsInUse(): string[] {
    const { layout, id } = this.#lease;
    return this.#numbers.entries().map(([request, number]) => layout.lock(request.name) + tagOf(id, number, request));
  }

  #write(operations: readonly Bytes[], condition?: Bytes): Promise<etcd.Committed> {
    const { client, layout, id } = this.#lease;
    return client.call(etcd.txnWithinQuota(layout.lease(id), operations, condition));
  }

  #raiseLateAddGuard(alongWith: readonly Bytes[]): Promise<etcd.Committed> {
    const { layout, id, etcdLeaseId } = this.#lease;
    const [leaseKey, guard] = [layout.lease(id), sortable(++this.#guard)];
    const raise = etcd.when(etcd.valueBelow(leaseKey, guard), etcd.put(leaseKey, guard, etcdLeaseId));
    return this.#write([raise, ...alongWith]);
  }

  async #add(operations: readonly Bytes[]): Promise<etcd.Committed> {
    const { layout, id } = this.#lease;
    const guard = this.#guard;
    const reply = await this.#write(operations, etcd.valueBelow(layout.lease(id), sortable(guard + 1)));
    if (reply.succeeded) return reply;
    // The guard has not been raised since, so the lease's key must be missing.
    if (guard === this.#guard) this.#onEnded();
    throw new Error('the request arrived after its lease had ended or had abandoned it');
  }

  #tag(request: ClaimRequest): string {
    return tagOf(this.#lease.id, this.#numbers.of(request), request);
  }

  #pathFor(request: ClaimRequest): string {
    return this.#lease.layout.lock(request.name) + this.#tag(request);
  }

  #put(request: ClaimRequest): Bytes {
    const { label, etcdLeaseId } = this.#lease;
    return etcd.put(this.#pathFor(request), recordOf(label, request, { since: Date.now() }), etcdLeaseId);
  }

  #claim(request: ClaimRequest, revision: number): OwnClaim {
    return newOwnClaim(request, [this.#tag(request), revision].join('@'), revision, revision);
  }

  #path({ name }: ClaimRequest, key: string): string {
    return this.#lease.layout.lock(name) + key.slice(0, key.lastIndexOf('@'));
  }
}
