import { LockLostError } from '../errors.js';
import type { Lock } from '../lock/types.js';
import type { Locks } from '../locks.js';
import { quote } from '../util/text.js';
import { spawnChild } from './child.js';
import type { Job } from './job.js';
import { printError } from './output.js';
import type { Signals } from './signals.js';
import { startWatchdog } from './watchdog.js';
import { WATCHDOG_EXIT } from './watchdog-script.js';

/** Runs a job's command under a lock, and resolves to its status. It never settles while the command still runs. */
export async function supervise({ command }: Job, locks: Locks, lock: Lock, signals: Signals): Promise<number> {
  const env = { ...process.env, FENCEPOST_NAME: lock.name, FENCEPOST_TOKEN: String(lock.token) };
  const child = await spawnChild(command, env);
  try {
    const watchdog = startWatchdog(child.target, locks, lock);
    // Someone may kill the watchdog, and the command must not run unguarded.
    const ended = watchdog.ended.finally(() => child.signalAll('SIGKILL'));
    // Arm the watchdog before checking the lock. If this process freezes after the check, the watchdog kills the child.
    await Promise.race([watchdog.armed, ended]);
    if (lock.held) {
      signals.forwardTo((signal) => child.forward(signal, watchdog.signalTree));
      child.start();
    }

    const status = await child.status;
    watchdog.commandExited();
    const watchdogExit = await ended;
    lock.assertHeld();
    if (watchdogExit === WATCHDOG_EXIT.stoppedLeftovers) {
      printError('The command left background processes, which were stopped. Start a daemon with setsid.');
    } else if (watchdogExit !== WATCHDOG_EXIT.finished) {
      const why = watchdogExit === null ? 'its watchdog was killed' : 'the lease was not renewed in time';
      throw new LockLostError(`The command under the lock ${quote(lock.name)} was stopped: ${why}.`);
    }
    return status;
  } catch (error) {
    child.signalAll('SIGKILL');
    await child.status;
    throw error;
  }
}
