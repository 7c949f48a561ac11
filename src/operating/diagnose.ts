import { randomUUID } from 'node:crypto';
import type { Broker } from '../core/broker.js';
import { Busy } from '../core/busy.js';
import { obtain } from '../core/obtain.js';
import type { Diagnosis, Finding } from '../core/store.js';
import { TRY } from '../core/terms.js';

/** The result of `diagnose`. */
export interface Health extends Diagnosis {
  /** The kind of store, such as `'redis'`. */
  readonly store: string;
  /** The median time to take a free lock. */
  readonly roundTripMs: number;
}

const PROBES = 5;
const CLOCK_TOLERANCE_MS = 1000;

export async function diagnose(broker: Broker, askedLeaseMs: number, leaseMs: number): Promise<Health> {
  const { server, clockAheadMs, findings } = await broker.query((connection) => connection.diagnose());
  const name = `fencepost-doctor:${randomUUID()}`;
  const times: number[] = [];
  const tokens: number[] = [];
  while (times.length < PROBES) {
    const start = performance.now();
    const lock = await obtain(broker, name, TRY);
    times.push(performance.now() - start);
    if (lock instanceof Busy) continue;
    tokens.push(lock.first.token);
    await lock.release();
  }
  const roundTripMs = times.sort((a, b) => a - b)[PROBES >> 1] as number;

  const checks: (Finding | false)[] = [
    (tokens.length < PROBES || tokens.some((token, index) => token <= (tokens[index - 1] ?? -1))) && {
      level: 'fault',
      problem: 'A test lock stayed busy after its release, or its token did not rise.',
      mend: 'Check that the URL reaches one primary, not a balancer over several servers.',
    },
    leaseMs !== askedLeaseMs && {
      level: 'warning',
      problem: `The server granted a lease of ${leaseMs} ms, not the ${askedLeaseMs} ms asked for.`,
      mend: `Ask for lease=${leaseMs}ms, or change the server's limits on leases.`,
    },
    roundTripMs > leaseMs / 8 && {
      level: 'warning',
      problem: `A round trip takes ${Math.round(roundTripMs)} ms, so a slow renewal or two would lose a lease of ${leaseMs} ms.`,
      mend: 'Use a longer lease.',
    },
    Math.abs(clockAheadMs ?? 0) > CLOCK_TOLERANCE_MS + roundTripMs && {
      level: 'warning',
      problem: `The store's clock and this machine's differ by ${Math.round(Math.abs(clockAheadMs ?? 0))} ms.`,
      mend: 'Run NTP on both. One wrong clock is safe, but two may not be.',
    },
  ];
  const all = [...findings, ...checks.filter((finding) => finding !== false)];
  return { store: broker.kind, server, roundTripMs, clockAheadMs, findings: all };
}
