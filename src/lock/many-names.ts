import { bestEffort, SHORT_TIMEOUT_MS } from '../util/timeout.js';
import { type LockRequest, releaseAll } from './request.js';
import type { WaitDeadline } from './wait-deadline.js';

/** Releases requests that the caller never saw. If the store is slow, their removal continues in the background. */
export function rollBack(requests: readonly LockRequest[]): Promise<unknown> {
  return bestEffort(SHORT_TIMEOUT_MS, releaseAll(requests));
}

/**
 * Acquires sorted names, and returns the first that stayed busy, if any. Whatever the result, `requests` ends up with
 * all that the caller must release.
 *
 * It waits for a name only while it holds just the ones before it, so two callers cannot deadlock. Later names are
 * tried without queueing, many at a time, so that free ones do not cost a round trip each.
 */
export async function acquireAll(
  names: readonly string[],
  requests: LockRequest[],
  newRequest: (name: string) => LockRequest,
  deadline: WaitDeadline,
): Promise<string | undefined> {
  let batchSize = names.length;
  while (requests.length < names.length) {
    const held = requests.length;
    const batch = names.slice(held, held + batchSize).map(newRequest);
    requests.push(...batch);
    const busyAt = (await Promise.all(deadline.acquire(batch))).indexOf(false);
    if (busyAt !== -1 && deadline.hasExpired) return batch[busyAt]?.name;

    let keep = busyAt === -1 ? requests.length : held + busyAt;
    // A name that was lost during the wait must be acquired again, in its place in the order.
    const lostAt = requests.slice(0, keep).findIndex((request) => !request.isHeld());
    if (lostAt !== -1) keep = lostAt;
    if (keep < requests.length) await rollBack(requests.splice(keep));
    // Starting again from one keeps the total work linear when many of the names are busy.
    batchSize = busyAt === -1 ? batchSize * 8 : 1;
  }
  return undefined;
}
