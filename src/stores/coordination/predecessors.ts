import { admits, canShare, type Mode, type ModeAndLimit } from '../../store/admission.js';
import { type Claim, type HandoffHint, isLargeSemaphore } from './queues.js';
import { parseTag } from './tags.js';

/** Two, so that one frozen or dead client does not hold up the waiters behind it. */
const WATCHED_CLIENTS = 2;

/**
 * The claims ahead of some point in a queue, in order, and which of them hold. Some may be unread. More claims ahead never
 * help a waiter, so one that the known claims block is truly blocked until one of those leaves.
 */
export class Predecessors {
  readonly #holders = new Map<string, Claim>();
  readonly #waiters = new Map<string, Claim>();
  #holderMode: Mode | undefined;
  #heldWeight = 0;
  /** Set while there may be unread claims of any mode: the keys that have been pushed behind the last of those. */
  #sinceGap: Set<string> | undefined;
  readonly #lacksReaders: boolean;

  constructor(lacksReaders = false) {
    this.#lacksReaders = lacksReaders;
  }

  get isComplete(): boolean {
    return !this.#sinceGap && !this.#lacksReaders;
  }

  get size(): number {
    return this.#holders.size + this.#waiters.size;
  }

  keys(): string[] {
    return [...this.#holders.keys(), ...this.#waiters.keys()];
  }

  /** Stands for any number of unread claims. */
  pushGap(): void {
    this.#sinceGap = new Set();
  }

  push(claim: Claim): void {
    this.#sinceGap?.add(claim.key);
    if (this.#hasRoomFor(claim)) this.#hold(claim);
    else this.#waiters.set(claim.key, claim);
  }

  delete(key: string): void {
    this.#heldWeight -= this.#holders.get(key)?.weight ?? 0;
    if (!this.#holders.delete(key)) this.#waiters.delete(key);
    for (const waiter of this.#waiters.values()) {
      if (!admits(this.#holderMode, this.#heldWeight, waiter)) break;
      this.#waiters.delete(waiter.key);
      this.#hold(waiter);
    }
  }

  /** Deletes the claims that a hint shows to be gone. False if the hint is from a claim that is not here. */
  prune({ of, ahead }: HandoffHint): boolean {
    if (!this.#holders.has(of) && !this.#waiters.has(of)) return false;
    for (const key of this.keys()) {
      if (key === of) break;
      if (!ahead.includes(key)) this.delete(key);
    }
    // The hint names all that can be ahead of `of`. If those are all behind the gap, the gap is empty.
    if ([of, ...ahead].every((key) => this.#sinceGap?.has(key))) this.#sinceGap = undefined;
    return true;
  }

  admits(next: ModeAndLimit): boolean {
    return this.#hasRoomFor(next) && !this.#sinceGap && (!this.#lacksReaders || next.mode === 'shared');
  }

  /** For a waiter that is not admitted: whether it must read the queue to learn what to watch. */
  hidesBlockers(next: ModeAndLimit): boolean {
    return this.#sinceGap?.size === 0 || this.#hasRoomFor(next);
  }

  /**
   * What a waiter must watch. That is the nearest incompatible claim or, in a small semaphore, the nearest claims that
   * leave it no room (all, if only a lower limit ahead holds it up): it cannot be admitted until one of these leaves. In
   * a large semaphore it is the nearest waiters of two clients, each of which must first hold or leave. Undefined if
   * there are not two that would announce it, and so it must watch the whole queue.
   */
  blockers(next: ModeAndLimit): Claim[] | undefined {
    const waiters = [...this.#waiters.values()].reverse();
    const nearest: Claim[] = [];
    let room = next.mode === 'semaphore' ? next.limit - next.weight : Infinity;
    for (const claim of waiters.concat([...this.#holders.values()].reverse())) {
      if (!canShare(claim.mode, next.mode)) return [claim];
      nearest.push(claim);
      room -= claim.weight;
      if (room < 0) break;
    }
    if (!isLargeSemaphore(next)) return nearest;
    const byLease = new Map<string | undefined, Claim>();
    for (const claim of waiters.filter(isLargeSemaphore)) {
      const leaseId = parseTag(claim.key)?.leaseId;
      if (!byLease.has(leaseId)) byLease.set(leaseId, claim);
      if (byLease.size === WATCHED_CLIENTS) return [...byLease.values()];
    }
    return undefined;
  }

  #hasRoomFor(next: ModeAndLimit): boolean {
    return this.#waiters.size === 0 && admits(this.#holderMode, this.#heldWeight, next);
  }

  #hold(claim: Claim): void {
    this.#holders.set(claim.key, claim);
    this.#holderMode = claim.mode;
    this.#heldWeight += claim.weight;
  }
}
