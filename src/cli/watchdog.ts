import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Readable, Writable } from 'node:stream';
import type { Lock } from '../lock/types.js';
import type { Locks } from '../locks.js';
import { stopMargin } from '../session/lease-monitor.js';
import { WATCHDOG_SCRIPT } from './watchdog-script.js';

const LONGEST_WRITE_MS = 5;
const SHORTEST_INTERVAL_MS = 10;

/** Keeps a separate process counting down to the end of the lease, at which it stops the command. So does a loss. */
export class Watchdog {
  /** Resolves once the first countdown is running. */
  readonly armed: Promise<unknown>;
  /** Resolves when it has gone, to a `VERDICT`, or to null if it was killed. */
  readonly ended: Promise<number | null>;
  readonly #shell: ChildProcessByStdio<Writable, Readable, null>;
  readonly #locks: Locks;
  readonly #lock: Lock;
  #timer: NodeJS.Timeout | undefined;

  /** `target` is as `kill` takes it: negative for a process group. */
  constructor(target: number, locks: Locks, lock: Lock) {
    this.#locks = locks;
    this.#lock = lock;
    // In a session of its own, it is out of reach of Ctrl-Z and of signals to this process's group.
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
    this.#finish('');
  }

  /** Signals the command and its descendants, and sees those out after it. One that is being stopped has had TERM. */
  signalFamily(signal: NodeJS.Signals): void {
    if (this.#shell.stdin.writable) this.#shell.stdin.write(`send ${signal.slice('SIG'.length)}\n`);
  }

  /** Call when the command has exited. The watchdog stops what it left behind, and leaves. */
  dismiss(): void {
    this.#finish('done\n');
  }

  #finish(lastWords: string): void {
    clearTimeout(this.#timer);
    if (this.#shell.stdin.writable) this.#shell.stdin.end(lastWords);
  }

  // The countdown follows the lease's deadline, not this process's pulse: renewals may have been failing for a while.
  #arm(): void {
    const start = performance.now();
    const timeLeft = this.#locks.timeLeft();
    // Checked second: after a loss, the time left may be that of a new lease, which does not have this lock.
    if (!this.#lock.held) {
      this.#stopCommand();
      return;
    }
    // Half of the margin is the command's, to act on TERM. The other half allows for a late KILL.
    const killAfter = timeLeft + stopMargin(this.#locks.lease) / 2;
    this.#shell.stdin.write(`${(timeLeft / 1000).toFixed(3)} ${(killAfter / 1000).toFixed(3)}\n`);
    // A pause between reading the clock and writing has made the countdown too long, so replace it at once.
    if (performance.now() - start > LONGEST_WRITE_MS) this.#arm();
    else this.#timer = setTimeout(() => this.#arm(), Math.max(timeLeft / 3, SHORTEST_INTERVAL_MS));
  }
}
