import type { ClaimRequest } from '../../../store/contract.js';

/**
 * The numbers in a lease's keys. They are used again, because until a compaction etcd walks over every key that a range
 * has ever had: with a new key for each claim, a busy lock would get slower with each use.
 */
export class KeyNumbers {
  readonly #byRequest = new Map<ClaimRequest, number>();
  readonly #leaving = new Set<ClaimRequest>();
  readonly #free: number[] = [];
  #count = 0;

  /** Gives the ask a slot if it has none. */
  of(request: ClaimRequest): number {
    const keyNumber = this.#byRequest.get(request) ?? this.#free.pop() ?? this.#count++;
    this.#byRequest.set(request, keyNumber);
    return keyNumber;
  }

  /** Every ask that has a key or may have one, but for those whose removal has been tried twice. */
  entries(): [ClaimRequest, number][] {
    return [...this.#byRequest];
  }

  /** For asks that trade slots among themselves. */
  assign(request: ClaimRequest, keyNumber: number): void {
    this.#byRequest.set(request, keyNumber);
  }

  /** Call before each request that deletes their keys. Of two such requests one may come late, so that spoils a slot. */
  beforeDelete(requests: readonly ClaimRequest[]): void {
    for (const request of requests) {
      if (this.#leaving.has(request)) this.#byRequest.delete(request);
      this.#leaving.add(request);
    }
  }

  /** Call once the keys are gone, and no request about them can still arrive but a repeat that `leave` was told of. */
  free(requests: readonly ClaimRequest[]): void {
    for (const request of requests) {
      const keyNumber = this.#byRequest.get(request);
      if (keyNumber !== undefined) this.#free.push(keyNumber);
    }
    this.retire(requests);
  }

  /** Nobody gets these slots again. */
  retire(requests: readonly ClaimRequest[]): void {
    for (const request of requests) {
      this.#byRequest.delete(request);
      this.#leaving.delete(request);
    }
  }
}
