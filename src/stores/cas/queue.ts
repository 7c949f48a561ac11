import { admits, countHolders, type ModeAndLimit } from '../../store/admission.js';
import { escapeControls } from '../../util/text.js';
import { ALL_MARKER, markerOf, type QueuedClaim, type QueueValue } from './layout.js';

/** Kept free in a record, for the markers, and for the one claim whose lease and label can change. */
const SPARE_BYTES = 2048;
/** A write that concerns more leases than this notifies all. */
const MAX_MARKERS = 8;
/** The oldest holders hear of every write, so that they know the version when they release. */
const NOTIFIED_HOLDERS = 4;

/** A copy of a name's queue, and the changes to it. No I/O. */
export class Queue {
  counter: number | undefined;
  /** Whether it must be written. */
  isChanged = false;
  readonly #original: readonly QueuedClaim[];
  #claims: QueuedClaim[];
  #holderCount: number | undefined;
  #bytes: number | undefined;

  constructor(value: QueueValue | undefined) {
    this.counter = value?.counter;
    this.#original = value?.claims ?? [];
    this.#claims = [...this.#original];
  }

  get claims(): readonly QueuedClaim[] {
    return this.#claims;
  }

  /** What `writer` stores. It notifies the waiters that it lets in, even its own, since the reply may be lost. */
  toValue(writer: string | undefined): QueueValue {
    const holders = this.#claims.slice(0, this.holderCount);
    const waited = new Set(this.#original.slice(countHolders(this.#original)).map(({ token }) => token));
    const admitted = otherLeases(holders.filter(({ token }) => waited.has(token)));
    const markers = [...new Set([...admitted, ...otherLeases(holders, writer).slice(0, NOTIFIED_HOLDERS)])].map(
      markerOf,
    );
    const notify = markers.length > MAX_MARKERS ? ALL_MARKER : markers.join(' ') || undefined;
    return { notify, counter: this.counter, claims: this.#claims };
  }

  /** The claims before this index hold the lock. */
  get holderCount(): number {
    this.#holderCount ??= countHolders(this.#claims);
    return this.#holderCount;
  }

  /** Who holds the lock, for people to read. */
  get holderText(): string | undefined {
    const label = this.#claims[0] && escapeControls(this.#claims[0].label);
    return this.holderCount > 1 ? `${label} and ${this.holderCount - 1} more` : label;
  }

  /** -1 if the claim is not there. */
  indexOf(lease: string, seq: number): number {
    return this.#claims.findIndex((claim) => claim.seq === seq && claim.lease === lease);
  }

  find(lease: string, seq: number): QueuedClaim | undefined {
    return this.#claims[this.indexOf(lease, seq)];
  }

  /** Needs a counter. False if the record would be too large. */
  append(request: Omit<QueuedClaim, 'token'>, maxBytes: number | undefined): boolean {
    const claim = { ...request, token: (this.counter as number) + 1 };
    if (maxBytes !== undefined) {
      this.#bytes ??= bytesOf({ counter: this.counter, claims: this.#claims });
      const bytes = this.#bytes + bytesOf(claim) + 1;
      if (bytes > maxBytes - SPARE_BYTES) return false;
      this.#bytes = bytes;
    }
    this.counter = claim.token;
    this.#claims.push(claim);
    this.#changed();
    return true;
  }

  replace(claim: QueuedClaim, changes: Partial<QueuedClaim>): void {
    this.#claims[this.#claims.indexOf(claim)] = { ...claim, ...changes };
    this.#changed();
  }

  remove(isLeaving: (claim: QueuedClaim) => boolean): void {
    const rest = this.#claims.filter((claim) => !isLeaving(claim));
    if (rest.length === this.#claims.length) return;
    this.#claims = rest;
    this.#bytes = undefined;
    this.#changed();
  }

  #changed(): void {
    this.isChanged = true;
    this.#holderCount = undefined;
  }
}

/** Whether one state is known to follow another. The counter only rises, and while it stays, claims only leave. */
export function isLater(value: QueueValue, than: QueueValue): boolean {
  const added = (value.counter ?? 0) - (than.counter ?? 0);
  return added > 0 || (added === 0 && value.claims.length < than.claims.length);
}

/** Whether a claim would hold the lock behind these. */
export function holdsBehind(ahead: readonly QueuedClaim[], claim: ModeAndLimit): boolean {
  return countHolders([...ahead, claim]) > ahead.length;
}

/** How many other leases must release before the waiter at `index` holds, if they leave in order. 0 for none. */
export function distanceOf(claims: readonly QueuedClaim[], index: number): number {
  const waiter = claims[index];
  if (!waiter) return 0;
  const ahead = claims.slice(0, index);
  let weight = 0;
  const lastToLeave = ahead.findLastIndex((claim) => {
    weight += claim.weight;
    return !admits(claim.mode, weight, waiter);
  });
  // They need not leave in order, so any other lease that is ahead may be the one to let it in.
  const least = ahead.some(({ lease }) => lease !== waiter.lease) ? 1 : 0;
  return Math.max(least, otherLeases(ahead.slice(0, lastToLeave + 1), waiter.lease).length);
}

/** In queue order. */
export function otherLeases(claims: readonly QueuedClaim[], own?: string): string[] {
  return [...new Set(claims.map(({ lease }) => lease))].filter((lease) => lease !== own);
}

export function bytesOf(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}
