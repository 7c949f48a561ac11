import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { isatty } from 'node:tty';
import { statusOfSignal } from './output.js';

/** On a terminal the command stays in this process's group, because in its own it would lose the terminal. */
export const ON_TERMINAL = [0, 1, 2].some(isatty);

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

/** Spawns the wrapped command's process. It runs nothing until `start`, so that the watchdog can be armed first. */
export async function spawnChild(command: readonly string[], env: NodeJS.ProcessEnv) {
  const shell = spawn('/bin/sh', ['-c', WAIT_THEN_EXEC, 'fencepost', ...preserveEnv(command, env)], {
    detached: !ON_TERMINAL,
    stdio: ['inherit', 'inherit', 'inherit', 'pipe'],
    env,
  });
  await once(shell, 'spawn');
  // As `kill` takes it: the command's process group or, on a terminal, its process.
  const target = (shell.pid as number) * (ON_TERMINAL ? 1 : -1);
  const status: Promise<number> = once(shell, 'exit').then(([code, signal]) => code ?? statusOfSignal(signal));
  // A write fails only if the process has gone, which `status` reports.
  const startPipe = (shell.stdio[3] as Writable).on('error', () => {});

  /** Signals the command and the rest of its group. */
  function signalAll(signal: NodeJS.Signals): void {
    try {
      if (ON_TERMINAL) shell.kill(signal);
      else process.kill(target, signal);
    } catch {
      // They have all exited.
    }
  }

  /** Passes on a signal that `run` received. */
  function forward(signal: NodeJS.Signals, signalTree: typeof signalAll): void {
    // The terminal has sent these to the command already, and a second Ctrl-C often means "skip the clean-up".
    if (ON_TERMINAL && (signal === 'SIGINT' || signal === 'SIGQUIT')) return;
    // These are meant for the command alone, and would kill its subprocesses.
    if (signal === 'SIGUSR1' || signal === 'SIGUSR2') shell.kill(signal);
    // There is no group to signal, and a script that died alone would leave its subprocess running without the lock.
    else if (ON_TERMINAL) signalTree(signal);
    else signalAll(signal);
  }

  return { target, status, start: () => startPipe.end('\n'), signalAll, forward };
}
