// When another client's lease is over. Processes may disagree on the monotonic clock, as containers do, and the wall
// clock may be set. So neither ends a lease by itself.

import { uptime as machineUptime } from 'node:os';
import type { Detector } from '../database.js';
import type { Tables } from '../layout.js';

/** The wall clock in SQL. It is read inside the transaction, so a call that waited for the file leaves no old stamp. */
export const NOW = "CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER)";

const MAX_WATCHED_LEASES = 10_000;

/** Under Bun and Deno, `hrtime` starts with the process. */
const ORIGIN_MICROS =
  Math.abs(hrtimeMicros() / 1e6 - process.uptime()) < 1 ? Math.round(machineUptime() * 1e6) - hrtimeMicros() : 0;

function hrtimeMicros(): number {
  return Number(process.hrtime.bigint() / 1000n);
}

/** Microseconds since the machine started, as this process sees it. A lease's `beat` is its last renewal's uptime. */
export function uptime(): number {
  return ORIGIN_MICROS + hrtimeMicros();
}

/** A lease is dead once this process has seen its beat stand still for that long, or when the stamps say so. */
export function newDetector(): Detector {
  const sightings = new Map<string, { beat: number; at: number }>();
  return {
    saw() {},
    isDead({ id, beat, leaseMs, storeAgeMs, ownerStamp }) {
      // Set by `noteOverdueLeases`.
      const overdueForMs = ownerStamp < 0 ? Date.now() + ownerStamp : 0;
      // A beat from the future was made before the machine last started, or on another clock.
      const beatAgeMs = Math.abs(uptime() - beat) / 1000;
      if (storeAgeMs > leaseMs && Math.max(beatAgeMs, overdueForMs) > leaseMs) return true;
      const sighting = sightings.get(id);
      if (sighting?.beat === beat) return performance.now() - sighting.at > leaseMs;
      sightings.delete(id);
      sightings.set(id, { beat, at: performance.now() });
      if (sightings.size > MAX_WATCHED_LEASES) sightings.delete(sightings.keys().next().value as string);
      return false;
    },
  };
}

/**
 * Lets clients that exit too soon to watch a lease evict it in the end, whatever the clocks have done. A stamp from the
 * future is moved to now. An overdue lease gets minus the time at which that was first seen, which a renewal overwrites.
 */
export function stampOverdueLeases({ leases }: Tables): string {
  return `
    UPDATE ${leases} SET renewed_at = ${NOW} WHERE renewed_at > ${NOW};
    UPDATE ${leases} SET owner_stamp = -${NOW}
    WHERE renewed_at + lease_ms < ${NOW} AND owner_stamp NOT BETWEEN -${NOW} AND -1`;
}

/**
 * Earlier versions evict by the beat alone, so this makes them wait for the wall clock too. It does not hold back the
 * present one, which sets `lease_ms` to 0 as it ends a lease.
 */
export function evictionGuard({ leases, named }: Tables): string {
  return `
    CREATE TRIGGER IF NOT EXISTS ${named('guard')} BEFORE UPDATE OF ended ON ${leases}
    WHEN abs(${NOW} - NEW.renewed_at) < NEW.lease_ms BEGIN SELECT RAISE(IGNORE); END`;
}
