import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Readable, Writable } from 'node:stream';
import type { Lock } from '../lock/types.js';
import type { Locks } from '../locks.js';
import { stopMargin } from '../session/lease-monitor.js';
import { WATCHDOG_SCRIPT } from './watchdog-script.js';

const MAX_WRITE_DELAY_MS = 5;
const MIN_INTERVAL_MS = 10;

/** Controls a separate process that stops the command when the lease is about to expire, or the lock is lost. */
export class Watchdog {
  /** Resolves once the first countdown is running. */
  readonly armed: Promise<unknown>;
  /** Resolves to its `WATCHDOG_EXIT` status, or to null if it was killed. */
  readonly ended: Promise<number | null>;
  readonly #shell: ChildProcessByStdio<Writable, Readable, null>;
  readonly #locks: Locks;
  readonly #lock: Lock;
  #timer: NodeJS.Timeout | undefined;

  /** `target` is as `kill` takes it: negative for a process group. */
  constructor(target: number, locks: Locks, lock: Lock) {
    this.#locks = locks;
    this.#lock = lock;
    // In its own POSIX session, it is unaffected by Ctrl-Z and by signals to this process's group.
    this.#shell = spawn('/bin/sh', ['-c', WATCHDOG_SCRIPT, 'watchdog', String(target)], {
      detached: true,
      stdio: ['pipe', 'pipe', 'ignore'],
      cwd: '/',
      env: { PATH: `/usr/bin:/bin:${process.env.PATH}` },
    });
    // A write fails only if the watchdog has gone, which `ended` reports.
    this.#shell.stdin.on('error', () => {});
    this.armed = once(this.#shell.stdout, 'data');
    this.ended = once(this.#shell, 'exit').then(([status]) => {
      clearTimeout(this.#timer);
      return status;
    });
    lock.signal.addEventListener('abort', () => this.#stopCommand());
    this.#arm();
  }

  /** Sends TERM now, and KILL after 5 s or before the lease can end, whichever is sooner. */
  #stopCommand(): void {
    this.#endInput('');
  }

  /** Signals the command and its descendants, which may then not outlive it. Does nothing once TERM has been sent. */
  signalTree(signal: NodeJS.Signals): void {
    if (this.#shell.stdin.writable) this.#shell.stdin.write(`send ${signal.slice('SIG'.length)}\n`);
  }

  /** The watchdog then stops any processes that the command left, and exits. */
  commandExited(): void {
    this.#endInput('done\n');
  }

  #endInput(lastLine: string): void {
    clearTimeout(this.#timer);
    if (this.#shell.stdin.writable) this.#shell.stdin.end(lastLine);
  }

  // Count down to the lease's deadline, not a fixed time from now: renewals may have been failing for a while.
  #arm(): void {
    const start = performance.now();
    const timeLeft = this.#locks.timeLeft();
    // Checked second: after a loss, the time left may be that of a new lease, which does not have this lock.
    if (!this.#lock.held) {
      this.#stopCommand();
      return;
    }
    // The command gets half of the margin to act on TERM. The other half allows for a late KILL.
    const killAfter = timeLeft + stopMargin(this.#locks.lease) / 2;
    this.#shell.stdin.write(`${(timeLeft / 1000).toFixed(3)} ${(killAfter / 1000).toFixed(3)}\n`);
    // A pause between reading the clock and writing has made the countdown too long, so replace it at once.
    if (performance.now() - start > MAX_WRITE_DELAY_MS) this.#arm();
    else this.#timer = setTimeout(() => this.#arm(), Math.max(timeLeft / 3, MIN_INTERVAL_MS));
  }
}
