import { pagesOf } from '../../util/collections.js';
import { sleep } from '../../util/sleep.js';
import { queueMicrotask } from '../../util/timers.js';
import { isLargeSemaphore, type OwnClaim, type Queues, RETRY_MS } from './queues.js';

const ANNOUNCED_TOGETHER = 64;

type GrantQueues = Pick<Queues, 'missing' | 'announce' | 'writeHintEarly'>;

interface GrantListener {
  granted(seq: number, token: number): void;
  vanished(claim: OwnClaim): void;
}

/** Takes a waiter from admitted to held. */
export class Granter {
  readonly #queues: GrantQueues;
  readonly #listener: GrantListener;
  /** Admitted claims that wait for `#confirm`. */
  #unconfirmed: OwnClaim[] = [];
  #isConfirming = false;
  #isClosed = false;

  constructor(queues: GrantQueues, listener: GrantListener) {
    this.#queues = queues;
    this.#listener = listener;
  }

  admitted(claim: OwnClaim): void {
    if (claim.hint) this.#queues.writeHintEarly?.(claim);
    this.#unconfirmed.push(claim);
    // Deferred, so that claims admitted together share one read.
    if (!this.#isConfirming) queueMicrotask(() => void this.#confirm());
    this.#isConfirming = true;
  }

  grant(claims: readonly OwnClaim[]): void {
    for (const claim of claims) {
      if (claim.state !== 'admitted') continue;
      claim.state = 'held';
      this.#listener.granted(claim.request.seq, claim.token);
    }
    void this.announce(claims);
  }

  /** Tells the waiters behind these claims that they hold. Retries until that is done, or they have left. */
  async announce(claims: readonly OwnClaim[]): Promise<void> {
    for (const page of pagesOf(claims.filter(isLargeSemaphore), ANNOUNCED_TOGETHER)) {
      while (!this.#isClosed) {
        const holders = page.filter(({ state }) => state === 'held');
        try {
          if (holders.length > 0) await this.#queues.announce(holders);
          break;
        } catch {
          await sleep(RETRY_MS, { keepAlive: false });
        }
      }
    }
  }

  close(): void {
    this.#isClosed = true;
  }

  /**
   * Grants an admitted claim only once a read has shown that it still exists. It may have been deleted before or
   * together with its blocker, and then someone else can hold the lock.
   */
  async #confirm(): Promise<void> {
    while (this.#unconfirmed.length > 0 && !this.#isClosed) {
      const claims = this.#unconfirmed.splice(0).filter(({ state }) => state === 'admitted');
      const missing = await this.#queues.missing(claims).catch(() => undefined);
      if (missing) {
        for (const claim of missing) this.#listener.vanished(claim);
        this.grant(claims);
      } else {
        this.#unconfirmed = claims.concat(this.#unconfirmed);
        await sleep(RETRY_MS, { keepAlive: false });
      }
    }
    this.#isConfirming = false;
  }
}
