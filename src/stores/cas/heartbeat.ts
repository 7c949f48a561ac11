import type { DetachedLease } from '../../store/contract.js';
import { LEASE, type LeaseValue } from './layout.js';
import type { Records, Stored } from './records.js';

/** The record of this client's own lease. */
export class OwnHeartbeat {
  readonly #records: Records;
  #record: Stored<LeaseValue>;

  static async start({ renewals }: Records, id: string, leaseMs: number): Promise<OwnHeartbeat> {
    return new OwnHeartbeat(renewals, await create(renewals, id, { beat: 1, leaseMs, stamp: Date.now() }));
  }

  private constructor(records: Records, record: Stored<LeaseValue>) {
    this.#records = records;
    this.#record = record;
  }

  /** False if the lease has ended. A renewal never creates the record, and an eviction deletes only the beat it saw. */
  async renew(revoked: (seq: number) => void): Promise<boolean> {
    const next = (record: Stored<LeaseValue> | undefined): LeaseValue | undefined => {
      for (const seq of record?.value.revoked ?? []) revoked(seq);
      return record && { beat: record.value.beat + 1, leaseMs: record.value.leaseMs, stamp: Date.now() };
    };
    const record = await this.#records.update(this.#record.key, next, this.#record);
    if (record && record.value.beat > this.#record.value.beat) this.#record = record;
    return record !== undefined;
  }

  stop(): Promise<void> {
    return this.#records.remove(this.#record.key, this.#record);
  }
}

/** Idempotent. */
export function startDetached(records: Records, { id, ttlMs }: DetachedLease): Promise<Stored<LeaseValue>> {
  return create(records, id, { beat: 1, leaseMs: ttlMs, stamp: Date.now(), isDetached: true });
}

/** Tells a lease's next renewal of a revoked claim, so that it need not read each of its queues. */
export async function announceRevoke(records: Records, id: string, seq: number): Promise<void> {
  await records.update<LeaseValue>(LEASE + id, (record) => {
    const revoked = record?.value.revoked ?? [];
    if (!record || revoked.includes(seq)) return undefined;
    return { ...record.value, revoked: [...revoked, seq], priorAgeMs: beatAge(record) };
  });
}

/** The time since the beat by the store's clock, or 0 if it has none. */
export function beatAge({ ageMs, value }: Stored<LeaseValue>): number {
  return ageMs === undefined ? 0 : ageMs + (value.priorAgeMs ?? 0);
}

async function create(records: Records, id: string, value: LeaseValue): Promise<Stored<LeaseValue>> {
  // Only an earlier try of this same write can have made the record.
  const record = (await records.put(LEASE + id, value, undefined)) ?? (await records.get<LeaseValue>(LEASE + id));
  if (!record) throw new Error('a new lease was gone at once');
  return record;
}
