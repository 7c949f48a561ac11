import { Ahead } from './ahead.js';
import type { Claim, Entry, Note, Queues, Watch } from './queues.js';

/** Beyond this many entries, reading a queue costs more than leaving a note. */
const LONG_LINE = 64;
/** So few entries are quicker to try one by one than to find in a long line. */
const HANDFUL = 8;
const RETRY_MS = 100;

export interface LineOwner {
  readonly queues: Pick<Queues, 'readUpTo' | 'watch'>;
  /** This lease's claim with the key, if it is known by key. Its removal is reported to `drop`, so it needs no watch. */
  own(key: string): Claim | undefined;
  admitted(claim: Claim): void;
  vanished(claim: Claim): void;
}

/**
 * What a client knows of a queue in which it waits. Nobody ever joins ahead of a claim, so a copy of the queue can only
 * have too many entries: a claim that the copy admits is safe to grant if it is still there, and any other watches what
 * seems to block it. Nobody passes a waiter either, so only the client's first waiter watches anything.
 */
export class Line {
  readonly #owner: LineOwner;
  readonly #watches = new Map<string, Watch>();
  /** Removed claims that `#entries` may still list. */
  readonly #removed = new WeakSet<Entry>();
  /** What comes before `#entries[#next]`, which is the first waiter whenever there is one. */
  #ahead = new Ahead();
  #entries: readonly Entry[] = [];
  #next = 0;
  #isLong = false;
  #isReading = false;
  #retryTimer: NodeJS.Timeout | undefined;

  constructor(owner: LineOwner) {
    this.#owner = owner;
  }

  /** The last entry known, while a claim waits. */
  get last(): Entry | undefined {
    return this.#next < this.#entries.length ? this.#entries.at(-1) : undefined;
  }

  /** Starts again from a newer copy of the queue. */
  reset(entries: readonly Entry[]): void {
    this.#ahead = new Ahead();
    this.#entries = [];
    this.#next = 0;
    this.extend(entries);
  }

  extend(entries: readonly Entry[]): void {
    this.#entries = this.#entries.slice(this.#next).concat(entries);
    this.#next = 0;
    this.#isLong = this.#ahead.size + this.#entries.length > LONG_LINE;
    this.#advance();
  }

  /** Call once the server has removed claims of this lease, and `own` no longer gives them. */
  drop(claims: readonly Claim[]): void {
    for (const claim of claims) {
      this.#ahead.delete(claim.key);
      this.#removed.add(claim);
    }
    this.#advance();
  }

  /** Grants what it can, and moves the watches to what blocks the first waiter. */
  #advance(): void {
    const waiter = this.#grant();
    const blockers = new Set(waiter && this.#ahead.blockers(waiter).map(({ key }) => key));
    for (const [key, watch] of this.#watches) {
      if (blockers.delete(key)) continue;
      this.#watches.delete(key);
      watch.cancel();
    }
    for (const key of blockers) if (waiter && !this.#owner.own(key)) this.#watch(waiter, key);
  }

  /** Gives the first claim that must still wait. */
  #grant(): Claim | undefined {
    for (; this.#next < this.#entries.length; this.#next++) {
      const entry = this.#entries[this.#next] as Entry;
      if (this.#removed.has(entry)) continue;
      const claim = this.#owner.own(entry.key);
      if (claim?.state === 'waiting') {
        if (!this.#ahead.admits(claim)) return claim;
        claim.state = 'admitted';
        claim.note = this.#noteFor(claim);
        this.#owner.admitted(claim);
      }
      this.#ahead.push(entry);
    }
    return undefined;
  }

  #noteFor(claim: Claim): Note | undefined {
    if (!this.#isLong || this.#ahead.size > LONG_LINE || claim.mode === 'shared') return undefined;
    const watchers = Math.min(claim.limit || 1, LONG_LINE);
    const behind = this.#entries.slice(this.#next + 1, this.#next + 1 + watchers);
    return behind.filter(({ key }) => this.#owner.own(key)).length === watchers
      ? undefined
      : { of: claim.key, ahead: this.#ahead.keys() };
  }

  #watch(waiter: Claim, key: string): void {
    const watch = this.#owner.queues.watch(waiter, key, this.#isLong);
    this.#watches.set(key, watch);
    const ended = (): boolean => this.#watches.get(key) === watch && this.#watches.delete(key);
    watch.gone.then(
      (note) => ended() && this.#gone(key, note),
      () => ended() && this.#retrySoon(),
    );
  }

  #gone(key: string, note: Note | undefined): void {
    const isNoted = note !== undefined && this.#ahead.prune(note);
    this.#ahead.delete(key);
    const waiter = this.#grant();
    // Others may have left unseen, and one read finds them all.
    const isInDoubt = !isNoted && !(this.#isLong && this.#ahead.size <= HANDFUL) && !this.#isReading;
    if (waiter && isInDoubt && this.#ahead.blockers(waiter).some(({ key }) => this.#isUnseen(key))) {
      void this.#reread(waiter);
    } else this.#advance();
  }

  #isUnseen(key: string): boolean {
    return !this.#watches.has(key) && !this.#owner.own(key);
  }

  async #reread(waiter: Claim): Promise<void> {
    this.#isReading = true;
    const earlier = this.#ahead.keys();
    try {
      const present = new Set((await this.#owner.queues.readUpTo(waiter)).map(({ key }) => key));
      if (!present.has(waiter.key)) this.#owner.vanished(waiter);
      for (const key of earlier) if (!present.has(key)) this.#ahead.delete(key);
    } catch {
      // The watches find the same, only one entry at a time.
    }
    this.#isReading = false;
    this.#advance();
  }

  #retrySoon(): void {
    this.#retryTimer ??= setTimeout(() => {
      this.#retryTimer = undefined;
      this.#advance();
    }, RETRY_MS).unref();
  }
}
