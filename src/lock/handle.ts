import { LockLostError } from '../errors.js';
import type { Trace } from '../events.js';
import type { Loss } from '../session/lease-monitor.js';
import type { Mode } from '../store/admission.js';
import { ignore } from '../util/promises.js';
import { quote } from '../util/text.js';
import { runUnscoped } from './context.js';
import { releaseAll } from './many-names.js';
import type { AcquireOptions } from './options.js';
import { type Hold, lostError } from './request.js';
import type { BaseLock, Lock, MultiLock } from './types.js';

/** The lock that a caller sees. It makes no timer, controller or error until one is needed. */
export abstract class Handle implements BaseLock {
  readonly mode: Mode;
  /** The lock that its call gave as `within`, until the release. */
  within: Handle | undefined;
  readonly #holds: readonly Hold[];
  readonly #trace: Trace | undefined;
  readonly #maxHoldTimer: NodeJS.Timeout | undefined;
  #controller: AbortController | undefined;
  #lost: Hold | undefined;
  #error: LockLostError | undefined;
  #released: Promise<void> | undefined;
  #isReleased = false;

  constructor(holds: readonly Hold[], { mode, maxHoldMs, within }: AcquireOptions, trace: Trace | undefined) {
    this.mode = mode;
    this.within = within;
    this.#holds = holds;
    this.#trace = trace;
    for (const hold of holds) hold.owner = this;
    if (maxHoldMs === Infinity) return;
    for (const hold of holds) hold.expiresAt = performance.now() + maxHoldMs;
    this.#maxHoldTimer = setTimeout(() => {
      for (const hold of holds) hold.overstayed();
    }, maxHoldMs).unref();
  }

  abstract holdOn(name: string): Hold | undefined;

  get first(): Hold {
    return this.#holds[0] as Hold;
  }

  get id(): string {
    return this.first.id;
  }

  get broker(): object {
    return this.first.broker;
  }

  get isReleased(): boolean {
    return this.#isReleased;
  }

  get held(): boolean {
    if (this.#isReleased) return false;
    for (const hold of this.#holds) if (!hold.isValid()) return false;
    return true;
  }

  get signal(): AbortSignal {
    const error = this.lossError();
    this.#controller ??= new AbortController();
    if (error) this.#controller.abort(error);
    return this.#controller.signal;
  }

  assertHeld(): void {
    if (this.held) return;
    throw this.lossError() ?? new LockLostError(`The lock ${quote(this.first.name)} has been released.`);
  }

  /** Undefined if the lock is held, or was until its release. */
  lossError(): LockLostError | undefined {
    if (this.held || !this.#lost?.loss) return undefined;
    this.#error ??= lostError(this.#lost.name, this.#lost.loss);
    return this.#error;
  }

  /** Asks the holder to stop, though the lock is not lost. */
  interrupt(reason: unknown): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
  }

  lost(hold: Hold, loss: Loss): void {
    if (this.#lost || this.#isReleased) return;
    this.#lost = hold;
    for (const other of this.#holds) if (other.root === other) other.lose(loss);
    this.#trace?.lost(this.lossError() as LockLostError);
    if (this.#controller) runUnscoped(() => this.interrupt(this.lossError()));
  }

  release(): Promise<void> {
    // Reading `held` records a loss that no timer has reported yet, so that a lost lock is not waited for.
    void this.held;
    if (this.#released) return this.#released;
    this.#isReleased = true;
    this.within = undefined;
    this.#released = this.#holds.length === 1 ? this.first.release() : releaseAll(this.#holds).then(ignore);
    // maxHold still binds while the release waits for nested holders.
    if (this.#maxHoldTimer) void this.#released.then(() => clearTimeout(this.#maxHoldTimer));
    this.#trace?.released();
    return this.#released;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

export class SingleHandle extends Handle implements Lock {
  readonly name = this.first.name;
  readonly token = this.first.token;

  holdOn(name: string): Hold | undefined {
    return name === this.name ? this.first : undefined;
  }
}

export class MultiHandle extends Handle implements MultiLock {
  readonly names: readonly string[];
  readonly tokens: Map<string, number>;
  readonly #byName: Map<string, Hold>;

  constructor(holds: readonly Hold[], terms: AcquireOptions, trace: Trace | undefined) {
    super(holds, terms, trace);
    this.names = holds.map(({ name }) => name);
    this.tokens = new Map(holds.map(({ name, token }) => [name, token]));
    this.#byName = new Map(holds.map((hold) => [hold.name, hold]));
  }

  holdOn(name: string): Hold | undefined {
    return this.#byName.get(name);
  }
}
