/** The base of every error that fencepost throws. */
export abstract class LockError extends Error {
  /** A stable word for the kind of error, for code that cannot use `instanceof`. */
  abstract readonly code: string;
}

/** The wait ran out while someone else had the lock. */
export class LockBusyError extends LockError {
  override readonly name = 'LockBusyError';
  readonly code = 'LOCK_BUSY';
}

/** The lock expired, was revoked, passed its `maxHold`, or its `Locks` was closed. */
export class LockLostError extends LockError {
  override readonly name = 'LockLostError';
  readonly code = 'LOCK_LOST';
}

/** The store gave no usable answer in time, or refused the credentials. */
export class StoreUnavailableError extends LockError {
  override readonly name = 'StoreUnavailableError';
  readonly code = 'STORE_UNAVAILABLE';
}

/** A fence has seen a greater token, so a newer holder has been here. */
export class StaleTokenError extends LockError {
  override readonly name = 'StaleTokenError';
  readonly code = 'STALE_TOKEN';
}

/** The `Locks` was closed. */
export class LocksClosedError extends LockError {
  override readonly name = 'LocksClosedError';
  readonly code = 'LOCKS_CLOSED';
}

/** The call cannot work as written. The message says how to fix it. */
export class LockUsageError extends LockError {
  override readonly name = 'LockUsageError';
  readonly code = 'LOCK_USAGE';
}
