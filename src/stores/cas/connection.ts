import { type Connection, claimId, type Holder, type StoredClaim, type StoreSettings } from '../../store/contract.js';
import { Evictor } from './evictor.js';
import { announceRevoke } from './heartbeat.js';
import { LEASE, LOCK, MARK, type MarkValue, type QueueValue } from './layout.js';
import { CasLease } from './lease.js';
import { isKept, readMark } from './marks.js';
import { readNamespace } from './namespace.js';
import { otherLeases, Queue } from './queue.js';
import { QueueWriter } from './queue-writer.js';
import type { Records, Stored } from './records.js';

export function casConnection(kind: string, records: Records, settings: StoreSettings): Connection {
  const evictor = new Evictor(records);

  async function claimsOf(queues: Stored<QueueValue>[], limit: number): Promise<StoredClaim[]> {
    const leases = otherLeases(queues.flatMap(({ value }) => value.claims.slice(0, limit)));
    const sightings = await records.mapGently(leases, (id) => evictor.look(id));
    const overdue = new Set(leases.filter((_, index) => sightings[index]?.liveness !== 'alive'));
    // A lease may have ended only because its claim has moved on to another, and the name must not then look free.
    const latest = await records.mapGently(queues, async (record) =>
      record.value.claims.some(({ lease }) => overdue.has(lease)) ? records.get<QueueValue>(record.key) : record,
    );
    return latest.flatMap((record) => (record ? toStoredClaims(record, limit, overdue) : []));
  }

  return {
    // Small enough that a slow database answers every batch in flight before the first times out.
    batching: { size: Math.max(records.maxInFlight, 32), maxInFlight: 4 },
    open: (id, listener) => CasLease.open({ id, records, evictor, listener, settings }),
    isUsed: async () => (await readNamespace(records)) !== undefined,
    async read(name, limit) {
      const record = await records.get<QueueValue>(LOCK + name);
      return record ? claimsOf([record], limit) : [];
    },
    async *list(prefix) {
      for await (const page of records.pages<QueueValue>(LOCK + prefix)) yield await claimsOf(page, Infinity);
    },
    version: async (name) => (await records.get(LOCK + name))?.version ?? '',
    markedUntil: async (name) => (await readMark(records, name))?.until,
    async *listMarks(prefix) {
      for await (const page of records.pages<MarkValue>(MARK + prefix)) {
        yield page.filter(isKept).map(({ key, value }) => ({ name: key.slice(MARK.length), until: value.until }));
      }
    },
    revoke: (holder) => revoke(records, holder),
    async diagnose() {
      await readNamespace(records);
      return (await records.diagnose()) ?? { server: kind, clockAheadMs: undefined, findings: [] };
    },
    close: () => records.close(),
  };
}

function toStoredClaims({ key, value }: Stored<QueueValue>, count: number, overdue: Set<string>): StoredClaim[] {
  const { claims, holderCount } = new Queue(value);
  return claims.slice(0, count).map(({ lease, seq, token, detachedUntil, ...shown }, index) => ({
    ...shown,
    name: key.slice(LOCK.length),
    id: claimId(lease, seq),
    token: index < holderCount ? token : undefined,
    detachedUntil,
    isOverdue: overdue.has(lease),
  }));
}

async function revoke(records: Records, { name, leaseId, seq }: Holder): Promise<boolean> {
  const revoked = await new QueueWriter(records, name).apply((queue) => {
    const claim = queue.find(leaseId, seq);
    if (claim?.detachedUntil !== undefined) queue.remove((other) => other === claim);
    else if (claim && !claim.isRevoked) queue.replace(claim, { isRevoked: true });
    return claim;
  });
  if (!revoked) return false;
  await (revoked.detachedUntil === undefined ? announceRevoke(records, leaseId, seq) : records.remove(LEASE + leaseId));
  return true;
}
