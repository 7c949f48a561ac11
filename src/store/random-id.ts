import { randomBytes } from 'node:crypto';

/** An id that never repeats, as a lease needs. Tickets and stored layouts rely on its 24 hex digits. */
export function randomId(): string {
  return randomBytes(12).toString('hex');
}
