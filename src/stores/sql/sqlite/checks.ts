import { existsSync, realpathSync, statfsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type { SqliteFile } from '../../../clients/sql/sqlite/file.js';
import { LockUsageError } from '../../../errors.js';
import { quote } from '../../../util/text.js';

/** Judges a file without opening it: closing it again would drop the locks that this process has on it. */
export function checkBeforeOpening(path: string): void {
  if (!existsSync(path)) return;
  const real = realpathSync(path);
  if (existsSync(`${real}-wal`)) throw inWalMode(path);
  const stats = statSync(real);
  // Those who reach the file through another folder would keep their claims in another queue file.
  if (stats.isFile() && (stats.nlink > 1 || statfsSync(real).type !== statfsSync(dirname(real)).type)) {
    throw new LockUsageError(
      `The SQLite store at ${quote(path)} has a hard link or is mounted by itself, and each of its paths would have its own locks. Share its folder, or use a symbolic link.`,
    );
  }
}

export function checkJournalMode(path: string, file: SqliteFile): void {
  if (file.execute('SELECT * FROM pragma_journal_mode')[0]?.[0] === 'wal') throw inWalMode(path);
}

/** Two copies of SQLite in one process do not see each other's locks, and one deletes the log that the other uses. */
function inWalMode(path: string): LockUsageError {
  return new LockUsageError(
    `The SQLite store at ${quote(path)} is another program's database in WAL mode, which could lose commits if it were shared. Give the locks a file of their own.`,
  );
}
