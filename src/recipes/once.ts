import { LockUsageError } from '../errors.js';
import { obtain, runHolding } from '../lock/acquire.js';
import { Busy, busyError } from '../lock/busy.js';
import type { Handle } from '../lock/handle.js';
import { ancestorsOf, parentHolds, selfWaitError } from '../lock/nesting.js';
import { type AcquireOptions, type LockOptions, parseLockOptions, TRY_ONCE, WAIT_FOREVER } from '../lock/options.js';
import type { Hold } from '../lock/request.js';
import type { StoreHold } from '../lock/store-request.js';
import type { Lock } from '../lock/types.js';
import type { Broker } from '../session/manager.js';
import { type Duration, parseDuration } from '../util/duration.js';
import { checkCallback, checkChoice, checkName, checkOptions } from '../util/input.js';
import { retryUntil } from '../util/retry.js';
import { quote } from '../util/text.js';
import { bestEffort, SHORT_TIMEOUT_MS } from '../util/timeout.js';
import { announceMark, isMarked, pollMark } from './mark-poller.js';

/** Options of `once`. */
export interface OnceOptions extends Omit<LockOptions, 'mode' | 'limit'> {
  /** How long after a success the job does not run again. Make it longer than the gap between the callers. */
  keep: Duration;
  /** If another caller is running the job: `'wait'` for the outcome (the default), or `'skip'` at once. */
  ifRunning?: 'wait' | 'skip' | undefined;
}

/** Whether this caller ran the job, and if not, why. Only `ifRunning: 'skip'` gives the reason `'running'`. */
export type OnceResult<T> = { ran: true; value: T } | { ran: false; reason: 'done' | 'running' };

const OPTIONS = ['keep', 'ifRunning', 'wait', 'signal', 'memo', 'maxHold', 'within', 'reentrant'] as const;

/** The holds under which a job is running. */
const jobHolds = new WeakSet<Hold>();

function isInJob(hold: Hold): boolean {
  return [hold, ...ancestorsOf(hold)].some((outer) => jobHolds.has(outer));
}

export async function once<T>(
  broker: Broker,
  name: string,
  options: OnceOptions,
  job: (lock: Lock) => T,
): Promise<OnceResult<Awaited<T>>> {
  checkName(name);
  const { keep, ifRunning = 'wait', ...lockOptions } = checkOptions(options, OPTIONS);
  const keepMs = parseDuration(keep, 'keep', 1);
  const skips = checkChoice(ifRunning, 'ifRunning', ['wait', 'skip']) === 'skip';
  if (skips && lockOptions.wait !== undefined) {
    throw new LockUsageError('Give wait or ifRunning: "skip", not both: a call that skips does not wait.');
  }
  const terms = parseLockOptions(lockOptions, skips ? TRY_ONCE : WAIT_FOREVER);
  checkCallback(job, 'once');
  const parent = parentHolds(broker, [name], terms)?.get(name);
  if (parent && isInJob(parent)) {
    throw new LockUsageError(`This call is inside the job ${quote(name)}, and would mark it done too early.`);
  }

  const lock = await (terms.waitMs === 0
    ? tryUnlessDone(broker, name, terms)
    : waitUnlessDone(broker, name, terms, keepMs));
  if (lock === 'done') return { ran: false, reason: 'done' };
  if (lock instanceof Busy) {
    if (!skips) throw await busyError(broker, lock);
    // Behind the caller's own plain lock nobody is running the job, and nobody ever would.
    if (lock.enclosing && !isInJob(lock.enclosing)) throw selfWaitError(lock.enclosing);
    return { ran: false, reason: 'running' };
  }
  try {
    // The mark is read and written under the lock, so nobody can run the job between the two.
    const hold = lock.first.root as StoreHold;
    const askAsHolder = <R>(call: () => Promise<R>): Promise<R> =>
      retryUntil(broker.kind, async () => {
        lock.assertHeld();
        return call();
      });
    if (await askAsHolder(() => hold.ledger.isMarked(name))) {
      announceMark(broker, name);
      return { ran: false, reason: 'done' };
    }
    terms.signal?.throwIfAborted();
    jobHolds.add(lock.first);
    const value = await runHolding(lock, terms, job);
    // A job that returns after a loss may have been cut short by its signal, so that is no success.
    await askAsHolder(() => hold.ledger.mark({ name, keepMs }));
    announceMark(broker, name);
    return { ran: true, value };
  } finally {
    jobHolds.delete(lock.first);
    await lock.release();
  }
}

async function tryUnlessDone(broker: Broker, name: string, terms: AcquireOptions): Promise<Handle | Busy | 'done'> {
  const lock = await obtain(broker, name, terms);
  // The holder may only be reading the mark.
  return lock instanceof Busy && (await retryUntil(broker.kind, () => isMarked(broker, name))) ? 'done' : lock;
}

/** Reads the mark without the lock, before and while it waits, so that callers do not queue just to learn of it. */
async function waitUnlessDone(
  broker: Broker,
  name: string,
  terms: AcquireOptions,
  keepMs: number,
): Promise<Handle | Busy | 'done'> {
  terms.signal?.throwIfAborted();
  const deadline = performance.now() + terms.waitMs;
  const pending = broker.barrier.begin();
  const marked = pollMark(broker, name, keepMs);
  try {
    if (!broker.isClosing && (await bestEffort(Math.min(SHORT_TIMEOUT_MS, terms.waitMs), isMarked(broker, name))))
      return 'done';
    const waitMs = Math.max(1, deadline - performance.now());
    const lock = await obtain(broker, name, { ...terms, waitMs, until: marked.signal }, pending);
    if (lock instanceof Busy && !marked.signal.aborted) await bestEffort(SHORT_TIMEOUT_MS, isMarked(broker, name));
    if (!marked.signal.aborted) return lock;
    if (!(lock instanceof Busy)) await lock.release();
    return 'done';
  } catch (error) {
    if (marked.signal.aborted) return 'done';
    throw error;
  } finally {
    marked.stop();
    pending.end();
  }
}
