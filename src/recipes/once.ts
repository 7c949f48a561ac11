import { LockUsageError } from '../errors.js';
import { acquire, runHolding } from '../lock/acquire.js';
import { Busy, busyError } from '../lock/busy.js';
import type { Handle } from '../lock/handle.js';
import { ancestorsOf, parentsOf, selfWaitError } from '../lock/nesting.js';
import { type AcquireOptions, type LockOptions, parseLockOptions, TRY_ONCE, WAIT_FOREVER } from '../lock/options.js';
import type { LockRequest } from '../lock/request.js';
import type { Lock } from '../lock/types.js';
import type { SessionManager } from '../session/manager.js';
import { type Duration, parseDuration } from '../util/duration.js';
import { checkCallback, checkChoice, checkName, checkOptions } from '../util/input.js';
import { retryUntil } from '../util/retry.js';
import { quote } from '../util/text.js';
import { bestEffort, SHORT_TIMEOUT_MS, timeUntil } from '../util/timeout.js';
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

/** The requests under which a job is running. */
const runningJobs = new WeakSet<LockRequest>();

function isInJob(request: LockRequest): boolean {
  return [request, ...ancestorsOf(request)].some((outer) => runningJobs.has(outer));
}

export async function once<T>(
  sessions: SessionManager,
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
  const parsed = parseLockOptions(lockOptions, skips ? TRY_ONCE : WAIT_FOREVER);
  checkCallback(job, 'once');
  const parent = parentsOf(sessions.client, [name], parsed)?.get(name);
  if (parent && isInJob(parent)) {
    throw new LockUsageError(`This call is inside the job ${quote(name)}, and would mark it done too early.`);
  }

  const lock = await (parsed.waitMs === 0
    ? tryUnlessDone(sessions, name, parsed)
    : waitUnlessDone(sessions, name, parsed, keepMs));
  if (lock === 'done') return { ran: false, reason: 'done' };
  if (lock instanceof Busy) {
    if (!skips) throw await busyError(sessions.client, lock);
    // Behind the caller's own plain lock nobody is running the job, and nobody ever would.
    if (lock.enclosing && !isInJob(lock.enclosing)) throw selfWaitError(lock.enclosing);
    return { ran: false, reason: 'running' };
  }
  try {
    // The mark is read and written under the lock, so nobody can run the job between the two.
    const { session } = lock.first;
    const whileHeld = <R>(call: () => Promise<R>): Promise<R> =>
      retryUntil(sessions.client.kind, async () => {
        lock.assertHeld();
        return call();
      });
    if (await whileHeld(() => session.isMarked(name))) {
      announceMark(sessions, name);
      return { ran: false, reason: 'done' };
    }
    parsed.signal?.throwIfAborted();
    runningJobs.add(lock.first);
    const value = await runHolding(lock, parsed, job);
    // A job that returns after a loss may have been cut short by its signal, so that is no success.
    await whileHeld(() => session.mark({ name, keepMs }));
    announceMark(sessions, name);
    return { ran: true, value };
  } finally {
    runningJobs.delete(lock.first);
    await lock.release();
  }
}

async function tryUnlessDone(
  sessions: SessionManager,
  name: string,
  options: AcquireOptions,
): Promise<Handle | Busy | 'done'> {
  const lock = await acquire(sessions, name, options);
  // The holder may only be reading the mark.
  return lock instanceof Busy && (await retryUntil(sessions.client.kind, () => isMarked(sessions, name)))
    ? 'done'
    : lock;
}

/** Reads the mark without the lock, before and while it waits, so that callers do not queue just to learn of it. */
async function waitUnlessDone(
  sessions: SessionManager,
  name: string,
  options: AcquireOptions,
  keepMs: number,
): Promise<Handle | Busy | 'done'> {
  options.signal?.throwIfAborted();
  const deadline = performance.now() + options.waitMs;
  const pending = sessions.client.readBarrier.begin();
  const marked = pollMark(sessions, name, keepMs);
  try {
    if (
      !sessions.client.isClosing &&
      (await bestEffort(Math.min(SHORT_TIMEOUT_MS, options.waitMs), isMarked(sessions, name)))
    )
      return 'done';
    const waitMs = timeUntil(deadline);
    const lock = await acquire(sessions, name, { ...options, waitMs, until: marked.signal }, pending);
    if (lock instanceof Busy && !marked.signal.aborted) await bestEffort(SHORT_TIMEOUT_MS, isMarked(sessions, name));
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
