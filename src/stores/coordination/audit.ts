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
    // Together, so that on ZooKeeper they share a packet.
    await awaitAll([hasNewest ? undefined : this.#checkNewest(claims), isDue ? this.#list(claims) : undefined]);
    // The check has found a loss.
    if (!isDue && this.#budget >= cost) await this.#list(claims);
  }

  /**
   * A restore loses the newest claims first, so this finds all that it lost. A listing may not: on etcd the restored
   * server can have an earlier claim with the same path. So this goes on even past claims that are already reported.
   */
  async #checkNewest(claims: readonly OwnClaim[]): Promise<void> {
    for (const page of pagesOf(claims.filter(isWanted).reverse(), NEWEST_CLAIMS)) {
      const missing = await this.#queues.missing(page);
      if (missing.length === 0) break;
      if (missing.some(isWanted)) this.listSoon();
      this.#report(missing);
    }
  }

  async #list(claims: readonly OwnClaim[]): Promise<void> {
    this.#budget = 0;
    this.#report(await this.#queues.missing(await this.#queues.reconcile(claims)));
  }

  #report(missing: readonly OwnClaim[]): void {
    for (const claim of missing.filter(isWanted)) this.#vanished(claim);
  }
}

/** False once a claim has been released or reported, which can happen during a read. */
function isWanted({ state }: OwnClaim): boolean {
  return state !== 'leaving';
}
