import { setTimeout as sleep } from 'node:timers/promises';
import { Broker } from './core/broker.js';
import { LockUsageError } from './core/errors.js';
import type { Store, StoreSettings } from './core/store.js';
import { show } from './core/text.js';
import { ANSWER_MS, answerOf, atMost, ignore, insist, MOMENT_MS, unavailable } from './core/time.js';
import { Locks } from './locks.js';
import { type ConnectOptions, parseSettings } from './settings.js';
import { storeFromUrl } from './stores/index.js';
import { parseStoreUrl } from './stores/url.js';

/**
 * Connects to a store, given its URL or the result of a factory such as `redisStore`. Resolves once the store can
 * grant, and rejects within 5 s if it cannot be reached.
 */
export async function connect(target: string | URL | Store | undefined, options?: ConnectOptions): Promise<Locks> {
  const deadline = performance.now() + ANSWER_MS;
  const { broker, settings } = await dial(target, options, deadline);
  try {
    await insist(broker.kind, () => broker.ledger(), timeUntil(deadline));
    await sitOutGrace(broker);
  } catch (error) {
    await atMost(MOMENT_MS, broker.close(0));
    throw error;
  }
  return new Locks(broker, settings.leaseMs);
}

/** For commands that only read: it opens no lease, so it writes nothing and does not wait for grace. */
export async function connectWithoutLease(url: string, options: ConnectOptions): Promise<Locks> {
  const { broker, settings } = await dial(url, options, performance.now() + ANSWER_MS);
  return new Locks(broker, settings.leaseMs);
}

async function dial(
  target: unknown,
  options: ConnectOptions | undefined,
  deadline: number,
): Promise<{ broker: Broker; settings: StoreSettings }> {
  const url = isStore(target) ? undefined : parseStoreUrl(checkUrl(target));
  const settings = parseSettings(options, url);
  const store = url ? await storeFromUrl(url) : (target as Store);
  return { broker: await reach(store, settings, timeUntil(deadline)), settings };
}

function timeUntil(deadline: number): number {
  return Math.max(1, deadline - performance.now());
}

function isStore(target: unknown): target is Store {
  const { kind, connect } = (target ?? {}) as Partial<Store>;
  return typeof kind === 'string' && typeof connect === 'function';
}

function checkUrl(target: unknown): string {
  if (target instanceof URL) return target.href;
  if (typeof target === 'string' && target.trim() !== '') return target;
  // There is no default: an unset variable must not turn a fleet-wide lock into a per-host one.
  throw new LockUsageError(
    `connect needs a store's URL, such as "redis://host:6379" or "sqlite:locks.db", not ${show(target)}. To use your own client, pass it through a factory such as redisStore.`,
  );
}

async function reach(store: Store, settings: StoreSettings, ms: number): Promise<Broker> {
  const giveUp = new AbortController();
  const connecting = store.connect(settings, giveUp.signal);
  try {
    return new Broker(store.kind, await answerOf(connecting, { ms, keepAlive: true }));
  } catch (error) {
    giveUp.abort();
    connecting.then((late) => late.close()).catch(ignore);
    throw unavailable(store.kind, error);
  }
}

async function sitOutGrace(broker: Broker): Promise<void> {
  const graceLeft = (): Promise<number> =>
    insist(broker.kind, async () => (await (await broker.ledger()).lease.graceLeft?.()) ?? 0);
  let left = await graceLeft();
  if (left <= 0) return;
  process.emitWarning(
    `The ${broker.kind} store has lately started, been flushed or failed over, and may have forgotten locks. connect waits about ${Math.ceil(left / 1000)} s for its grace period to end. On a throwaway server, set grace=0.`,
    { type: 'FencepostWarning', code: 'FENCEPOST_GRACE' },
  );
  for (; left > 0; left = await graceLeft()) await sleep(Math.min(left, 1000));
}
