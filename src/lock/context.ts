import { AsyncLocalStorage } from 'node:async_hooks';
import type { Hold } from './request.js';

/** The callback of one `withLock`, as its async descendants see it. */
export interface Scope {
  readonly lock: { readonly broker: object; readonly isReleased: boolean; holdOn(name: string): Hold | undefined };
  outer: Scope | undefined;
}

// One for the whole module: on Node 20, each instance slows every await in the process.
const scopes = new AsyncLocalStorage<Scope | undefined>();

function firstOpen(scope: Scope | undefined): Scope | undefined {
  let open = scope;
  while (open?.lock.isReleased) open = open.outer;
  return open;
}

export function currentScope(): Scope | undefined {
  return firstOpen(scopes.getStore());
}

/** The innermost matching hold on a name, among the callbacks that led to a scope and are still running. */
export function enclosingHold(
  innermost: Scope | undefined,
  broker: object,
  name: string,
  matches?: (hold: Hold) => boolean,
): Hold | undefined {
  for (let scope = firstOpen(innermost); scope; scope = scope.outer) {
    // Ended scopes are cut out, or jobs that each start the next would keep all their ancestors in memory.
    scope.outer = firstOpen(scope.outer);
    const hold = scope.lock.broker === broker ? scope.lock.holdOn(name) : undefined;
    if (hold && (matches?.(hold) ?? true)) return hold;
  }
  return undefined;
}

export function runInScope<L extends Scope['lock'], T>(lock: L, callback: (lock: L) => T): Promise<Awaited<T>> {
  const outer = currentScope();
  if (outer) outer.outer = firstOpen(outer.outer);
  return scopes.run({ lock, outer }, start, callback, lock);
}

/** A query builder does nothing until its `then` is called, so that too must happen inside the scope. */
function start<L, T>(callback: (lock: L) => T, lock: L): Promise<Awaited<T>> {
  return Promise.resolve(callback(lock));
}

/** For users' listeners, which a timer or socket would otherwise run in the scope of whichever call created it. */
export function runUnscoped(callback: () => void): void {
  scopes.run(undefined, callback);
}
