import { awaitAll, pagesOf } from '../../util/collections.js';
import { ignore, SingleFlight } from '../../util/promises.js';
import type { OwnClaim, Queues } from './queues.js';

/** A lease with more claims than this is not listed at every renewal, which bounds the average cost. */
const LISTED_PER_RENEWAL = 5000;
export const NEWEST_CLAIMS = 32;
/** If a renewal has seen every claim, a listing can only find released ones that have come back. That can wait. */
const RENEWALS_PER_LISTING = 4;

/** Compares a lease's claims with the server's, which differ after a deletion by hand or a restore from a backup. */
export class Audit {
  readonly #queues: Pick<Queues, 'missing' | 'reconcile'>;
  readonly #vanished: (claim: OwnClaim) => void;
  /** How many claims the next listing may cover. */
  #budget = 0;
  readonly #running = new SingleFlight();

  constructor(queues: Pick<Queues, 'missing' | 'reconcile'>, vanished: (claim: OwnClaim) => void) {
    this.#queues = queues;
    this.#vanished = vanished;
  }

  /** Makes the next run list the lease, however large it is. */
  listSoon(): void {
    this.#budget = Infinity;
  }

  /**
   * Call at each renewal, with the acknowledged claims from oldest to newest. `hasNewest` if the renewal itself found the
   * last `NEWEST_CLAIMS` of them. Never rejects.
   */
  run(claims: readonly OwnClaim[], hasNewest: boolean): Promise<void> {
    this.#budget += LISTED_PER_RENEWAL;
    // A failure is harmless, because the next run finds the same differences.
    return this.#running.run(() => this.#compare(claims, hasNewest).catch(ignore));
  }

  async #compare(claims: readonly OwnClaim[], hasNewest: boolean): Promise<void> {
    const hasAll = hasNewest && claims.length <= NEWEST_CLAIMS;
    const cost = hasAll ? RENEWALS_PER_LISTING * LISTED_PER_RENEWAL : claims.length;
    const isDue = this.#budget >= cost;
    await awaitAll([hasNewest ? undefined : this.#checkNewest(claims), isDue ? this.#list(claims) : undefined]);
    if (!isDue && this.#budget >= cost) await this.#list(claims);
  }

  /** A restore loses the newest claims first, so this finds all that it lost. */
  async #checkNewest(claims: readonly OwnClaim[]): Promise<void> {
    for (const page of pagesOf(claims.toReversed(), NEWEST_CLAIMS)) {
      if (!(await this.#reportMissing(page))) break;
      this.listSoon();
    }
  }

  async #list(claims: readonly OwnClaim[]): Promise<void> {
    this.#budget = 0;
    await this.#reportMissing(await this.#queues.reconcile(claims));
  }

  /** Gives whether any was missing. A claim that was released during the read does not count. */
  async #reportMissing(claims: readonly OwnClaim[]): Promise<boolean> {
    const missing = (await this.#queues.missing(claims)).filter(({ state }) => state !== 'leaving');
    for (const claim of missing) this.#vanished(claim);
    return missing.length > 0;
  }
}
