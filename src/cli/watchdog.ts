import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Lock } from '../lock/types.js';
import type { Locks } from '../locks.js';
import { stopMargin } from '../session/lease-monitor.js';
import { WATCHDOG_SCRIPT } from './watchdog-script.js';

const MAX_WRITE_DELAY_MS = 5;
const MIN_INTERVAL_MS = 10;

/** Starts a separate process that stops the command when the lease is about to expire, or the lock is lost. */
export function startWatchdog(target: number, locks: Locks, lock: Lock) {
  // In its own POSIX session, it is unaffected by Ctrl-Z and by signals to this process's group.
  const shell = spawn('/bin/sh', ['-c', WATCHDOG_SCRIPT, 'watchdog', String(target)], {
    detached: true,
    stdio: ['pipe', 'pipe', 'ignore'],
    cwd: '/',
    env: { PATH: `/usr/bin:/bin:${process.env.PATH}` },
  });
  // A write fails only if the watchdog has gone, which `ended` reports.
  const input = shell.stdin.on('error', () => {});
  let timer: NodeJS.Timeout | undefined;

  /** With no last line, the command gets TERM now, and KILL after 5 s or before the lease can end if that is sooner. */
  function endInput(lastLine = ''): void {
    clearTimeout(timer);
    if (input.writable) input.end(lastLine);
  }

  // Count down to the lease's deadline, not a fixed time from now: renewals may have been failing for a while.
  function arm(): void {
    const start = performance.now();
    const timeLeft = locks.timeLeft();
    // Checked second: after a loss, the time left may be that of a new lease, which does not have this lock.
    if (!lock.held) {
      endInput();
      return;
    }
    // The command gets half of the margin to act on TERM. The other half allows for a late KILL.
    const killAfter = timeLeft + stopMargin(locks.lease) / 2;
    input.write(`${(timeLeft / 1000).toFixed(3)} ${(killAfter / 1000).toFixed(3)}\n`);
    // A pause between reading the clock and writing has made the countdown too long, so replace it at once.
    if (performance.now() - start > MAX_WRITE_DELAY_MS) arm();
    else timer = setTimeout(arm, Math.max(timeLeft / 3, MIN_INTERVAL_MS));
  }

  lock.signal.addEventListener('abort', () => endInput());
  shell.once('exit', () => clearTimeout(timer));
  arm();
  return {
    /** Resolves once the first countdown is running. */
    armed: once(shell.stdout, 'data'),
    /** Resolves to its `WATCHDOG_EXIT` status, or to null if it was killed. */
    ended: once(shell, 'exit').then(([status]): number | null => status),
    /** Signals the command and its descendants, which may then not outlive it. Does nothing once TERM has been sent. */
    signalTree: (signal: NodeJS.Signals) => input.writable && input.write(`send ${signal.slice('SIG'.length)}\n`),
    /** The watchdog then stops any processes that the command left, and exits. */
    commandExited: () => endInput('done\n'),
  };
}
