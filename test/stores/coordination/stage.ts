import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { type ConnectOptions, connect, type Locks } from '../../../src/index.js';
import type { Store } from '../../../src/store/contract.js';
import type { TestEnsemble } from '../../support/servers/ensemble.js';
import { until } from '../../support/until.js';

/** Starts servers for the tests of the enclosing `describe`. */
export function share<T extends TestEnsemble>(start: () => Promise<T>): () => T {
  let store: T;
  beforeAll(async () => {
    store = await start();
  });
  afterAll(() => store?.stop());
  return () => store;
}

/** Servers for the present test alone. */
export async function own<T extends { stop(): unknown }>(starting: Promise<T>): Promise<T> {
  const started = await starting;
  onTestFinished(async () => void (await started.stop()));
  return started;
}

export function freshNamespace() {
  return `n${randomBytes(4).toString('hex')}`;
}

/** A client that is closed when the test ends. Its lease is long, unless the options say otherwise. */
export async function client(target: Parameters<typeof connect>[0], options: ConnectOptions = {}) {
  const locks = await connect(target, { lease: '30s', ...options });
  onTestFinished(() => locks.close());
  return locks;
}

/** A connection with no lease, as the commands that only read have. */
export async function reader(store: Store, namespace: string) {
  const settings = { namespace, label: 'test', leaseMs: 30_000, graceMs: undefined };
  const connection = await store.connect(settings, new AbortController().signal);
  onTestFinished(() => connection.close());
  return connection;
}

export function clients(count: number, url: string, options: ConnectOptions = {}) {
  return Promise.all(Array.from({ length: count }, () => client(url, options)));
}

export function untilClaims(locks: Locks, name: string, holders: number, waiters: number) {
  const what = `${holders} holders and ${waiters} waiters`;
  return until(
    async () => {
      const state = await locks.inspect(name);
      return state.holders.length === holders && state.waiters.length === waiters && state;
    },
    { what },
  );
}

/** Lets a test see whether a call has finished, and keeps its rejection from going unhandled. */
export function track<T>(promise: Promise<T>) {
  const call = { promise, value: undefined as T | undefined };
  promise.then(
    (value) => {
      call.value = value;
    },
    () => {},
  );
  return call;
}
