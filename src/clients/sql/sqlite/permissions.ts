// Whoever may write to a folder may use the store in it. That grants nothing new: such a user could replace the
// files anyway, or plant a journal that rewrites them.

import { closeSync, existsSync, fchmodSync, fchownSync, fstatSync, lchownSync, openSync, type Stats } from 'node:fs';

/** Bit offsets in a file's mode. */
const GROUP = 3;
const OTHERS = 0;

/** Creates an empty file, unless there is one, for the users who may write to `model`: its folder, or the main file. */
export function createLike(path: string, model: Stats): void {
  if (existsSync(path)) return;
  let descriptor: number;
  try {
    descriptor = openSync(path, 'wx', model.isFile() ? model.mode & 0o666 : 0o644);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EEXIST') return;
    throw error;
  }
  try {
    // Only root may give a file away, and anyone else only to a group of their own.
    ifAllowed(() => fchownSync(descriptor, process.geteuid?.() === 0 ? model.uid : -1, model.gid));
    const { mode, gid } = fstatSync(descriptor);
    const needed = model.isFile() ? 0o2 : 0o3;
    const mayWrite = (users: number): boolean => ((model.mode >> users) & needed) === needed;
    const forOthers = mayWrite(OTHERS) ? 0o6 : mode & 0o4;
    const forGroup = mayWrite(gid === model.gid ? GROUP : OTHERS) ? 0o6 : (mode >> GROUP) & 0o4;
    ifAllowed(() => fchmodSync(descriptor, (mode & 0o700) | (forGroup << GROUP) | forOthers));
  } finally {
    closeSync(descriptor);
  }
}

/** SQLite gives a journal its database's mode, but its creator's group. Gives a function that fixes that, if needed. */
export function journalGroupFixer(path: string, { mode, gid }: Stats): (() => void) | undefined {
  const isForGroup = (mode & 0o022) === 0o020 && gid !== process.getegid?.();
  return isForGroup ? () => ifAllowed(() => lchownSync(`${path}-journal`, -1, gid)) : undefined;
}

function ifAllowed(change: () => void): void {
  try {
    change();
  } catch {
    // The file stays with its creator, as it does on a file system without owners.
  }
}
