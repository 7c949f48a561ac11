import { awaitAll, pagesOf } from '../../util/collections.js';
import { ignore, SingleFlight } from '../../util/promises.js';
import type { OwnClaim, Queues } from './queues.js';

/** A lease with more claims than this is not listed at every renewal, which bounds the average cost. */
const LISTED_PER_RENEWAL = 5000;
const NEWEST_CLAIMS = 32;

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

  /** Call at each renewal, with the acknowledged claims from oldest to newest. Never rejects. */
  run(claims: readonly OwnClaim[]): Promise<void> {
    this.#budget += LISTED_PER_RENEWAL;
    // A failure is harmless, because the next run finds the same differences.
    return this.#running.run(() => this.#compare(claims).catch(ignore));
  }

  async #compare(claims: readonly OwnClaim[]): Promise<void> {
    const isDue = this.#budget >= claims.length;
    await awaitAll([this.#checkNewest(claims), isDue ? this.#list(claims) : undefined]);
    if (!isDue && this.#budget >= claims.length) await this.#list(claims);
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
