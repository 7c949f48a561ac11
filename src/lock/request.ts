import { LockLostError, LockUsageError } from '../errors.js';
import type { Loss } from '../session/lease-monitor.js';
import type { Mode, ModeAndLimit } from '../store/admission.js';
import { ClaimQueue } from '../store/claim-queue.js';
import { type Deferred, defer, RESOLVED } from '../util/promises.js';
import { quote } from '../util/text.js';

export function lostError(name: string, { reason, cause }: Loss): LockLostError {
  return new LockLostError(`The lock ${quote(name)} was lost: ${reason}.`, cause === undefined ? {} : { cause });
}

export function mismatchError(name: string, asked: number, found: number): LockUsageError {
  return new LockUsageError(
    `The lock ${quote(name)} is in use with limit ${found}, not ${asked}. Use one limit for it.`,
  );
}

/** One call's stake in one name, from asking to release: in the store, or nested in an enclosing call's hold. */
export abstract class Hold implements ModeAndLimit {
  readonly name: string;
  readonly mode: Mode;
  readonly limit: number;
  token = 0;
  loss: Loss | undefined;
  /** Told of the loss. */
  owner: { lost(hold: Hold, loss: Loss): void } | undefined;
  /** When `maxHold` passes, on the monotonic clock. */
  expiresAt: number | undefined;
  /** The caller's wait is over, so the next answer is the last. */
  hurried = false;

  #answer: Deferred<boolean> | undefined;
  #released: Promise<void> | undefined;
  #nested: ClaimQueue<NestedHold> | undefined;
  #nestedDone: Deferred<void> | undefined;
  #pins = 0;

  constructor(name: string, { mode, limit }: ModeAndLimit) {
    this.name = name;
    this.mode = mode;
    this.limit = limit;
  }

  abstract readonly id: string;
  /** The client that made it. */
  abstract readonly broker: object;
  /** The hold that has the claim in the store. */
  abstract readonly root: Hold;
  /** The hold that this one is nested in. */
  abstract readonly parent: Hold | undefined;
  /** Starts asking. Without `queue`, it is now or not at all. */
  protected abstract enter(queue: boolean): void;
  protected abstract leave(): Promise<void>;
  protected abstract isQueued(): boolean;
  protected abstract isBacked(): boolean;
  /** The error for a caller that has waited long enough with no answer, unless an answer is on its way. */
  abstract overdue(): Error | undefined;

  /** True once held, false if busy. After false or a rejection it is released. */
  ask(queue: boolean): Promise<boolean> {
    const answer = defer<boolean>();
    this.#answer = answer;
    this.enter(queue);
    return answer.promise;
  }

  get isWaiting(): boolean {
    return this.#answer !== undefined;
  }

  granted(token: number): void {
    this.token = token;
    this.#answer?.resolve(true);
    this.#answer = undefined;
  }

  refused(): void {
    if (this.isWaiting) void this.release();
  }

  fail(error: unknown): void {
    this.#answer?.reject(error);
    this.refused();
  }

  hurry(): void {
    this.hurried = true;
    if (this.isQueued()) this.refused();
  }

  /** Reads the clocks, and records the loss if there has been one. */
  isValid(): boolean {
    if (this.loss) return false;
    if (this.expiresAt !== undefined && performance.now() >= this.expiresAt) this.overstayed();
    return this.isBacked();
  }

  overstayed(): void {
    this.root.lose({ reason: 'it was held for longer than maxHold' });
  }

  lose(loss: Loss): void {
    if (this.loss) return;
    this.loss = loss;
    if (this.isWaiting) this.fail(lostError(this.name, loss));
    // Waiters first, so that none is let in by a holder that lets go when it is told.
    for (const inner of this.#nested?.front(Infinity).reverse() ?? []) inner.lose(loss);
    this.#nestedDone?.resolve();
    this.owner?.lost(this, loss);
  }

  /** Right in any state, and never rejects. Waits for nested holds, unless the lock is lost. */
  release(): Promise<void> {
    if (this.#released) return this.#released;
    this.#answer?.resolve(false);
    this.#answer = undefined;
    if (this.#isNeeded() && this.isValid()) {
      this.#nestedDone = defer();
      this.#released = this.#nestedDone.promise.then(() => this.leave());
    } else {
      this.#released = this.leave();
    }
    return this.#released;
  }

  get nested(): ClaimQueue<NestedHold> {
    this.#nested ??= new ClaimQueue();
    return this.#nested;
  }

  unnest(inner: NestedHold): void {
    for (const next of this.nested.remove(inner)) next.granted(this.token);
    if (!this.#isNeeded()) this.#nestedDone?.resolve();
  }

  /** Delays the release, as a nested hold does, for a nested call that has no hold on this name yet. */
  pin(): void {
    this.#pins++;
  }

  unpin(): void {
    this.#pins--;
    if (!this.#isNeeded()) this.#nestedDone?.resolve();
  }

  /** The limit that the caller gave. */
  get askedLimit(): number {
    return this.limit;
  }

  #isNeeded(): boolean {
    return this.#pins > 0 || Boolean(this.#nested?.size);
  }
}

/** A re-entrant call's hold. It costs no I/O: parallel calls inside one holder queue by the rule that stores use. */
export class NestedHold extends Hold {
  readonly parent: Hold;
  readonly root: Hold;

  constructor(outer: Hold, kind: ModeAndLimit) {
    // Calls inside a semaphore share its one permit, so they take turns.
    super(outer.name, outer.mode === 'semaphore' ? { mode: 'semaphore', limit: 1 } : kind);
    this.parent = outer;
    this.root = outer.root;
  }

  get id(): string {
    return this.root.id;
  }

  get broker(): object {
    return this.root.broker;
  }

  override get askedLimit(): number {
    return this.parent.askedLimit || this.limit;
  }

  protected enter(queue: boolean): void {
    const outer = this.parent;
    const otherLimit = outer.nested.mismatch(this);
    if (!outer.isValid()) this.lose(this.root.loss as Loss);
    else if (otherLimit !== undefined) this.fail(mismatchError(this.name, this.limit, otherLimit));
    else if (outer.nested.add(this)) this.granted(outer.token);
    else if (!queue || this.hurried) this.refused();
  }

  protected leave(): Promise<void> {
    this.parent.unnest(this);
    return RESOLVED;
  }

  protected isQueued(): boolean {
    return this.isWaiting;
  }

  protected isBacked(): boolean {
    return this.parent.isValid();
  }

  overdue(): undefined {
    return undefined;
  }
}
