import { randomInt } from 'node:crypto';
import { LockError } from '../../errors.js';
import { reasonOf } from '../../util/text.js';
import type { TlsOptions } from '../tls.js';
import type { Address } from '../url.js';

const FIRST_TIMEOUT_MS = 1000;
const MAX_TIMEOUT_MS = 3000;
const TICKS = 4;

/** Options that have been checked. */
export interface Ensemble {
  readonly addresses: readonly Address[];
  /** Empty for the default. Else it starts with a slash and does not end with one. */
  readonly root: string;
  readonly login: { readonly username: string; readonly password: string } | undefined;
  readonly tls: TlsOptions | undefined;
}

/** Chooses among the servers of an ensemble, and says how long to wait for one. */
export class Dialer {
  readonly #addresses: readonly Address[];
  /** Starts anywhere, so that clients spread over the servers. */
  #next: number;
  /** Until when there may be a lease to save. Undefined after a success. */
  #leaseAtRiskUntil: number | undefined = 0;

  constructor(addresses: readonly Address[]) {
    this.#addresses = addresses;
    this.#next = randomInt(addresses.length);
  }

  /** How long a server may leave requests unanswered. Where there is another, short enough to keep the lease there. */
  stallTimeoutMs(leaseMs: number): number {
    const [share, least] = this.#addresses.length > 1 ? [leaseMs / 6, 300] : [leaseMs / 2, 1000];
    return Math.min(Math.max(share, least), MAX_TIMEOUT_MS);
  }

  /**
   * Tries each server in turn, starting after the one last used. Those that were only slow get a second, longer try,
   * but not while that time could cost a lease.
   */
  async dial<T>(leaseMs: number, open: (address: Address, timeoutMs: number) => Promise<T>): Promise<T> {
    const count = this.#addresses.length;
    const firstTimeoutMs = count > 1 ? Math.min(this.stallTimeoutMs(leaseMs), FIRST_TIMEOUT_MS) : MAX_TIMEOUT_MS;
    this.#leaseAtRiskUntil ??= performance.now() + leaseMs;
    const rounds = count > 1 && performance.now() > this.#leaseAtRiskUntil ? 2 : 1;
    const reasons = new Map<Address, string>();
    const slow = new Set<Address>();
    for (let attempt = 0; attempt < count * rounds; attempt++) {
      const address = this.#addresses[this.#next++ % count] as Address;
      if (attempt >= count && !slow.has(address)) continue;
      try {
        const opened = await open(address, attempt < count ? firstTimeoutMs : MAX_TIMEOUT_MS);
        this.#leaseAtRiskUntil = undefined;
        return opened;
      } catch (error) {
        if (error instanceof LockError || error instanceof ClosedError) throw error;
        if (error instanceof Silence) slow.add(address);
        reasons.set(address, `${address.host}:${address.port}: ${reasonOf(error)}`);
      }
    }
    throw new Error([...reasons.values()].join('; '));
  }
}

/** No other server would do better: the session is over, or the client is closed. */
export class ClosedError extends Error {}

class Silence extends Error {
  override readonly message = 'the server does not answer';
}

/** Notices a server that owes an answer and sends none. It counts ticks, so that a pause of this process is not blamed. */
export class Watchdog {
  #timer: NodeJS.Timeout | undefined;
  #quietTicks = 0;
  readonly #tick: () => void;

  constructor(timeoutMs: number, isOwed: () => boolean, giveUp: (error: Silence) => void) {
    this.#tick = () => {
      this.#quietTicks = isOwed() ? this.#quietTicks + 1 : 0;
      if (this.#quietTicks > TICKS) giveUp(new Silence());
    };
    this.allow(timeoutMs);
  }

  allow(timeoutMs: number): void {
    this.stop();
    this.heard();
    this.#timer = setInterval(this.#tick, timeoutMs / TICKS).unref();
  }

  heard(): void {
    this.#quietTicks = 0;
  }

  stop(): void {
    clearInterval(this.#timer);
  }
}
