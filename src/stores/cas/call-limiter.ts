import { abortable, ignore, RESOLVED } from '../../util/promises.js';
import { sleep } from '../../util/sleep.js';
import { TimeoutError, withTimeout } from '../../util/timeout.js';
import { performance } from '../../util/timers.js';
import { ThrottledError } from './adapter.js';

/** Shorter than the core's timeout, so that a caller is told why its call failed. */
const TIMEOUT = { ms: 4000 };
/** So that a database that names no time is not asked in a tight loop. */
const MIN_PAUSE_MS = 50;
export const MAX_PAUSE_MS = 60_000;
/** After a pause. The same burst would be throttled again, and the server would ask for ever longer pauses. */
const ONE_AT_A_TIME_MS = 10_000;
const CLOSED = 'its connection has been closed';

export type Call<T> = (signal: AbortSignal) => Promise<T>;

export interface CallLimits {
  readonly maxInFlight: number;
  /** The longest pause that a `ThrottledError` can ask for. */
  readonly maxPauseMs: number;
  /** Whether calls go one at a time for a while after a pause. */
  readonly takesTurns: boolean;
}

/** Gives an adapter's calls a timeout and a bound on how many are in flight, and slows them while throttled. */
export class CallLimiter {
  readonly #limits: CallLimits;
  readonly #waiting: (() => void)[] = [];
  readonly #running = new Set<AbortController>();
  #inFlight = 0;
  #isClosed = false;
  #throttled: { readonly until: number; readonly error: ThrottledError } | undefined;
  /** The end of the calls that go one at a time. */
  #lastTurn: Promise<unknown> = RESOLVED;

  constructor(limits: CallLimits) {
    this.#limits = limits;
  }

  async run<T>(call: Call<T>): Promise<T> {
    if (this.#inFlight < this.#limits.maxInFlight) this.#inFlight++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    const controller = new AbortController();
    this.#running.add(controller);
    try {
      if (this.#isClosed) throw new Error(CLOSED);
      return await withTimeout(this.#send(call, controller.signal), TIMEOUT);
    } catch (error) {
      if (!(error instanceof TimeoutError)) throw error;
      controller.abort(error);
      throw this.#pauseMs() > 0 ? this.#throttled?.error : error;
    } finally {
      this.#running.delete(controller);
      const next = this.#waiting.shift();
      if (next) next();
      else this.#inFlight--;
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const controller of this.#running) controller.abort(new Error(CLOSED));
  }

  async #send<T>(call: Call<T>, signal: AbortSignal): Promise<T> {
    for (;;) {
      try {
        if (this.#limits.takesTurns && this.#pauseMs() > -ONE_AT_A_TIME_MS) return await this.#inTurn(call, signal);
        return await (this.#pauseMs() > 0 ? this.#afterPause(call, signal) : call(signal));
      } catch (error) {
        if (!(error instanceof ThrottledError)) throw error;
        this.#pause(error);
      }
    }
  }

  #inTurn<T>(call: Call<T>, signal: AbortSignal): Promise<T> {
    const turn = this.#lastTurn.then(() => this.#afterPause(call, signal));
    // A step later than the caller hears, so that a new pause has begun before the next turn.
    this.#lastTurn = turn.then(ignore, ignore);
    return turn;
  }

  async #afterPause<T>(call: Call<T>, signal: AbortSignal): Promise<T> {
    while (this.#pauseMs() > 0) await sleep(this.#pauseMs(), { keepAlive: false });
    signal.throwIfAborted();
    // An adapter that ignores the signal must not keep its turn.
    return abortable(call(signal), signal);
  }

  #pause(error: ThrottledError): void {
    const askedMs = Math.max(error.retryAfterMs || 0, MIN_PAUSE_MS) * (1 + Math.random() / 4);
    const ms = Math.min(askedMs, this.#limits.maxPauseMs);
    if (ms > this.#pauseMs()) this.#throttled = { until: performance.now() + ms, error };
  }

  /** Negative once the last pause is over. */
  #pauseMs(): number {
    return this.#throttled ? this.#throttled.until - performance.now() : -Infinity;
  }
}
