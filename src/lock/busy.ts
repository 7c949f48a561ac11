import { LockBusyError } from '../errors.js';
import type { StoreClient } from '../session/client.js';
import { quote } from '../util/text.js';
import { bestEffort, SHORT_TIMEOUT_MS } from '../util/timeout.js';
import { SELF_WAIT_HINT } from './nesting.js';
import type { LockRequest } from './request.js';

/** The result of a call whose wait ran out. */
export class Busy {
  /** The name that stayed busy. */
  readonly name: string;
  /** The holder in the call's way that its async context shows, if any. */
  readonly enclosing: LockRequest | undefined;

  constructor(name: string, enclosing: LockRequest | undefined) {
    this.name = name;
    this.enclosing = enclosing;
  }
}

const holderLookups = new WeakMap<StoreClient, Map<string, Promise<string>>>();

/** Names the holder, if the store answers in time. */
export async function busyError(client: StoreClient, { name, enclosing }: Busy): Promise<LockBusyError> {
  // Waiters that time out together share one look-up.
  const lookups = holderLookups.get(client) ?? new Map<string, Promise<string>>();
  holderLookups.set(client, lookups);
  const holder = lookups.get(name) ?? describeHolder(client, name).finally(() => lookups.delete(name));
  lookups.set(name, holder);
  return new LockBusyError(`The lock ${quote(name)} is busy${await holder}.${enclosing ? ` ${SELF_WAIT_HINT}` : ''}`);
}

async function describeHolder(client: StoreClient, name: string): Promise<string> {
  const [holder] = (await bestEffort(SHORT_TIMEOUT_MS, client.connection.read(name, 1))) ?? [];
  if (holder === undefined) return '';
  return `: ${quote(holder.label)} holds it${holder.memo && ` for ${quote(holder.memo)}`}`;
}
