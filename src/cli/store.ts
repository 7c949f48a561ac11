import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { type LeaseTiming, openLocks } from '../connect.js';
import { LockUsageError } from '../errors.js';
import type { Locks } from '../locks.js';
import { type Arguments, rejectCombined } from './arguments.js';
import { printError } from './output.js';

export const STORE_HELP = `The store (one is required):
      --store URL          such as redis://host:6379 or postgres://host/db
      --local              a SQLite file, for this user on this machine only
      FENCEPOST_URL=URL    in the environment, if neither option is given
      --namespace NAME     keeps these locks apart from others in the store`;

// There is no default: cron drops variables, and a fleet-wide job must not fall back to a per-host lock.
const NO_STORE = `No store is given. Choose one:
  --store URL          such as redis://host:6379
  FENCEPOST_URL=URL    the same, from the environment
  --local              no server: for this user on this machine only`;

/** Connects to the store that the arguments name, and closes the client when `use` ends. */
export async function withLocks<T>(args: Arguments, lease: LeaseTiming, use: (locks: Locks) => Promise<T>): Promise<T> {
  rejectCombined(args, 'store', 'local');
  const { options } = args;
  const url = options.has('local') ? localUrl() : (options.get('store') ?? process.env.FENCEPOST_URL);
  if (!url?.trim()) throw new LockUsageError(NO_STORE);
  // Print warnings, such as that of a grace period, without Node's process id and advice on tracing.
  process.removeAllListeners('warning');
  if (!options.has('quiet')) process.on('warning', ({ message }) => printError(message));
  const settings = { namespace: options.get('namespace'), lease: options.get('lease'), label: options.get('label') };
  const locks = await openLocks(url, settings, lease);
  try {
    return await use(locks);
  } finally {
    await locks.close();
  }
}

/** The same for a command that takes no lock. It creates nothing, and warns if the namespace is unused. */
export function withReader<T>(args: Arguments, use: (locks: Locks) => Promise<T>): Promise<T> {
  return withLocks(args, 'on demand', async (locks) => {
    const isUsed = await locks.isUsed();
    if (!isUsed) printError('This namespace is unused. If you expected locks, check the store and namespace.');
    return use(locks);
  });
}

function localUrl(): string {
  const { XDG_STATE_HOME = '' } = process.env;
  const folder = join(isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : join(homedir(), '.local', 'state'), 'fencepost');
  if (!isAbsolute(folder)) throw new LockUsageError('--local needs HOME or XDG_STATE_HOME to be an absolute path.');
  return `sqlite:${encodeURIComponent(join(folder, 'locks.db'))}`;
}
