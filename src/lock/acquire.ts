import { Trace } from '../events.js';
import { type Broker, closedError } from '../session/manager.js';
import type { PendingCall } from '../session/read-barrier.js';
import { checkName, checkNames } from '../util/input.js';
import { Busy } from './busy.js';
import { runInScope } from './context.js';
import { type Handle, MultiHandle, SingleHandle } from './handle.js';
import { giveBack, takeAll } from './many-names.js';
import { parentHolds, type SelfWait, selfWaitOf } from './nesting.js';
import type { AcquireOptions } from './options.js';
import { type Hold, NestedHold } from './request.js';
import { StoreHold } from './store-request.js';
import { Patience } from './wait-deadline.js';

/** On any result but a lock, nothing is left in the store. `begun` is for a call that has had an earlier step. */
export function obtain(
  broker: Broker,
  target: unknown,
  terms: AcquireOptions,
  begun?: PendingCall,
): Promise<Handle | Busy> {
  const isMany = Array.isArray(target);
  const names = isMany ? checkNames(target) : [checkName(target)];
  const outer = parentHolds(broker, names, terms);
  // A holder that is being given time to finish may still re-enter.
  if (broker.isClosing && !outer) throw closedError();
  const selfWait = selfWaitOf(broker, names, terms, outer);
  const trace = Trace.start(broker.kind, names, terms.mode);
  const pending = begun ?? broker.barrier.begin();
  const isPatient = terms.signal === undefined && terms.until === undefined && terms.waitMs === Infinity;
  if (isMany || outer || selfWait || trace || !isPatient) {
    return negotiate(broker, terms, { names, isMany, outer, selfWait, trace, pending });
  }

  // The usual call has nothing to time, undo or report, and this spares it an async function.
  const hold = new StoreHold(broker, target as string, terms, pending);
  return hold.ask(true).then(
    (isGranted) => {
      pending.end();
      if (isGranted && hold.isValid()) return new SingleHandle([hold], terms, undefined);
      return giveBack([hold]).then(() => obtain(broker, target, terms));
    },
    (error: unknown) => {
      pending.end();
      throw error;
    },
  );
}

interface Call {
  readonly names: readonly string[];
  readonly isMany: boolean;
  /** The holds that it joins, if it is re-entrant. */
  readonly outer: Map<string, Hold> | undefined;
  readonly selfWait: SelfWait | undefined;
  readonly trace: Trace | undefined;
  readonly pending: PendingCall;
}

async function negotiate(broker: Broker, terms: AcquireOptions, call: Call): Promise<Handle | Busy> {
  const { names, isMany, outer, selfWait, trace, pending } = call;
  const holdOn = (name: string): Hold =>
    outer ? new NestedHold(outer.get(name) as Hold, terms) : new StoreHold(broker, name, terms, pending);

  const patience = new Patience(terms, selfWait);
  // A nested call sends nothing to the store.
  if (outer) pending.end();
  let holds: Hold[] = [];
  let busy: string | undefined;
  // While an array waits for one name it has no hold on the later ones, and the outer call may end meanwhile.
  if (outer) for (const hold of outer.values()) hold.pin();
  try {
    // A grant can be lost in the moment before this resumes. The caller has not seen it, so it asks again.
    do {
      if (holds.length > 0) await giveBack(holds.splice(0));
      if (isMany) {
        busy = await takeAll(names, holds, holdOn, patience);
      } else {
        const hold = holdOn(names[0] as string);
        holds = [hold];
        patience.watch(holds);
        busy = (await hold.ask(true)) ? undefined : hold.name;
      }
    } while (busy === undefined && !holds.every(isValid));
    terms.signal?.throwIfAborted();
  } catch (error) {
    trace?.missed(error);
    await giveBack(holds);
    throw error;
  } finally {
    pending.end();
    patience.stop();
    if (outer) for (const hold of outer.values()) hold.unpin();
  }

  if (busy !== undefined) {
    trace?.missed(undefined);
    const result = new Busy(busy, selfWait?.blocker(busy));
    await giveBack(holds);
    return result;
  }
  const lock = isMany ? new MultiHandle(holds, terms, trace) : new SingleHandle(holds, terms, trace);
  trace?.granted(holds.map(({ token }) => token));
  return lock;
}

function isValid(hold: Hold): boolean {
  return hold.isValid();
}

/** Runs the callback as the lock's holder. The caller releases. */
export function runHolding<T>(
  lock: Handle,
  terms: AcquireOptions,
  callback: (lock: never) => T,
): T | Promise<Awaited<T>> {
  lock.assertHeld();
  return terms.usesScope ? runInScope(lock as never, callback) : callback(lock as never);
}
