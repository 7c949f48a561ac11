// ROOT/NAME/TAG                  a claim, on its client's lease. `etcdctl lock ROOT/NAME` queues with it
// ROOT/%fencepost/format         the format version
// ROOT/%fencepost/lease-ID       the late-add guard, a counter
// ROOT/%fencepost/lease-ID/SEQ   a revocation
// ROOT/%fencepost/marks/NAME     a mark, on a lease of its own
// ROOT/%fencepost/due/TIME-ID    the etcd leases of marks, by expiry

import { randomInt } from 'node:crypto';
import type { KeyValue } from '../../../clients/etcd/requests.js';
import { RESERVED } from '../records.js';

/** Escapes slashes, or one name's keys would lie among another's. */
export function encodeName(name: string): string {
  return name.replace(/[%/]/g, encodeURIComponent);
}

/** Text that sorts as the number does. */
export function sortable(count: number): string {
  return String(count).padStart(16, '0');
}

/** Chosen by the client, because the ids that etcd chooses are not safe integers. */
export function newEtcdLeaseId(): number {
  return randomInt(1, 2 ** 48);
}

export class Layout {
  /** Ends with a slash. */
  readonly root: string;
  readonly format: string;
  readonly due: string;

  constructor(root: string) {
    this.root = `${root}/`;
    this.format = `${this.root}${RESERVED}/format`;
    this.due = `${this.root}${RESERVED}/due/`;
  }

  /** Ends with a slash. */
  lock(name: string): string {
    return `${this.root}${encodeName(name)}/`;
  }

  lease(id: string): string {
    return `${this.root}${RESERVED}/lease-${id}`;
  }

  mark(name: string): string {
    return `${this.root}${RESERVED}/marks/${encodeName(name)}`;
  }
}

/** The keys of one lock in queue order, without the prefix. Deeper keys belong to another root, nested in this one. */
export function inQueueOrder(prefix: string, pairs: readonly KeyValue[]): KeyValue[] {
  return pairs
    .map((pair) => ({ ...pair, key: pair.key.slice(prefix.length) }))
    .filter(({ key }) => !key.includes('/'))
    .sort((a, b) => a.created - b.created);
}
