// What the dialects have in common when they connect as an application's pool would.

import type { EventEmitter } from 'node:events';
import { LockUsageError } from '../../errors.js';
import { ignore } from '../../util/promises.js';

export type ConnectHook = (connection: object) => unknown;

/** Leaves out those added with `once`, which are waiting for one of the pool's own connections. */
export function hooksOf(pool: EventEmitter | undefined, event: string): ConnectHook[] {
  const listeners = pool?.rawListeners(event) ?? [];
  return listeners.filter((listener) => !('listener' in listener)).map((listener) => listener.bind(pool));
}

/** Runs the hooks and waits for their queries. One query's callback may send the next, with no promise to await. */
export async function runHooks(
  hooks: ConnectHook[],
  connection: { query(...args: never[]): unknown },
  roundTrip: () => Promise<unknown>,
): Promise<void> {
  const { query } = connection;
  let sent = 0;
  connection.query = (...args) => {
    sent++;
    const result = query.apply(connection, args);
    // Hooks rarely await their queries, and closing the store under one must not crash the process.
    if (result instanceof Promise) result.catch(ignore);
    return result;
  };
  await Promise.all(hooks.map(async (hook) => hook(connection)));
  do {
    sent = 0;
    await roundTrip();
  } while (sent > 1);
  connection.query = query;
}

export function rejectSharedStream(stream: unknown): void {
  if (!stream || typeof stream === 'function') return;
  throw new LockUsageError('The store opens several connections, so stream must be a function that makes a new one.');
}
