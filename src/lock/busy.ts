import { LockBusyError } from '../errors.js';
import type { Broker } from '../session/manager.js';
import { quote } from '../util/text.js';
import { bestEffort, SHORT_TIMEOUT_MS } from '../util/timeout.js';
import { SELF_WAIT_HINT } from './nesting.js';
import type { Hold } from './request.js';

/** The result of a call whose wait ran out. */
export class Busy {
  /** The name that stayed busy. */
  readonly name: string;
  /** The holder in the call's way that its async context shows, if any. */
  readonly enclosing: Hold | undefined;

  constructor(name: string, enclosing: Hold | undefined) {
    this.name = name;
    this.enclosing = enclosing;
  }
}

const holderLookups = new WeakMap<Broker, Map<string, Promise<string>>>();

/** Names the holder, if the store tells it in time. */
export async function busyError(broker: Broker, { name, enclosing }: Busy): Promise<LockBusyError> {
  // Waiters that time out together share one look-up.
  const lookups = holderLookups.get(broker) ?? new Map<string, Promise<string>>();
  holderLookups.set(broker, lookups);
  const holder = lookups.get(name) ?? describeHolder(broker, name).finally(() => lookups.delete(name));
  lookups.set(name, holder);
  return new LockBusyError(`The lock ${quote(name)} is busy${await holder}.${enclosing ? ` ${SELF_WAIT_HINT}` : ''}`);
}

async function describeHolder(broker: Broker, name: string): Promise<string> {
  const [holder] = (await bestEffort(SHORT_TIMEOUT_MS, broker.connection.read(name, 1))) ?? [];
  if (holder === undefined) return '';
  return `: ${quote(holder.label)} holds it${holder.memo && ` for ${quote(holder.memo)}`}`;
}
