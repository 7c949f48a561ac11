import { MAX_REPLY_BYTES } from '../../../clients/ensemble/frames.js';
import { type EtcdClient, isOutOfSpace } from '../../../clients/etcd/client.js';
import type { Bytes } from '../../../clients/etcd/protobuf.js';
import {
  BATCH_SIZE,
  type Committed,
  createdAt,
  exists,
  get,
  leaseKeys,
  onLease,
  put,
  reattach,
  remove,
  rewrite,
  txn,
  txnWithinQuota,
  under,
  valueBelow,
  when,
} from '../../../clients/etcd/requests.js';
import { Watches } from '../../../clients/etcd/watches.js';
import type { ClaimRequest } from '../../../store/contract.js';
import { awaitAll, pagesOf } from '../../../util/collections.js';
import { ignore } from '../../../util/promises.js';
import { type Claim, type Entry, entryOf, newClaim, ownTag, type Queues, tagOf, type Watch } from '../queues.js';
import { fieldsOf, noteIn, recordOf } from '../records.js';
import { inQueueOrder, type Layout, sortable } from './layout.js';
import { Slots } from './slots.js';

export interface LeaseContext {
  readonly client: EtcdClient;
  readonly layout: Layout;
  readonly label: string;
  readonly id: string;
  /** The id of the etcd lease that new keys are put on. */
  number: number;
}

/** A key can be deleted and made again, so an entry's key here is etcd's, then `@` and the revision that created it. */
export class EtcdQueues implements Queues {
  readonly #lease: LeaseContext;
  readonly #onEnded: () => void;
  readonly #watches: Watches;
  readonly #slots = new Slots();
  /** Each add carries this, and is refused once the lease's own key has a greater one. */
  #epoch = 0;

  constructor(lease: LeaseContext, onEnded: () => void) {
    this.#lease = lease;
    this.#onEnded = onEnded;
    this.#watches = new Watches(lease.client);
  }

  async take(asks: readonly ClaimRequest[]): Promise<(Claim | undefined)[]> {
    const { layout } = this.#lease;
    const { results, revision } = await this.#add(
      asks.map((ask) => when(createdAt(under(layout.lock(ask.name)), 0), this.#put(ask))),
    );
    return asks.map((ask, index) => {
      if (results[index]?.succeeded) return this.#claim(ask, revision);
      this.#slots.free([ask]);
      return undefined;
    });
  }

  async join(asks: readonly ClaimRequest[]): Promise<Claim[]> {
    const claims: Claim[] = [];
    for (let rest = asks; rest.length > 0; rest = asks.slice(claims.length)) {
      const otherKind = rest.findIndex(({ mode, limit }) => mode !== rest[0]?.mode || limit !== rest[0].limit);
      claims.push(...(await this.#joinAlike(otherKind === -1 ? rest : rest.slice(0, otherKind))));
    }
    return claims;
  }

  async read(name: string, createdUpTo = 0): Promise<Entry[]> {
    const prefix = this.#lease.layout.lock(name);
    const { results } = await this.#lease.client.call(txn([get(under(prefix), { keysOnly: true, createdUpTo })]));
    if (!results[0]) throw new Error('etcd left out the result of a read');
    return inQueueOrder(prefix, results[0].found).map(({ key, created }) => entryOf(`${key}@${created}`, created));
  }

  readUpTo({ ask, token }: Claim): Promise<Entry[]> {
    return this.read(ask.name, token);
  }

  watch({ ask }: Claim, key: string): Watch {
    const { gone, cancel } = this.#watches.watch(this.#path(ask, key), Number(key.slice(key.lastIndexOf('@') + 1)));
    return { gone: gone.then((value) => noteIn(fieldsOf(value))), cancel };
  }

  async missing(claims: readonly Claim[]): Promise<Claim[]> {
    const missing: Claim[] = [];
    for (const page of pagesOf(claims, BATCH_SIZE)) {
      const created = await this.#creations(page.map(({ ask, key }) => this.#path(ask, key)));
      missing.push(...page.filter(({ token }, index) => created[index] !== token));
    }
    return missing;
  }

  async reconcile(claims: readonly Claim[]): Promise<Claim[]> {
    const { client, id, number } = this.#lease;
    const paths = new Set(this.#pathsInUse());
    let bytes = 0;
    for (const path of paths) bytes += Buffer.byteLength(path);
    // etcd cannot list a lease in pages.
    if (bytes > MAX_REPLY_BYTES / 2) return [...claims];
    const listed = await client.call(leaseKeys(number));
    await this.#removeUnused(listed.filter((path) => !paths.has(path) && ownTag(id, path)));
    const present = new Set(listed);
    return claims.filter(({ ask, key }) => !present.has(this.#path(ask, key)));
  }

  async remove(claims: readonly Claim[]): Promise<void> {
    const { client, label } = this.#lease;
    const asks = claims.map(({ ask }) => ask);
    this.#slots.leave(asks);
    const notes = claims.flatMap(({ ask, key, token, note }) => {
      if (!note) return [];
      const path = this.#path(ask, key);
      return when(createdAt(path, token), rewrite(path, recordOf(label, ask, note)));
    });
    // The watcher gets a key's last value with its deletion, and one transaction cannot write and delete a key.
    // A note only saves a read, and a full cluster refuses it.
    if (notes.length > 0) await this.#write(notes).catch(ignore);
    await client.call(txn(claims.map(({ ask, key }) => remove(this.#path(ask, key)))));
    this.#slots.free(asks);
  }

  async abandon(asks: readonly ClaimRequest[]): Promise<void> {
    const removals = asks.map((ask) => remove(this.#newPath(ask)));
    await this.#refuseEarlierAdds(removals).catch((error: unknown) => {
      if (!isOutOfSpace(error)) throw error;
      // A full cluster refuses late adds too, and `reconcile` removes one that arrives after space has been freed.
      return this.#lease.client.call(txn(removals));
    });
    this.#slots.spoil(asks);
  }

  /** Puts every key on another of etcd's leases. Each keeps its revision, and so its place. */
  async moveTo(number: number): Promise<void> {
    const { layout, id } = this.#lease;
    this.#lease.number = number;
    await this.#refuseEarlierAdds([]);
    const paths = this.#pathsInUse();
    const move = async (batch: string[]): Promise<void> => {
      const moves = batch.map((path) => when(exists(path), reattach(path, number)));
      // One that arrived after a later move would put keys back on a lease that is no longer renewed.
      const { succeeded } = await this.#write(moves, onLease(layout.lease(id), number));
      if (!succeeded) throw new Error('the lease ended while its keys were being moved');
    };
    for (const round of pagesOf(paths, 16 * BATCH_SIZE)) await awaitAll(pagesOf(round, BATCH_SIZE).map(move));
  }

  close(): void {
    this.#watches.close();
  }

  /**
   * Each claim needs a revision of its own, and calls that overlap commit in any order. So all but the last are sent at
   * once as keys with no value, and dealt to the asks in the order in which they landed. The last brings the values.
   */
  async #joinAlike(asks: readonly ClaimRequest[]): Promise<Claim[]> {
    const reserve = async (ask: ClaimRequest): Promise<{ slot: number; revision: number }> => {
      const { revision } = await this.#add([put(this.#newPath(ask), '', this.#lease.number)]);
      return { slot: this.#slots.of(ask), revision };
    };
    const reserved = (await awaitAll(asks.slice(0, -1).map(reserve))).sort((a, b) => a.revision - b.revision);
    for (const [index, { slot }] of reserved.entries()) this.#slots.deal(asks[index] as ClaimRequest, slot);
    const last = await this.#add(asks.map((ask) => this.#put(ask)));
    return asks.map((ask, index) => this.#claim(ask, (reserved[index] ?? last).revision));
  }

  /** The revision that created each key, or 0 if it is missing. */
  async #creations(paths: readonly string[]): Promise<number[]> {
    const { results } = await this.#lease.client.call(txn(paths.map((path) => get(path, { keysOnly: true }))));
    return results.map(({ found }) => found[0]?.created ?? 0);
  }

  /** Paths are used again, so this deletes only the very keys that it read, and only if no ask has their paths by then. */
  async #removeUnused(paths: readonly string[]): Promise<void> {
    const keys: { path: string; created: number }[] = [];
    for (const page of pagesOf(paths, BATCH_SIZE)) {
      for (const [index, created] of (await this.#creations(page)).entries()) {
        if (created > 0) keys.push({ path: page[index] as string, created });
      }
    }
    if (keys.length === 0) return;
    const inUse = new Set(this.#pathsInUse());
    const removals = keys.flatMap(({ path, created }) =>
      inUse.has(path) ? [] : when(createdAt(path, created), remove(path)),
    );
    for (const page of pagesOf(removals, BATCH_SIZE)) await this.#lease.client.call(txn(page));
  }

  #pathsInUse(): string[] {
    const { layout, id } = this.#lease;
    return this.#slots.entries().map(([ask, slot]) => layout.lock(ask.name) + tagOf(id, slot, ask));
  }

  #write(operations: readonly Bytes[], condition?: Bytes): Promise<Committed> {
    const { client, layout, id } = this.#lease;
    return client.call(txnWithinQuota(layout.lease(id), operations, condition));
  }

  #refuseEarlierAdds(alongWith: readonly Bytes[]): Promise<Committed> {
    const { layout, id, number } = this.#lease;
    const [gate, epoch] = [layout.lease(id), sortable(++this.#epoch)];
    return this.#write([when(valueBelow(gate, epoch), put(gate, epoch, number)), ...alongWith]);
  }

  async #add(operations: readonly Bytes[]): Promise<Committed> {
    const { layout, id } = this.#lease;
    const epoch = this.#epoch;
    const reply = await this.#write(operations, valueBelow(layout.lease(id), sortable(epoch + 1)));
    if (reply.succeeded) return reply;
    // Nothing has been given up since, so the lease's own key must be missing.
    if (epoch === this.#epoch) this.#onEnded();
    throw new Error('the request arrived after its lease had ended or given up on it');
  }

  #tag(ask: ClaimRequest): string {
    return tagOf(this.#lease.id, this.#slots.of(ask), ask);
  }

  #newPath(ask: ClaimRequest): string {
    return this.#lease.layout.lock(ask.name) + this.#tag(ask);
  }

  #put(ask: ClaimRequest): Bytes {
    return put(this.#newPath(ask), recordOf(this.#lease.label, ask, { since: Date.now() }), this.#lease.number);
  }

  #claim(ask: ClaimRequest, revision: number): Claim {
    return newClaim(ask, [this.#tag(ask), revision].join('@'), revision, revision);
  }

  #path({ name }: ClaimRequest, key: string): string {
    return this.#lease.layout.lock(name) + key.slice(0, key.lastIndexOf('@'));
  }
}
