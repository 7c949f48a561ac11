// Which lock a call joins, and whether it waits for a lock that its own caller holds.

import { LockUsageError } from '../errors.js';
import type { Broker } from '../session/manager.js';
import { quote } from '../util/text.js';
import { currentScope, enclosingHold } from './context.js';
import type { AcquireOptions } from './options.js';
import { type Hold, mismatchError } from './request.js';

const MAX_SELF_WAIT_MS = 10_000;

export const SELF_WAIT_HINT =
  'This call began inside a lock on a name that it needs, so it may be waiting for its own caller. To enter that lock, pass it as `within`. If the call is unrelated, such as a task on a shared queue, pass `reentrant: false`.';

/** The holds that a nested call joins, if it is one. */
export function parentHolds(
  broker: Broker,
  names: readonly string[],
  terms: AcquireOptions,
): Map<string, Hold> | undefined {
  const { within } = terms;
  if (within && within.broker !== broker) {
    throw new LockUsageError('within must be a lock from the same Locks. Another client cannot enter it.');
  }
  const given = within && !within.isReleased ? holdsOn(names, terms, (name) => within.holdOn(name)) : undefined;
  if (given || !terms.joinsScope) return given;
  const scope = currentScope();
  return holdsOn(names, terms, (name) => enclosingHold(scope, broker, name));
}

function holdsOn(
  names: readonly string[],
  terms: AcquireOptions,
  holdOn: (name: string) => Hold | undefined,
): Map<string, Hold> | undefined {
  let holds: Map<string, Hold> | undefined;
  for (const name of names) {
    const hold = holdOn(name);
    if (hold === undefined) continue;
    if (hold.isValid()) checkNesting(hold, terms);
    holds ??= new Map();
    holds.set(name, hold);
  }
  if (holds === undefined || holds.size === names.length) return holds;
  const [held = ''] = holds.keys();
  const missing = names.find((name) => !holds.has(name)) ?? '';
  throw new LockUsageError(
    `This call is inside a lock on ${quote(held)} but not on ${quote(missing)}, so taking both could deadlock. Ask for all the names in the outer call.`,
  );
}

function checkNesting(outer: Hold, { mode, limit }: AcquireOptions): void {
  if (outer.mode === 'exclusive') return;
  if (outer.mode !== mode) {
    throw new LockUsageError(
      `This call asks for ${quote(outer.name)} in ${mode} mode inside a ${outer.mode} lock on it, and would wait for itself. Make the outer call exclusive, or release it first.`,
    );
  }
  if (limit !== outer.askedLimit) throw mismatchError(outer.name, limit, outer.askedLimit);
}

/**
 * Detects a call that may wait for its own caller. Async context is only evidence of that, since task queues and
 * emitters run one caller's work in another's context. So it never grants a lock, and only ends a long wait.
 */
export interface SelfWait {
  /** How long the call may wait, unless it has a `wait` of its own. */
  readonly limitMs: number;
  /** The enclosing holder, if any, of the name that the call waits for or of one that it has yet to take. */
  blocker(name: string): Hold | undefined;
}

/** Undefined if no enclosing holder can be in the call's way. */
export function selfWaitOf(
  broker: Broker,
  names: readonly string[],
  terms: AcquireOptions,
  parents: Map<string, Hold> | undefined,
): SelfWait | undefined {
  const scope = terms.usesScope ? currentScope() : undefined;
  if (!terms.usesScope || (scope === undefined && terms.within === undefined)) return undefined;
  const blockerOn = (name: string): Hold | undefined => {
    // A nested call waits only for the other calls inside the lock that it joins.
    const parent = parents?.get(name);
    const blocks = (hold: Hold): boolean => (!parent || ancestorsOf(hold).includes(parent)) && hold.isValid();
    for (let lock = terms.within; lock && !lock.isReleased; lock = lock.within) {
      const hold = lock.holdOn(name);
      if (hold && blocks(hold)) return hold;
    }
    return enclosingHold(scope, broker, name, blocks);
  };
  if (!names.some(blockerOn)) return undefined;
  return {
    limitMs: Math.min(MAX_SELF_WAIT_MS, broker.latest?.lease.leaseMs ?? Infinity),
    blocker: (name) => names.slice(names.indexOf(name)).map(blockerOn).find(Boolean),
  };
}

/** The holds that this one is nested in. */
export function ancestorsOf(hold: Hold): Hold[] {
  const ancestors: Hold[] = [];
  for (let { parent } = hold; parent; parent = parent.parent) ancestors.push(parent);
  return ancestors;
}

export function selfWaitError({ name }: Hold): LockUsageError {
  return new LockUsageError(`The lock ${quote(name)} is not free. ${SELF_WAIT_HINT}`);
}
