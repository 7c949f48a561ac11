import { parseStoreUrl } from './clients/url.js';
import { LockUsageError } from './errors.js';
import { Locks } from './locks.js';
import { StoreClient } from './session/client.js';
import { SessionManager } from './session/manager.js';
import { waitUntilReady } from './session/ready.js';
import { type ConnectOptions, parseSettings } from './settings.js';
import type { Store, StoreSettings } from './store/contract.js';
import { storeFromUrl } from './stores/index.js';
import { ignore } from './util/promises.js';
import { unavailable } from './util/retry.js';
import { show } from './util/text.js';
import { bestEffort, REQUEST_TIMEOUT_MS, SHORT_TIMEOUT_MS, timeUntil, withTimeout } from './util/timeout.js';

/**
 * Connects to a store, given its URL or the result of a factory such as `redisStore`. Resolves once the store can
 * grant, and rejects within 5 s if it cannot be reached.
 */
export async function connect(target: string | URL | Store | undefined, options?: ConnectOptions): Promise<Locks> {
  const deadline = performance.now() + REQUEST_TIMEOUT_MS;
  const { sessions, settings } = await configureAndConnect(target, options, deadline);
  try {
    await waitUntilReady(sessions, timeUntil(deadline));
  } catch (error) {
    await bestEffort(SHORT_TIMEOUT_MS, sessions.close(0));
    throw error;
  }
  return new Locks(sessions, settings.leaseMs);
}

/** For commands that may need no lock. It opens no lease, so it writes nothing and does not wait for grace. */
export async function connectWithoutLease(url: string, options: ConnectOptions): Promise<Locks> {
  const { sessions, settings } = await configureAndConnect(url, options, performance.now() + REQUEST_TIMEOUT_MS);
  return new Locks(sessions, settings.leaseMs);
}

async function configureAndConnect(
  target: unknown,
  options: ConnectOptions | undefined,
  deadline: number,
): Promise<{ sessions: SessionManager; settings: StoreSettings }> {
  const url = isStore(target) ? undefined : parseStoreUrl(checkUrl(target));
  const settings = parseSettings(options, url);
  const store = url ? await storeFromUrl(url) : (target as Store);
  return { sessions: await connectTo(store, settings, timeUntil(deadline)), settings };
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

async function connectTo(store: Store, settings: StoreSettings, ms: number): Promise<SessionManager> {
  const cancel = new AbortController();
  const connecting = store.connect(settings, cancel.signal);
  try {
    return new SessionManager(new StoreClient(store.kind, await withTimeout(connecting, { ms, keepAlive: true })));
  } catch (error) {
    cancel.abort();
    connecting.then((late) => late.close()).catch(ignore);
    throw unavailable(store.kind, error);
  }
}
