import { bestEffort, SHORT_TIMEOUT_MS } from '../util/timeout.js';
import type { Hold } from './request.js';
import type { Patience } from './wait-deadline.js';

export function releaseAll(holds: readonly Hold[]): Promise<unknown> {
  return Promise.all(holds.map((hold) => hold.release()));
}

/** For holds that the caller never saw. Their removal goes on, but a silent store must not outlast the caller's wait. */
export function giveBack(holds: readonly Hold[]): Promise<unknown> {
  return bestEffort(SHORT_TIMEOUT_MS, releaseAll(holds));
}

/**
 * Takes sorted names, and gives the first that stayed busy, if any. Whatever the result, `holds` ends up with all that
 * the caller must release.
 *
 * It only ever waits for a name while holding just the ones before it, so two callers cannot deadlock. Names further on
 * are merely tried, many at a time, so that free ones cost no round trip each.
 */
export async function takeAll(
  names: readonly string[],
  holds: Hold[],
  holdOn: (name: string) => Hold,
  patience: Patience,
): Promise<string | undefined> {
  let stride = names.length;
  while (holds.length < names.length) {
    const taken = holds.length;
    const next = names.slice(taken, taken + stride).map(holdOn);
    patience.watch(next);
    holds.push(...next);
    const busyAt = (await Promise.all(next.map((hold) => hold.ask(next.length === 1)))).indexOf(false);
    if (busyAt !== -1 && patience.isSpent) return next[busyAt]?.name;

    let keep = busyAt === -1 ? holds.length : taken + busyAt;
    // One that was lost during the wait has to be taken again, in its place in the order.
    const lostAt = holds.slice(0, keep).findIndex((hold) => !hold.isValid());
    if (lostAt !== -1) keep = lostAt;
    if (keep < holds.length) await giveBack(holds.splice(keep));
    // Growing by steps keeps the total linear when many of the names are busy.
    stride = busyAt === -1 ? stride * 8 : 1;
  }
  return undefined;
}
