import { setTimeout as sleep } from 'node:timers/promises';
import { retryUntil } from '../util/retry.js';
import type { SessionManager } from './manager.js';

/** Resolves once the store can grant: a lease has opened within `ms`, and any grace period has ended. */
export async function waitUntilReady(sessions: SessionManager, ms?: number): Promise<void> {
  await retryUntil(sessions.client.kind, () => sessions.session(), ms);
  const graceLeft = (): Promise<number> =>
    retryUntil(sessions.client.kind, async () => await (await sessions.session()).lease.graceLeft());
  let left = await graceLeft();
  if (left <= 0) return;
  process.emitWarning(
    `The ${sessions.client.kind} store has recently started, been flushed or failed over, and may have forgotten locks. connect waits about ${Math.ceil(left / 1000)} s for its grace period to end. On a throwaway server, set grace=0.`,
    { type: 'FencepostWarning', code: 'FENCEPOST_GRACE' },
  );
  for (; left > 0; left = await graceLeft()) await sleep(Math.min(left, 1000));
}
