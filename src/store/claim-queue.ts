import { LinkedSet } from '../util/linked-set.js';
import { admits, type ModeAndLimit } from './admission.js';

/** The claims on one name within this process: the memory store's, or those nested in one holder. */
export class ClaimQueue<Claim extends ModeAndLimit> {
  readonly holders = new LinkedSet<Claim>();
  readonly waiters = new LinkedSet<Claim>();
  #semaphores = 0;
  #limit = 0;

  get size(): number {
    return this.holders.size + this.waiters.size;
  }

  /** The limit of the semaphore claims here, if `kind` is one with another limit. */
  mismatch(kind: ModeAndLimit): number | undefined {
    return kind.limit > 0 && this.#semaphores > 0 && kind.limit !== this.#limit ? this.#limit : undefined;
  }

  /** True if the claim holds the lock at once. Otherwise it waits. */
  add(claim: Claim): boolean {
    const holds = this.waiters.size === 0 && this.#admits(claim);
    (holds ? this.holders : this.waiters).add(claim);
    if (claim.limit > 0) {
      this.#semaphores++;
      this.#limit = claim.limit;
    }
    return holds;
  }

  /** Gives the waiters that hold the lock now. */
  remove(claim: Claim): Claim[] {
    const found = this.holders.delete(claim) || this.waiters.delete(claim);
    if (found && claim.limit > 0) this.#semaphores--;
    const admitted: Claim[] = [];
    for (let next = this.waiters.first; next && this.#admits(next); next = this.waiters.first) {
      this.waiters.delete(next);
      this.holders.add(next);
      admitted.push(next);
    }
    return admitted;
  }

  front(count: number): Claim[] {
    return [...this.holders.front(count), ...this.waiters.front(count - this.holders.size)];
  }

  #admits(next: ModeAndLimit): boolean {
    return admits(this.holders.first?.mode, this.holders.size, next);
  }
}
