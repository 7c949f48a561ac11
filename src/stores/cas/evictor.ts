import { FailureDetector, type Heartbeat, type Liveness, needsObservation } from '../../store/failure-detector.js';
import { renewalInterval } from '../../store/recovery.js';
import { performance } from '../../util/timers.js';
import { beatAge } from './heartbeat.js';
import { LEASE, type LeaseValue, type QueuedClaim, SEEN, type SeenValue } from './layout.js';
import { otherLeases, type Queue } from './queue.js';
import type { Records, Stored } from './records.js';

/** How often a lease is read while its next beat may come at any time. */
const LOOK_MS = 200;
/** A beat is late this long after it was due. */
const LATE_MS = 400;
/** How many leases ahead of it a waiter follows while a waiter among them renews on time. */
const NEAREST = 4;
/** A lease that nobody has asked about for this long is forgotten. */
export const RETENTION_MS = 3_600_000;

/** What one read of another client's lease showed. */
export interface Sighting {
  readonly record: Stored<LeaseValue> | undefined;
  readonly liveness: Liveness;
  readonly isLate: boolean;
}

interface Followed {
  /** Each lease counts its own beats, so each has its own detector. */
  readonly detector: FailureDetector;
  beat: number;
  beatSeenAt: number;
  usedAt: number;
  /** Another read before this time would show nothing new. */
  nextLookAt: number;
  last: Promise<Sighting> | undefined;
}

/** Follows the heartbeats of other leases, and ends those that have expired. */
export class Evictor {
  readonly #records: Records;
  /** The least recently used comes first. */
  readonly #followed = new Map<string, Followed>();

  constructor(records: Records) {
    this.#records = records;
  }

  /** Writes nothing. Callers share a read until the lease's next beat is due, unless `isFresh`. */
  look(id: string, isFresh = false): Promise<Sighting> {
    const followed = this.#follow(id);
    if (followed.last && !isFresh && performance.now() < followed.nextLookAt) return followed.last;
    followed.nextLookAt = performance.now() + LOOK_MS;
    followed.last = this.#records.get<LeaseValue>(LEASE + id).then((record) => this.judge(id, record));
    return followed.last;
  }

  /** Call as soon as the record has been read. */
  judge(id: string, record: Stored<LeaseValue> | undefined): Sighting {
    if (!record) return { record, liveness: 'dead', isLate: true };
    const followed = this.#follow(id);
    const now = performance.now();
    const heartbeat = heartbeatOf(record);
    const { beat, leaseMs, storeAgeMs, isDetached } = heartbeat;
    if (beat > followed.beat) Object.assign(followed, { beat, beatSeenAt: now });
    followed.detector.saw(beat);
    const liveness = followed.detector.judge(heartbeat);

    const intervalMs = renewalInterval(leaseMs);
    const ageMs = Math.max(storeAgeMs, now - followed.beatSeenAt);
    // With no age, a beat may be older than it looks. But it cannot be judged dead for a lease from now either.
    const dueMs = isDetached ? Math.min(leaseMs - ageMs, intervalMs) : intervalMs - ageMs;
    followed.nextLookAt = now + (record.ageMs === undefined && !isDetached ? LOOK_MS : Math.max(dueMs, LOOK_MS));
    const sighting = { record, liveness, isLate: liveness !== 'alive' || (!isDetached && dueMs < -LATE_MS) };
    followed.last = Promise.resolve(sighting);
    return sighting;
  }

  /** After `'dead'` the lease's record is gone for good, so its claims may be removed. */
  async evict(id: string, { record, liveness }: Sighting): Promise<Liveness> {
    if (!record) return 'dead';
    const isInDoubt = liveness !== 'dead' && needsObservation(heartbeatOf(record));
    const verdict = isInDoubt ? await this.#observe(id, record) : liveness;
    if (verdict !== 'dead') return verdict;
    // A renewal since the read has changed the version.
    const isEnded = await this.#records.delete(record);
    this.#follow(id).last = undefined;
    return isEnded ? 'dead' : 'suspect';
  }

  /** Evicts the expired leases among the first `count` claims of a queue. Gives each lease that it looked at. */
  async evictAhead(queue: Queue, count: number, own: string): Promise<Map<string, Liveness>> {
    const leases = await this.#leasesToFollow(queue, count, own);
    return new Map(
      await this.#records.mapGently(leases, async (id) => [id, await this.evict(id, await this.look(id))]),
    );
  }

  /** The nearest, up to a waiter that renews on time, which follows the rest. The first waiter follows all holders. */
  async #leasesToFollow({ claims, holderCount }: Queue, count: number, own: string): Promise<string[]> {
    const all = otherLeases(claims.slice(0, count), own);
    const waiters = new Set(otherLeases(claims.slice(holderCount, count)));
    for (let reach = NEAREST; reach < all.length; reach *= 2) {
      const nearest = all.slice(-reach);
      const sightings = await this.#records.mapGently(
        nearest.filter((id) => waiters.has(id)),
        (id) => this.look(id),
      );
      // A lease that has only just been looked at may be long dead, and not show as late yet.
      if (sightings.some(({ isLate, record }) => hasRecentStamp(record) || (reach === NEAREST && !isLate)))
        return nearest;
      // If this client is late too, the store is slow for all, and more reads would only slow it further. That goes by
      // its own clock, since a store's clock that is ahead makes every lease look late.
      if (sightings.length > 0 && !hasRecentStamp((await this.look(own)).record)) return nearest;
    }
    return all;
  }

  /** Judges a lease by what an earlier contender saw of it, or stores what this one sees. */
  async #observe(id: string, record: Stored<LeaseValue>): Promise<Liveness> {
    const { version } = record;
    const seen = await this.#records.get<SeenValue>(SEEN + id);
    const heartbeat = heartbeatOf(record, seen?.value.version === version ? seen.value : undefined);
    const liveness = this.#follow(id).detector.judge(heartbeat);
    if (liveness !== 'dead' && needsObservation(heartbeat)) {
      await this.#records.put<SeenValue>(SEEN + id, { version, ageMs: beatAge(record), stamp: Date.now() }, seen);
    }
    return liveness;
  }

  #follow(id: string): Followed {
    const now = performance.now();
    const followed = this.#followed.get(id) ?? {
      detector: new FailureDetector(),
      beat: 0,
      beatSeenAt: now,
      usedAt: now,
      nextLookAt: now,
      last: undefined,
    };
    followed.usedAt = now;
    this.#followed.delete(id);
    this.#followed.set(id, followed);
    for (const [oldest, { usedAt }] of this.#followed) {
      if (now - usedAt < RETENTION_MS) break;
      this.#followed.delete(oldest);
    }
    return followed;
  }
}

export function isOfDeadLease(leases: ReadonlyMap<string, Liveness>): (claim: QueuedClaim) => boolean {
  return ({ lease }) => leases.get(lease) === 'dead';
}

function hasRecentStamp(record: Stored<LeaseValue> | undefined): boolean {
  return !!record && Math.abs(Date.now() - record.value.stamp) < renewalInterval(record.value.leaseMs) + LATE_MS;
}

function heartbeatOf(record: Stored<LeaseValue>, observed?: SeenValue): Heartbeat {
  const { beat, leaseMs, stamp, isDetached } = record.value;
  const storeAgeMs = beatAge(record);
  return {
    beat,
    leaseMs,
    storeAgeMs,
    ownerStamp: stamp,
    isDetached,
    observed: observed && { storeAgeMs: storeAgeMs - observed.ageMs, clientStamp: observed.stamp },
  };
}
