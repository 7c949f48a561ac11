import { admits, canShare, type ModeAndLimit } from '../../store/admission.js';
import type { Entry, Note } from './queues.js';

/** The entries in front of some claim, in order. */
export class Ahead {
  readonly #entries = new Map<string, Entry>();
  readonly #counts = { exclusive: 0, shared: 0, semaphore: 0 };

  get size(): number {
    return this.#entries.size;
  }

  keys(): string[] {
    return [...this.#entries.keys()];
  }

  push(entry: Entry): void {
    this.#entries.set(entry.key, entry);
    this.#counts[entry.mode]++;
  }

  delete(key: string): boolean {
    const entry = this.#entries.get(key);
    if (entry) this.#counts[entry.mode]--;
    return this.#entries.delete(key);
  }

  /** Deletes what a note shows to be gone. False if the note is not of an entry here, and so tells nothing. */
  prune({ of, ahead }: Note): boolean {
    if (!this.#entries.has(of)) return false;
    for (const key of this.#entries.keys()) {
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
  blockers(next: ModeAndLimit): Entry[] {
    const peers: Entry[] = [];
    for (const entry of [...this.#entries.values()].reverse()) {
      if (!canShare(entry.mode, next.mode)) return [entry];
      if (peers.push(entry) === next.limit) break;
    }
    return peers;
  }
}
