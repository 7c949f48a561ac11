import type { EtcdClient } from '../../../clients/etcd/client.js';
import type { Bytes } from '../../../clients/etcd/protobuf.js';
import * as etcd from '../../../clients/etcd/requests.js';
import type { ClaimRequest } from '../../../store/contract.js';
import { KeyedClaim } from '../own-claim.js';
import type { OwnClaim } from '../queues.js';
import { ownerPrefix, recordOf } from '../records.js';
import { tagOf } from '../tags.js';
import { blockOf, KeyNumbers } from './key-numbers.js';
import { type Layout, READERS, sortable } from './layout.js';
import type { LeasePool } from './lease-pool.js';

export interface LeaseContext {
  readonly client: EtcdClient;
  readonly layout: Layout;
  readonly label: string;
  readonly id: string;
  /** The etcd leases that new keys are put on. */
  pool: LeasePool;
}

/**
 * Names and writes the keys of one lease's claims. An etcd key can be deleted and created again, so a `Claim.key` here is
 * its tag, `@` and its create revision.
 */
export class LeaseKeys {
  readonly numbers = new KeyNumbers();
  /** The tags of the claims that were adopted, or may have been, by `seq`. */
  readonly adopted = new Map<number, string>();
  /** When each appended or detachable claim was made, for rewriting its value. */
  readonly since = new WeakMap<ClaimRequest, number>();
  readonly #lease: LeaseContext;
  readonly #onEnded: () => void;
  /** The late-add guard. Each add carries it, and etcd rejects the add once the lease's key holds a greater value. */
  #guard = 0;

  constructor(lease: LeaseContext, onEnded: () => void) {
    this.#lease = lease;
    this.#onEnded = onEnded;
  }

  /** `operations` is called once every request has an etcd lease, in the same tick that reads the guard. */
  async add(requests: readonly ClaimRequest[], operations: () => Bytes[]): Promise<etcd.Committed> {
    const { layout, id } = this.#lease;
    const blocks = requests.map((request) => blockOf(this.numbers.of(request)));
    while (blocks.some((block) => !this.#lease.pool.of(block))) await this.#lease.pool.grant(blocks);
    const guard = this.#guard;
    const reply = await this.write(operations(), etcd.valueBelow(layout.lease(id), sortable(guard + 1)));
    if (reply.succeeded) return reply;
    // The guard has not been raised since, so the lease's key must be missing.
    if (guard === this.#guard) this.#onEnded();
    throw new Error('the request arrived after its lease had ended or had abandoned it');
  }

  write(operations: readonly Bytes[], condition?: Bytes): Promise<etcd.Committed> {
    const { client, layout, id } = this.#lease;
    return client.call(etcd.txnWithinQuota(layout.lease(id), operations, condition));
  }

  raiseLateAddGuard(alongWith: readonly Bytes[]): Promise<etcd.Committed> {
    const { layout, id, pool } = this.#lease;
    const [leaseKey, guard] = [layout.lease(id), sortable(++this.#guard)];
    const raise = etcd.when(etcd.valueBelow(leaseKey, guard), etcd.put(leaseKey, guard, pool.first));
    return this.write([raise, ...alongWith]);
  }

  put(request: ClaimRequest, fields: object): Bytes {
    const number = this.numbers.of(request);
    return etcd.put(this.pathFor(request, number), recordOf(this.#lease, request, fields), this.etcdLeaseOf(number));
  }

  /** Gives a claim that holds its final value, which has its hint. */
  rewrite(claim: OwnClaim): Bytes {
    const { request, key, hint } = claim;
    const value = recordOf(this.#lease, request, { since: this.since.get(request), ...hint });
    return etcd.when(this.ifOwned(claim), etcd.rewrite(this.path(request, key), value));
  }

  /** Reads what `isOwned` needs. */
  read({ request, key }: OwnClaim): Bytes {
    return etcd.get(this.path(request, key), { keysOnly: !request.isDetachable });
  }

  isOwned({ request, token }: OwnClaim, pair: etcd.KeyValue | undefined): boolean {
    if (pair?.created !== token) return false;
    return !request.isDetachable || pair.value.startsWith(ownerPrefix(this.#lease.id, request.seq));
  }

  /** The conditions under which a claim is still there, and this lease's. */
  ifOwned({ request, key, token }: OwnClaim): Bytes[] {
    const path = this.path(request, key);
    return [etcd.createdAt(path, token), ...(request.isDetachable ? this.ifNotMoved(request, path) : [])];
  }

  /** By the value, since an election changes the etcd lease. With the `seq`, since this lease may adopt the claim again. */
  ifNotMoved({ seq }: ClaimRequest, path: string): Bytes[] {
    return etcd.valueStartsWith(path, ownerPrefix(this.#lease.id, seq));
  }

  unlessMoved(request: ClaimRequest, path: string, operation: (path: string) => Bytes): Bytes {
    return request.isDetachable ? etcd.when(this.ifNotMoved(request, path), operation(path)) : operation(path);
  }

  claim(request: ClaimRequest, revision: number): OwnClaim {
    return new KeyedClaim(request, [this.#tag(request), revision].join('@'), revision, revision);
  }

  pathFor(request: ClaimRequest, number?: number): string {
    return this.#lease.layout.lock(request.name) + this.#tag(request, number);
  }

  path({ name }: Pick<ClaimRequest, 'name'>, key: string): string {
    return this.#lease.layout.lock(name) + key.slice(0, key.lastIndexOf('@'));
  }

  pathsInUse(): string[] {
    return this.numbers.entries().map(([request, number]) => this.pathFor(request, number));
  }

  etcdLeaseOf(number: number): number {
    const etcdLeaseId = this.#lease.pool.of(blockOf(number));
    if (!etcdLeaseId) throw new Error('a key has no lease to go on');
    return etcdLeaseId;
  }

  forget(request: ClaimRequest): void {
    this.numbers.free([request]);
    this.adopted.delete(request.seq);
  }

  #tag(request: ClaimRequest, number = this.numbers.of(request)): string {
    if (request.isDetachable) return this.adopted.get(request.seq) ?? tagOf(this.#lease.id, request.seq, request);
    return (request.mode === 'shared' ? READERS : '') + tagOf(this.#lease.id, number, request);
  }
}
