import { admits, canShare, type ModeAndLimit } from '../../store/admission.js';
import type { Claim, HandoffHint } from './queues.js';

/** The entries in front of some claim, in order. */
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

  /** Deletes what a note shows to be gone. False if the note is not of an entry here, and so tells nothing. */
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

  /**
   * The nearest entries of which one must go before a claim that is not admitted can be. That is a single entry, but
   * for a semaphore the `limit` before it: any holder that leaves is among those of the first waiter.
   */
  blockers(next: ModeAndLimit): Claim[] {
    const peers: Claim[] = [];
    for (const claim of [...this.#claims.values()].reverse()) {
      if (!canShare(claim.mode, next.mode)) return [claim];
      if (peers.push(claim) === next.limit) break;
    }
    return peers;
  }
}
