import {
  createdAt,
  get,
  grant,
  keepAlive,
  put,
  remove,
  revoke,
  txn,
  under,
  when,
} from '../../../clients/etcd/requests.js';
import { type ClaimRequest, LEASE_GONE, type Lease, type LeaseListener, type Mark } from '../../../store/contract.js';
import { ignore } from '../../../util/promises.js';
import { bestEffort, SHORT_TIMEOUT_MS } from '../../../util/timeout.js';
import { Claims } from '../claims.js';
import { checkFormat, FORMAT } from '../records.js';
import { newLeaseNumber, sortable } from './layout.js';
import { Marks } from './marks.js';
import { EtcdQueues, type LeaseContext } from './queues.js';

export class EtcdLease extends Claims implements Lease {
  leaseMs = 0;
  readonly #context: LeaseContext;
  readonly #queues: EtcdQueues;
  readonly #marks: Marks;
  /** The term in which the etcd lease that has all the keys was granted. */
  #term = 0;
  #moving: Promise<void> | undefined;

  constructor(context: LeaseContext, listener: LeaseListener) {
    const queues = new EtcdQueues(context, () => listener.ended(LEASE_GONE));
    super(queues, listener);
    this.#context = context;
    this.#queues = queues;
    this.#marks = new Marks(context.client, context.layout);
  }

  async open(askedMs: number): Promise<void> {
    const { client, layout, id, number } = this.#context;
    const granted = await client.call(grant(number, Math.ceil(askedMs / 1000)));
    this.leaseMs = granted.seconds * 1000;
    this.#term = granted.term;
    const { results, term } = await client.call(
      txn([
        get(layout.format),
        this.#marks.findOverdue(),
        when(createdAt(layout.format, 0), put(layout.format, FORMAT)),
        put(layout.lease(id), sortable(0), number),
      ]),
    );
    checkFormat(results[0]?.found[0]?.value ?? FORMAT, layout.root);
    // Waited for, because every client may be as short-lived as this one.
    await bestEffort(SHORT_TIMEOUT_MS, this.#marks.sweep(results[1]?.found ?? [], term));
  }

  /**
   * A leader renews leases without asking anyone, even after it has been deposed. So a read follows, which a quorum
   * must confirm: if the term is still that of the grant, the renewal was the true leader's, and any later leader starts
   * every lease afresh.
   */
  async renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    const { client, layout, id, number } = this.#context;
    const grantTerm = this.#term;
    if ((await client.call(keepAlive(number))) === 0) return false;
    const gate = layout.lease(id);
    const { results, term } = await client.call(txn([get(under(gate), { keysOnly: true }), this.#marks.findOverdue()]));
    const [own, ...requests] = results[0]?.found ?? [];
    if (own?.key !== gate) return false;
    for (const { key } of requests) {
      this.revoked(Number(key.slice(gate.length + 1)));
      client.call(txn([remove(key)])).catch(ignore);
    }
    void this.#marks.sweep(results[1]?.found ?? [], term);
    if (term === grantTerm) {
      this.audit(expected);
      return true;
    }
    this.#moving ??= this.#move(grantTerm).finally(() => {
      this.#moving = undefined;
    });
    await this.#moving;
    return this.renew(expected);
  }

  mark(marks: readonly Mark[]): Promise<void> {
    return this.#marks.add(marks);
  }

  marked(names: readonly string[]): Promise<boolean[]> {
    return this.#marks.has(names);
  }

  close(): Promise<void> {
    this.forgetAll();
    this.#queues.close();
    return this.#context.client.call(revoke(this.#context.number));
  }

  /**
   * Before etcd 3.4.31 and 3.5.13, a deposed leader that wakes from a stall revokes the leases that it thinks have run
   * out, and the cluster obeys. So after an election no renewal counts until the keys are on a lease that it never saw.
   */
  async #move(fromTerm: number): Promise<void> {
    if (fromTerm !== this.#term) return;
    const number = newLeaseNumber();
    const { term } = await this.#context.client.call(grant(number, this.leaseMs / 1000));
    await this.#queues.moveTo(number);
    this.#term = term;
  }
}
