import type { ClaimRequest } from '../../../store/contract.js';

/**
 * The numbers in a lease's keys. They are used again, because until a compaction etcd walks over every key that a range
 * has ever had: with a new key for each claim, a busy lock would get slower with each use.
 */
export class Slots {
  readonly #byAsk = new Map<ClaimRequest, number>();
  readonly #leaving = new Set<ClaimRequest>();
  readonly #free: number[] = [];
  #count = 0;

  /** Gives the ask a slot if it has none. */
  of(ask: ClaimRequest): number {
    const slot = this.#byAsk.get(ask) ?? this.#free.pop() ?? this.#count++;
    this.#byAsk.set(ask, slot);
    return slot;
  }

  /** Every ask that has a key or may have one, but for those whose removal has been tried twice. */
  entries(): [ClaimRequest, number][] {
    return [...this.#byAsk];
  }

  /** For asks that trade slots among themselves. */
  deal(ask: ClaimRequest, slot: number): void {
    this.#byAsk.set(ask, slot);
  }

  /** Call before each request that deletes their keys. Of two such requests one may come late, so that spoils a slot. */
  leave(asks: readonly ClaimRequest[]): void {
    for (const ask of asks) {
      if (this.#leaving.has(ask)) this.#byAsk.delete(ask);
      this.#leaving.add(ask);
    }
  }

  /** Call once the keys are gone, and no request about them can still arrive but a repeat that `leave` was told of. */
  free(asks: readonly ClaimRequest[]): void {
    for (const ask of asks) {
      const slot = this.#byAsk.get(ask);
      if (slot !== undefined) this.#free.push(slot);
    }
    this.spoil(asks);
  }

  /** Nobody gets these slots again. */
  spoil(asks: readonly ClaimRequest[]): void {
    for (const ask of asks) {
      this.#byAsk.delete(ask);
      this.#leaving.delete(ask);
    }
  }
}
