import * as etcd from '../../../clients/etcd/requests.js';
import { type ClaimRequest, LEASE_GONE, type Lease, type LeaseListener } from '../../../store/contract.js';
import { ignore, SingleFlight } from '../../../util/promises.js';
import { bestEffort, SHORT_TIMEOUT_MS } from '../../../util/timeout.js';
import { NEWEST_CLAIMS } from '../audit.js';
import { CoordinationLease } from '../lease.js';
import type { MarkWrite } from '../marks.js';
import { checkFormat, FORMAT } from '../records.js';
import { DetachedLeases } from './detached-leases.js';
import type { Sweep } from './expiry-index.js';
import { sortable } from './layout.js';
import { type LeaseContext, LeaseKeys } from './lease-keys.js';
import { LeasePool } from './lease-pool.js';
import { Marks } from './marks.js';
import { EtcdQueues } from './queues.js';

export class EtcdLease extends CoordinationLease<EtcdQueues> implements Lease {
  readonly storeId: string;
  readonly #marks: Marks;
  readonly #keys: LeaseKeys;
  readonly #detached: DetachedLeases;
  readonly #context: LeaseContext;
  /** The Raft term in which the pool's first etcd lease was granted. */
  #term = 0;
  readonly #moving = new SingleFlight();

  constructor(context: LeaseContext, listener: LeaseListener) {
    const keys = new LeaseKeys(context, () => listener.ended(LEASE_GONE));
    const detached = new DetachedLeases(context.client, context.layout);
    super(new EtcdQueues(context, keys, detached), listener);
    this.#keys = keys;
    this.#detached = detached;
    this.#context = context;
    this.storeId = context.layout.root;
    this.#marks = new Marks(context.client, context.layout);
  }

  async open(requestedMs: number): Promise<void> {
    const { client, layout, id, pool } = this.#context;
    const granted = await pool.open(Math.ceil(requestedMs / 1000));
    this.leaseMs = granted.seconds * 1000;
    this.#term = granted.term;
    const sweeps = this.#sweeps();
    const { results, term } = await client.call(
      etcd.txn([
        etcd.get(layout.format),
        ...sweeps.map(({ read }) => read),
        etcd.when(etcd.createdAt(layout.format, 0), etcd.put(layout.format, FORMAT)),
        etcd.put(layout.lease(id), sortable(0), pool.first),
      ]),
    );
    checkFormat(results[0]?.found[0]?.value ?? FORMAT, layout.root);
    // Wait for the sweep, because every client may be too short-lived to finish one in the background.
    await bestEffort(SHORT_TIMEOUT_MS, finishAll(sweeps, results.slice(1), term));
  }

  /**
   * A leader renews leases without a quorum, even after it has been deposed. So a quorum read follows. If the term is
   * still that of the grant, the true leader made the renewal, and any later leader restarts every lease's timer.
   */
  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const { client, layout, id, pool } = this.#context;
    const grantTerm = this.#term;
    if (!(await pool.keepAlive())) return false;
    const leaseKey = layout.lease(id);
    const sweeps = this.#sweeps();
    const reads = [etcd.get(etcd.under(leaseKey)), ...sweeps.map(({ read }) => read)];
    const newest = this.claimsOf(expected.slice(-NEWEST_CLAIMS));
    const { results, term } = await client.call(etcd.txn([...reads, ...newest.map((claim) => this.#keys.read(claim))]));
    const [own, ...revocations] = results[0]?.found ?? [];
    if (own?.key !== leaseKey) return false;
    for (const { key, value: name } of revocations) {
      const seq = Number(key.slice(leaseKey.length + 1));
      this.revoked(seq);
      // It must still refuse a detach that is on its way.
      if (this.hasDetachable(seq)) continue;
      client.call(etcd.txn([etcd.remove(key), etcd.remove(layout.revokedClaim(name, id, seq))])).catch(ignore);
    }
    void finishAll(sweeps, results.slice(1), term);
    if (term === grantTerm) {
      pool.keepOnly(() => this.queues.blocksInUse());
      const hasNewest = newest.every((claim, index) =>
        this.#keys.isOwned(claim, results[reads.length + index]?.found[0]),
      );
      this.audit(expected, hasNewest);
      return true;
    }
    await this.#moving.run(() => this.#move(grantTerm));
    return this.renew(expected);
  }

  marked(names: readonly string[]): Promise<(string | undefined)[]> {
    return this.#marks.results(names);
  }

  close(): Promise<void> {
    this.forgetAll();
    this.queues.close();
    return this.#context.pool.revoke();
  }

  protected writeMarks(writes: readonly MarkWrite[]): Promise<boolean[]> {
    return this.#marks.write(writes, (claim) => this.#keys.ifOwned(claim));
  }

  #sweeps(): Sweep[] {
    return [this.#marks.index.sweep(), this.#detached.index.sweep()];
  }

  /**
   * Before etcd 3.4.31 and 3.5.13, a deposed leader that wakes from a stall revokes the leases that it thinks have
   * expired, and the cluster obeys. So after an election, no renewal counts until the keys are on new etcd leases.
   */
  async #move(fromTerm: number): Promise<void> {
    if (fromTerm !== this.#term) return;
    const pool = new LeasePool(this.#context.client);
    const { term } = await pool.open(this.leaseMs / 1000);
    await this.queues.moveTo(pool);
    this.#term = term;
  }
}

function finishAll(sweeps: readonly Sweep[], results: readonly etcd.Result[], term: number): Promise<unknown> {
  return Promise.all(sweeps.map(({ finish }, index) => finish(results[index]?.found ?? [], term)));
}
