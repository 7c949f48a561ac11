import { homedir } from 'node:os';
import { isAbsolute, join } from 'node:path';
import { connect, connectWithoutLease } from '../connect.js';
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

/** Connects to the store that the arguments name, and closes it when `use` ends. */
export function withLocks<T>(args: Arguments, use: (locks: Locks) => Promise<T>): Promise<T> {
  return withClient(args, connect, use);
}

/** The same for a command that takes no lock. It creates nothing, and says so if nobody has used the namespace. */
export function withReader<T>(args: Arguments, use: (locks: Locks) => Promise<T>): Promise<T> {
  return withLazyLocks(args, async (locks) => {
    if (!(await locks.isUsed()))
      printError('This namespace is unused. If you expected locks, check the store and namespace.');
    return use(locks);
  });
}

/** The same, but it opens a lease only if `use` takes a lock. */
export function withLazyLocks<T>(args: Arguments, use: (locks: Locks) => Promise<T>): Promise<T> {
  return withClient(args, connectWithoutLease, use);
}

async function withClient<T>(
  args: Arguments,
  open: typeof connectWithoutLease,
  use: (locks: Locks) => Promise<T>,
): Promise<T> {
  rejectCombined(args, 'store', 'local');
  const { options } = args;
  const url = options.has('local') ? localUrl() : (options.get('store') ?? process.env.FENCEPOST_URL);
  if (!url?.trim()) throw new LockUsageError(NO_STORE);
  // Print warnings, such as that of a grace period, without Node's process id and advice on tracing.
  process.removeAllListeners('warning');
  if (!options.has('quiet')) process.on('warning', ({ message }) => printError(message));
  const locks = await open(url, {
    namespace: options.get('namespace'),
    lease: options.get('lease'),
    label: options.get('label'),
  });
  try {
    return await use(locks);
  } finally {
    await locks.close();
  }
}

function localUrl(): string {
  const { XDG_STATE_HOME = '' } = process.env;
  const folder = join(isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : join(homedir(), '.local', 'state'), 'fencepost');
  if (!isAbsolute(folder)) throw new LockUsageError('--local needs HOME or XDG_STATE_HOME to be an absolute path.');
  return `sqlite:${encodeURIComponent(join(folder, 'locks.db'))}`;
}
