import { MAX_TIMER_MS } from '../util/duration.js';
import { type Deferred, defer, ignore, RESOLVED } from '../util/promises.js';

/** Keeps the process alive while anyone holds or waits. Stores unref all that they open, so nothing else does. */
export class Activity {
  readonly #keepAlive = setInterval(ignore, MAX_TIMER_MS).unref();
  #count = 0;
  #idle: Deferred<void> | undefined;

  begin(): void {
    if (this.#count++ === 0) this.#keepAlive.ref();
  }

  end(): void {
    if (--this.#count > 0) return;
    this.#keepAlive.unref();
    this.#idle?.resolve();
  }

  /** For closing, after which nothing begins. */
  idle(): Promise<void> {
    this.#idle ??= defer();
    return this.#count === 0 ? RESOLVED : this.#idle.promise;
  }

  stop(): void {
    clearInterval(this.#keepAlive);
  }
}
