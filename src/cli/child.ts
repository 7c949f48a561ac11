import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { isatty } from 'node:tty';
import { statusOfSignal } from './output.js';
import type { Watchdog } from './watchdog.js';

// Waits for a line on descriptor 3, then execs the command. If `run` dies first, the command never starts.
// The shell also gives the usual message and status, 126 or 127, for a command that it cannot run.
const WAIT_THEN_EXEC = 'read -r fencepost_start <&3 && exec "$@" 3<&-';

/** Some shells drop variables with names like `log.level`, so `env` puts those back. */
function preserveEnv(command: readonly string[], env: NodeJS.ProcessEnv): readonly string[] {
  const droppable = Object.entries(env).filter(([name]) => !/^[a-z_]\w*$/i.test(name));
  if (droppable.length === 0) return command;
  // `env` would take a path like day=1/run.sh for one more variable.
  const wrapper = command[0]?.includes('=') ? ['nice', '-n', '0'] : [];
  return ['/usr/bin/env', '--', ...droppable.map((pair) => pair.join('=')), ...wrapper, ...command];
}

/** The wrapped command. Its process is spawned before `start`, so that the watchdog can be armed first. */
export class Child {
  /** On a terminal the command stays in this process's group, because in its own it would lose the terminal. */
  static readonly onTerminal = [0, 1, 2].some(isatty);

  /** The exit status, as a shell gives it. */
  readonly status: Promise<number>;
  /** As `kill` takes it: the command's process group or, on a terminal, its process. */
  readonly target: number;
  readonly #process: ChildProcess;
  readonly #startPipe: Writable;

  static async prepare(command: readonly string[], env: NodeJS.ProcessEnv): Promise<Child> {
    const shell = spawn('/bin/sh', ['-c', WAIT_THEN_EXEC, 'fencepost', ...preserveEnv(command, env)], {
      detached: !Child.onTerminal,
      stdio: ['inherit', 'inherit', 'inherit', 'pipe'],
      env,
    });
    await once(shell, 'spawn');
    return new Child(shell);
  }

  private constructor(shell: ChildProcess) {
    this.#process = shell;
    this.target = (shell.pid as number) * (Child.onTerminal ? 1 : -1);
    this.status = once(shell, 'exit').then(([code, signal]) => code ?? statusOfSignal(signal));
    // A write fails only if the process has gone, which `status` reports.
    this.#startPipe = (shell.stdio[3] as Writable).on('error', () => {});
  }

  start(): void {
    this.#startPipe.end('\n');
  }

  /** Signals the command and the rest of its group. */
  signalAll(signal: NodeJS.Signals): void {
    try {
      if (Child.onTerminal) this.#process.kill(signal);
      else process.kill(this.target, signal);
    } catch {
      // They have all exited.
    }
  }

  /** Passes on a signal that `run` received. */
  forward(signal: NodeJS.Signals, watchdog: Watchdog): void {
    // The terminal has sent these to the command already, and a second Ctrl-C often means "skip the clean-up".
    if (Child.onTerminal && (signal === 'SIGINT' || signal === 'SIGQUIT')) return;
    // These are meant for the command alone, and would kill its subprocesses.
    if (signal === 'SIGUSR1' || signal === 'SIGUSR2') this.#process.kill(signal);
    // There is no group to signal, and a script that died alone would leave its subprocess running without the lock.
    else if (Child.onTerminal) watchdog.signalTree(signal);
    else this.signalAll(signal);
  }
}
