import type { EtcdClient } from '../../../clients/etcd/client.js';
import type { Bytes } from '../../../clients/etcd/protobuf.js';
import * as etcd from '../../../clients/etcd/requests.js';
import type { Mark } from '../../../store/contract.js';
import { groupBy } from '../../../util/collections.js';
import { fieldsOf, numberIn } from '../records.js';
import { type Layout, newEtcdLeaseId, sortable } from './layout.js';

const SWEEP_PAGE_SIZE = 64;

/**
 * The marks of `once`. Each is on an etcd lease, which expires it without a wall clock. But an election restarts every
 * lease's timer, so a long one might never expire. After an election, the clients' clocks decide instead.
 */
export class Marks {
  readonly #client: EtcdClient;
  readonly #layout: Layout;

  constructor(client: EtcdClient, layout: Layout) {
    this.#client = client;
    this.#layout = layout;
  }

  async mark(marks: readonly Mark[]): Promise<void> {
    const addGroup = async ([keepMs, group]: [number, Mark[]]): Promise<void> => {
      const lease = newEtcdLeaseId();
      const { term } = await this.#client.call(etcd.grant(lease, Math.ceil(keepMs / 1000) + 1));
      const until = Date.now() + keepMs;
      const keys = new Set(group.map(({ name }) => this.#layout.mark(name)));
      keys.add(`${this.#layout.due}${sortable(until)}-${lease}`);
      const value = JSON.stringify({ until, keepMs, term });
      await this.#client.call(etcd.txn([...keys].map((key) => etcd.put(key, value, lease))));
    };
    await Promise.all([...groupBy(marks, ({ keepMs }) => keepMs)].map(addGroup));
  }

  async marked(names: readonly string[]): Promise<boolean[]> {
    const { results, term } = await this.#client.call(etcd.txn(names.map((name) => etcd.get(this.#layout.mark(name)))));
    const isUnexpired = async (mark: etcd.KeyValue | undefined): Promise<boolean> => {
      if (!mark) return false;
      const fields = fieldsOf(mark.value);
      if (Date.now() < numberIn(fields.until)) return true;
      if (fields.term !== term) return false;
      return (await this.#client.call(etcd.leaseAge(mark.lease))) * 1000 < numberIn(fields.keepMs);
    };
    return Promise.all(results.map(({ found }) => isUnexpired(found[0])));
  }

  /** A read for the caller to include in its own transaction. Pass the result to `sweep`. */
  findOverdue(): Bytes {
    const { due } = this.#layout;
    return etcd.get(etcd.between(due, due + sortable(Date.now())), { limit: SWEEP_PAGE_SIZE });
  }

  /** Revokes the etcd leases that an election has prolonged. Never rejects. */
  async sweep(overdue: readonly etcd.KeyValue[], term: number): Promise<void> {
    const prolonged = overdue.filter(({ value }) => fieldsOf(value).term !== term);
    try {
      await Promise.all(prolonged.map(({ lease }) => this.#client.call(etcd.revoke(lease))));
      if (prolonged.length < SWEEP_PAGE_SIZE) return;
      await this.sweep((await this.#client.call(etcd.txn([this.findOverdue()]))).results[0]?.found ?? [], term);
    } catch {
      // The next sweep finds what this one missed.
    }
  }
}
