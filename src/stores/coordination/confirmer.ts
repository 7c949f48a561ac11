import { setTimeout as sleep } from 'node:timers/promises';
import { type OwnClaim, type Queues, RETRY_MS } from './queues.js';

export interface ConfirmerOwner {
  readonly queues: Pick<Queues, 'missing'>;
  granted(claim: OwnClaim): void;
  vanished(claim: OwnClaim): void;
}

/**
 * Grants an admitted claim only once a read has shown that it still exists. It may have been deleted before or together
 * with its blocker, and then someone else can hold the lock.
 */
export class Confirmer {
  readonly #owner: ConfirmerOwner;
  #pending: OwnClaim[] = [];
  #isRunning = false;
  #isClosed = false;

  constructor(owner: ConfirmerOwner) {
    this.#owner = owner;
  }

  add(claim: OwnClaim): void {
    this.#pending.push(claim);
    // Deferred, so that claims admitted together share one read.
    if (!this.#isRunning) queueMicrotask(() => void this.#run());
    this.#isRunning = true;
  }

  close(): void {
    this.#isClosed = true;
  }

  async #run(): Promise<void> {
    while (this.#pending.length > 0 && !this.#isClosed) {
      const claims = this.#pending.splice(0).filter(({ state }) => state === 'admitted');
      const missing = await this.#owner.queues.missing(claims).catch(() => undefined);
      if (missing) {
        for (const claim of missing) this.#owner.vanished(claim);
        for (const claim of claims) if (claim.state === 'admitted') this.#owner.granted(claim);
      } else {
        this.#pending = claims.concat(this.#pending);
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
    this.#isRunning = false;
  }
}
