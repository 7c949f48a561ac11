import type { Outcome } from '../../store/contract.js';
import { defer } from '../../util/promises.js';
import { clearTimeout, setTimeout } from '../../util/timers.js';

/** Waits are counted in ticks and not by the clock, so that a blocked event loop is not blamed on the nodes. */
const TICK_MS = 10;

/** Collects the outcomes of one `add` or `check`, which resolves when each of its claims has one. */
export class Batch<Claim> {
  readonly result = defer<Outcome[]>();
  readonly claims: readonly Claim[];
  /** As it was before the calls. See `RedisSession.recheckMs`. */
  readonly recheckMs: number;
  ticks = 0;
  /** The least in the nodes' answers, which is 0 unless each found its claim behind another waiter. */
  quietMs = Infinity;
  readonly #outcomes: Outcome[];
  readonly #running: Set<Batch<Claim>>;
  readonly #onTick: () => void;
  #unsettled: number;
  #timer: NodeJS.Timeout | undefined;

  /** It is in `running` until it has every outcome. */
  constructor(claims: readonly Claim[], running: Set<Batch<Claim>>, recheckMs: number, onTick: () => void) {
    this.claims = claims;
    this.recheckMs = recheckMs;
    this.#outcomes = new Array(claims.length);
    this.#unsettled = claims.length;
    this.#running = running.add(this);
    this.#onTick = onTick;
  }

  settle(index: number, outcome: Outcome): void {
    this.#outcomes[index] = outcome;
    if (--this.#unsettled > 0) return;
    clearTimeout(this.#timer);
    this.#running.delete(this);
    this.result.resolve(this.#outcomes);
  }

  scheduleTick(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.ticks++;
      this.#onTick();
    }, TICK_MS).unref();
  }
}
