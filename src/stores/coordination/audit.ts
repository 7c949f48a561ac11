import { pagesOf } from '../../util/collections.js';
import type { OwnClaim, Queues } from './queues.js';

/** A lease with more claims than this is listed less often than at each renewal, so that the average cost is bounded. */
const LISTED_PER_RENEWAL = 5000;
const NEWEST_CLAIMS = 32;

/** Compares a lease's claims with the server's, which differ after a deletion by hand or a restore from a backup. */
export class Audit {
  readonly #queues: Pick<Queues, 'missing' | 'reconcile'>;
  readonly #vanished: (claim: OwnClaim) => void;
  /** How many claims the next listing may cover. */
  #budget = 0;
  #isRunning = false;

  constructor(queues: Pick<Queues, 'missing' | 'reconcile'>, vanished: (claim: OwnClaim) => void) {
    this.#queues = queues;
    this.#vanished = vanished;
  }

  /** Makes the next run list the lease, however large it is. */
  listSoon(): void {
    this.#budget = Infinity;
  }

  /** Call at each renewal, with the acknowledged claims from oldest to newest. Never rejects. */
  async run(claims: readonly OwnClaim[]): Promise<void> {
    this.#budget += LISTED_PER_RENEWAL;
    if (this.#isRunning) return;
    this.#isRunning = true;
    try {
      // A restore loses the newest claims first, so this finds all that it lost.
      for (const page of pagesOf(claims.toReversed(), NEWEST_CLAIMS)) {
        if (!(await this.#reportMissing(page))) break;
        this.listSoon();
      }
      if (this.#budget < claims.length) return;
      this.#budget = 0;
      await this.#reportMissing(await this.#queues.reconcile(claims));
    } catch {
      // A later run finds the same.
    } finally {
      this.#isRunning = false;
    }
  }

  /** Gives whether any was missing. A claim that was released during the read does not count. */
  async #reportMissing(claims: readonly OwnClaim[]): Promise<boolean> {
    const missing = (await this.#queues.missing(claims)).filter(({ state }) => state !== 'leaving');
    for (const claim of missing) this.#vanished(claim);
    return missing.length > 0;
  }
}
