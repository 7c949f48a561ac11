export { LockError, LockUsageError, StoreUnavailableError } from '../errors.js';
export { admits, countHolders, type Mode, type ModeAndLimit } from '../store/admission.js';
export { batched } from '../store/batcher.js';
export * from '../store/contract.js';
export * from '../stores/cas/adapter.js';
export { casStore } from '../stores/cas/index.js';
