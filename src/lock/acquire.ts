import { LockUsageError } from '../errors.js';
import { CallEvents } from '../events.js';
import { closedError } from '../session/client.js';
import type { SessionManager } from '../session/manager.js';
import type { PendingCall } from '../session/read-barrier.js';
import { checkName, checkNames } from '../util/input.js';
import { Busy } from './busy.js';
import { type Handle, MultiHandle, SingleHandle } from './handle.js';
import { acquireAll, rollBack } from './many-names.js';
import { NestedRequest } from './nested-request.js';
import { holderOf, parentsOf, type SelfWait, selfWaitOf } from './nesting.js';
import { type AcquireOptions, detachingOption } from './options.js';
import { aboutLock, type LockRequest } from './request.js';
import { type Caller, StoreRequest } from './store-request.js';
import { WaitDeadline } from './wait-deadline.js';

interface Call extends Caller {
  readonly names: readonly string[];
  readonly isArray: boolean;
  /** The requests that it joins, by name, if it is nested. */
  readonly parents: Map<string, LockRequest> | undefined;
  readonly selfWait: SelfWait | undefined;
  readonly events: CallEvents | undefined;
}

/**
 * Acquires one name or an array. Unless it gives a lock, it leaves nothing in the store. `pendingCall` is for a caller
 * that has already called `ReadBarrier.begin`.
 */
export function acquire(
  sessions: SessionManager,
  target: unknown,
  options: AcquireOptions,
  pendingCall?: PendingCall,
): Promise<Handle | Busy> {
  const { client } = sessions;
  const isArray = Array.isArray(target);
  const names = isArray ? checkNames(target) : [checkName(target)];
  const parents = parentsOf(client, names, options);
  if (options.isDetachable && (isArray || parents)) {
    const what = isArray ? 'an array of names' : 'a call that joins a lock. Give it to the outer call';
    throw new LockUsageError(`${detachingOption(options.minHoldMs)} is for a lock on one name, not for ${what}.`);
  }
  const holder = holderOf(client, options);
  // A holder may need further locks to finish while `close` drains.
  if (client.isClosing && !holder) throw aboutLock(names[0] as string, closedError());
  const selfWait = selfWaitOf(client, names, options, parents);
  const events = CallEvents.start(client.kind, names, options.mode);
  const pending = pendingCall ?? client.readBarrier.begin();
  const hasDeadline = options.waitMs !== Infinity || options.signal || options.until;
  if (isArray || parents || selfWait || events || hasDeadline || options.minHoldMs > 0) {
    return acquireSlowPath(sessions, options, { names, isArray, parents, selfWait, events, pending, holder });
  }

  // The fast path: one name, with nothing to time or report.
  const request = new StoreRequest(sessions, target as string, options, { pending, holder });
  return request.acquire('queue').then(
    () => {
      pending.end();
      if (request.isHeld()) return new SingleHandle([request], options, undefined);
      // The grant was lost before the caller saw it, so acquire again.
      return rollBack([request]).then(() => acquire(sessions, target, options));
    },
    (error: unknown) => {
      pending.end();
      throw error;
    },
  );
}

async function acquireSlowPath(sessions: SessionManager, options: AcquireOptions, call: Call): Promise<Handle | Busy> {
  const { names, isArray, parents, selfWait, events, pending } = call;
  const newRequest = (name: string): LockRequest =>
    parents
      ? new NestedRequest(parents.get(name) as LockRequest, options)
      : new StoreRequest(sessions, name, options, call);

  const deadline = new WaitDeadline(options, selfWait);
  const requests: LockRequest[] = [];
  let busyName: string | undefined;
  if (parents) {
    // A nested call sends nothing to the store.
    pending.end();
    // While an array waits for one name it has no request on the later ones, whose parents must not leave meanwhile.
    for (const parent of parents.values()) parent.pin();
  }
  try {
    // A grant can be lost before this function resumes. The caller has not seen it, so acquire again.
    do {
      if (requests.length > 0) await rollBack(requests.splice(0));
      if (isArray) busyName = await acquireAll(names, requests, newRequest, deadline);
      else {
        requests.push(newRequest(names[0] as string));
        busyName = (await deadline.acquire(requests)[0]) ? undefined : names[0];
      }
    } while (busyName === undefined && !requests.every((request) => request.isHeld()));
    options.signal?.throwIfAborted();
  } catch (error) {
    events?.missed(error);
    await rollBack(requests);
    throw error;
  } finally {
    pending.end();
    deadline.stop();
    for (const parent of parents?.values() ?? []) parent.unpin();
  }

  if (busyName !== undefined) {
    events?.missed(undefined);
    const busy = new Busy(busyName, selfWait?.blocker(busyName));
    await rollBack(requests);
    return busy;
  }
  if (options.minHoldMs > 0) (requests[0] as StoreRequest).holdAtLeast(options.minHoldMs);
  const lock = isArray ? new MultiHandle(requests, options, events) : new SingleHandle(requests, options, events);
  events?.granted(requests.map(({ token }) => token));
  return lock;
}
