import type { ClaimRequest } from '../../../store/contract.js';

/** Under authentication, newer servers check every key of an etcd lease at each put on it. So none gets more than this. */
const KEYS_PER_BLOCK = 1000;

/** The keys of each block of numbers are on one etcd lease. */
export function blockOf(keyNumber: number): number {
  return Math.floor(keyNumber / KEYS_PER_BLOCK);
}

/**
 * The numbers in a lease's keys. They are reused, because until a compaction etcd scans every key that a range has ever
 * had. With a new key for each claim, a busy lock would get slower with each use. A detachable claim's key may outlive
 * its request, so that has its `seq` instead, and its number only chooses its etcd lease.
 */
export class KeyNumbers {
  readonly #bySeq = new Map<number, number>();
  /** By number. */
  readonly #requests: (ClaimRequest | undefined)[] = [];
  readonly #deleting = new Set<number>();
  /** By block. The lowest is used first, so that the others empty after a burst. */
  readonly #free: number[][] = [];
  #count = 0;

  /** Allocates a number if the request has none. */
  of(request: ClaimRequest): number {
    const known = this.#bySeq.get(request.seq);
    if (known !== undefined) return known;
    const keyNumber = this.#free.find((block) => block?.length)?.pop() ?? this.#count++;
    this.assign(request, keyNumber);
    return keyNumber;
  }

  /** Every request that may have a key, except those whose delete has been retried. */
  entries(): [ClaimRequest, number][] {
    return Array.from(this.#bySeq.values(), (keyNumber) => [this.#requests[keyNumber] as ClaimRequest, keyNumber]);
  }

  requestWith(keyNumber: number): ClaimRequest | undefined {
    return this.#requests[keyNumber];
  }

  /** For requests that swap numbers among themselves, all in one tick. */
  assign(request: ClaimRequest, keyNumber: number): void {
    this.#bySeq.set(request.seq, keyNumber);
    this.#requests[keyNumber] = request;
  }

  /** Call before each delete. A retried delete may arrive late, so its number is never reused. */
  beforeDelete(requests: readonly ClaimRequest[]): void {
    for (const { seq } of requests) {
      if (this.#deleting.has(seq)) this.#unassign(seq);
      this.#deleting.add(seq);
    }
  }

  /** Call once the keys are gone. No write to them may be in flight, except a retried delete (see `beforeDelete`). */
  free(requests: readonly ClaimRequest[]): void {
    for (const { seq } of requests) {
      const keyNumber = this.#bySeq.get(seq);
      if (keyNumber === undefined) continue;
      const block = this.#free[blockOf(keyNumber)] ?? [];
      this.#free[blockOf(keyNumber)] = block;
      block.push(keyNumber);
    }
    this.retire(requests);
  }

  /** These numbers are never reused. */
  retire(requests: readonly ClaimRequest[]): void {
    for (const { seq } of requests) {
      this.#unassign(seq);
      this.#deleting.delete(seq);
    }
  }

  #unassign(seq: number): void {
    const keyNumber = this.#bySeq.get(seq);
    if (keyNumber !== undefined) this.#requests[keyNumber] = undefined;
    this.#bySeq.delete(seq);
  }
}
