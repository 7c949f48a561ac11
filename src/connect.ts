import { parseStoreUrl } from './clients/url.js';
import { LockUsageError } from './errors.js';
import { Locks } from './locks.js';
import { StoreClient } from './session/client.js';
import { SessionManager } from './session/manager.js';
import { type ConnectOptions, parseSettings } from './settings.js';
import type { Store } from './store/contract.js';
import { storeFromUrl } from './stores/index.js';
import { show } from './util/text.js';
import { bestEffort, REQUEST_TIMEOUT_MS, SHORT_TIMEOUT_MS, timeUntil } from './util/timeout.js';

/**
 * Connects to a store, given its URL or the result of a factory such as `redisStore`. Resolves once the store can
 * grant, and rejects within 5 s if it cannot be reached.
 */
export function connect(target: string | URL | Store | undefined, options?: ConnectOptions): Promise<Locks> {
  return openLocks(target, options, 'now');
}

/** When the first lease opens. Until it does, a client writes nothing and does not wait for grace. */
export type LeaseTiming = 'now' | 'on demand';

export async function openLocks(target: unknown, options: unknown, lease: LeaseTiming): Promise<Locks> {
  const deadline = performance.now() + REQUEST_TIMEOUT_MS;
  const url = isStore(target) ? undefined : parseStoreUrl(checkUrl(target));
  const settings = parseSettings(options, url);
  const store = url ? await storeFromUrl(url) : (target as Store);
  const sessions = new SessionManager(await StoreClient.connect(store, settings, timeUntil(deadline)));
  try {
    if (lease === 'now') await sessions.waitUntilReady(timeUntil(deadline));
  } catch (error) {
    await bestEffort(SHORT_TIMEOUT_MS, sessions.close(0));
    throw error;
  }
  return new Locks(sessions, settings.leaseMs);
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
