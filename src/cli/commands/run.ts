import { isatty } from 'node:tty';
import { LockBusyError, LockUsageError } from '../../errors.js';
import type { Lock } from '../../lock/types.js';
import type { Locks } from '../../locks.js';
import { quote } from '../../util/text.js';
import { type Arguments, type Flags, STORE_FLAGS } from '../arguments.js';
import { type Job, parseJob, RUN_USAGE } from '../job.js';
import { EXIT, keepStderrBlocking, printError, statusOfSignal } from '../output.js';
import { Signals } from '../signals.js';
import { STORE_HELP, withLocks } from '../store.js';
import { supervise } from '../supervise.js';

export const help = `Usage: ${RUN_USAGE}
       fencepost run [options] NAME -c 'SHELL COMMAND'

Waits its turn for the lock NAME, runs the command, and releases when it ends.
The command gets FENCEPOST_NAME and FENCEPOST_TOKEN, and is stopped before the
next holder enters if the lock is lost.

Options:
  -n, --nonblock           give up at once if the lock is busy
  -w, --wait SECONDS       give up after this long
  -E, --conflict-exit-code CODE
                           the status on giving up (default 1), and of a
                           command that --once skips (default 0)
  -x, --exclusive          hold the lock alone (the default)
  -s, --shared             hold it together with other shared holders
      --limit N            hold it as one of at most N
      --once KEEP          skip the command if it has succeeded within KEEP;
                           if it is running elsewhere, wait for the outcome
      --max-hold DURATION  stop the command after this long
      --lease DURATION     how long the lock outlives a dead holder (default 10s)
      --memo TEXT          a note, shown by ls and show
      --label TEXT         who is asking (default HOST:PID)
  -c, --command TEXT       run TEXT with $SHELL -c
  -q, --quiet              say nothing of waiting or of a busy lock
      --verbose            say who holds the lock, even with no terminal

A duration has a unit: 500ms, 30s, 5m, 12h, 7d.

${STORE_HELP}

Exit status: the command's (128 + N if signal N killed it), or
   1  busy      69  store unavailable    126  the command cannot be run
  64  usage     75  lock lost            127  the command is not found

Examples:
  fencepost run --local backup -- ./backup.sh
  fencepost run -w 30 --store redis://cache deploy -- ./deploy.sh production
  fencepost run --once 2d "report:$(date -u +%F)" -- ./send-report.sh
  fencepost run --limit 4 encoders -c 'ffmpeg -i in.mov out.mp4 2>log'`;

export const flags: Flags = {
  ...STORE_FLAGS,
  nonblock: { type: 'boolean', short: 'n' },
  nonblocking: { type: 'boolean', aliasOf: 'nonblock' },
  nb: { type: 'boolean', aliasOf: 'nonblock' },
  wait: { type: 'string', short: 'w' },
  timeout: { type: 'string', aliasOf: 'wait' },
  'conflict-exit-code': { type: 'string', short: 'E' },
  exclusive: { type: 'boolean', short: 'x' },
  e: { type: 'boolean', aliasOf: 'exclusive' },
  shared: { type: 'boolean', short: 's' },
  limit: { type: 'string' },
  once: { type: 'string' },
  'max-hold': { type: 'string' },
  lease: { type: 'string' },
  memo: { type: 'string' },
  label: { type: 'string' },
  command: { type: 'string', short: 'c' },
  quiet: { type: 'boolean', short: 'q' },
  verbose: { type: 'boolean' },
};

export const ownOperands = 1;

export async function execute(args: Arguments): Promise<number> {
  const job = parseJob(args);
  if (process.platform === 'win32') throw new LockUsageError('run needs /bin/sh and process groups. Use WSL.');
  const quiet = args.options.has('quiet');
  const verbose = !quiet && (args.options.has('verbose') || isatty(2));
  const signals = new Signals();
  keepStderrBlocking();

  const status = await withLocks(args, 'now', async (locks) => {
    signals.listen();
    if (job.keepMs !== undefined) return runOnce(job, job.keepMs, locks, signals, verbose);
    const endWait = announceWait(job, locks, verbose);
    const lock = await locks.acquire(job.name, { ...job.options, signal: signals.cancelled }).finally(endWait);
    return supervise(job, locks, lock, signals).finally(() => lock.release());
  }).catch((error: unknown) => {
    if (signals.cancelled.aborted) return statusOfSignal(signals.cancelled.reason);
    if (!(error instanceof LockBusyError)) throw error;
    if (!quiet) printError(error.message);
    return job.conflictStatus ?? EXIT.no;
  });
  signals.dieIfInterrupted(status);
  return status;
}

/** Says who holds the lock if the wait gets long, unless the returned function has been called. */
function announceWait(job: Job, locks: Locks, verbose: boolean): () => void {
  let waiting = true;
  const announce = async (): Promise<void> => {
    const message = await (await import('../describe.js')).describeWait(locks, job.name);
    if (waiting) printError(message);
  };
  const timer = verbose ? setTimeout(announce, 1000) : undefined;
  return () => {
    waiting = false;
    clearTimeout(timer);
  };
}

async function runOnce(job: Job, keep: number, locks: Locks, signals: Signals, verbose: boolean): Promise<number> {
  const { wait, memo, maxHold } = job.options;
  const endWait = announceWait(job, locks, verbose);
  let status = 0;
  const work = async (lock: Lock): Promise<void> => {
    endWait();
    status = await supervise(job, locks, lock, signals);
    if (status !== 0) throw new Error('The command failed, so `once` must not record a mark.');
  };
  try {
    if ((await locks.once(job.name, { keep, wait, memo, maxHold, signal: signals.cancelled }, work)).ran) return 0;
  } catch (error) {
    if (status === 0) throw error;
    return status;
  } finally {
    endWait();
  }
  if (verbose) printError(`Skipped: ${quote(job.name)} has already succeeded.`);
  return job.conflictStatus ?? 0;
}
