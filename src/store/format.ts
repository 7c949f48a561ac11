import { LockUsageError } from '../errors.js';

/** Refuses a stored layout of another version. `finding` says where which format was found. */
export function unknownFormat(finding: string, known: string | number, place: 'namespace' | 'root'): LockUsageError {
  return new LockUsageError(
    `${finding}, and this version of fencepost knows only format ${known}. Upgrade fencepost, or use another ${place}.`,
  );
}
