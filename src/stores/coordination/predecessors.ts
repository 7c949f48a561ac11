import { admits, canShare, type ModeAndLimit, type Refusal, refusalOf } from '../../store/admission.js';
import type { ClaimRequest } from '../../store/contract.js';
import type { Claim, HandoffHint } from './queues.js';

/** The claims ahead of some point in a queue, in order. */
export class Predecessors {
  readonly #claims = new Map<string, Claim>();
  readonly #counts = { exclusive: 0, shared: 0, semaphore: 0 };

  get size(): number {
    return this.#claims.size;
  }

  keys(): string[] {
    return [...this.#claims.keys()];
  }

  push(claim: Claim): void {
    this.#claims.set(claim.key, claim);
    this.#counts[claim.mode]++;
  }

  delete(key: string): boolean {
    const claim = this.#claims.get(key);
    if (claim) this.#counts[claim.mode]--;
    return this.#claims.delete(key);
  }

  /** Deletes the claims that a hint shows to be gone. False if the hint is from a claim that is not here. */
  prune({ of, ahead }: HandoffHint): boolean {
    if (!this.#claims.has(of)) return false;
    for (const key of this.#claims.keys()) {
      if (key === of) break;
      if (!ahead.includes(key)) this.delete(key);
    }
    return true;
  }

  admits(next: ModeAndLimit): boolean {
    return admits(this.#counts[next.mode] === this.size ? next.mode : undefined, this.size, next);
  }

  /** Why the request may not queue behind these claims, if it may not. */
  refusal(request: ClaimRequest): Refusal | undefined {
    return refusalOf(request, this.#limit(), this.admits(request));
  }

  /**
   * What a waiter must watch: it cannot be admitted until one of these leaves. That is the nearest incompatible claim
   * or, in a semaphore, the `limit` claims before it. The first waiter thus watches every holder.
   */
  blockers(next: ModeAndLimit): Claim[] {
    const peers: Claim[] = [];
    for (const claim of [...this.#claims.values()].reverse()) {
      if (!canShare(claim.mode, next.mode)) return [claim];
      if (peers.push(claim) === next.limit) break;
    }
    return peers;
  }

  /** The first semaphore claim's, because a later one with another limit is about to be refused. 0 if there is none. */
  #limit(): number {
    if (this.#counts.semaphore > 0) for (const { limit } of this.#claims.values()) if (limit > 0) return limit;
    return 0;
  }
}
