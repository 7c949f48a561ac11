import { SHORT_TIMEOUT_MS } from '../../util/timeout.js';
import { performance } from '../../util/timers.js';
import type { Claim } from './claim.js';
import type { NodeLease } from './node-lease.js';
import { isPendingAfter } from './quorum.js';

/** Twice the longest pause between checks, so that a waiter asks every node again before a blocker can expire. */
const MIN_QUIET_MS = 3000;

/**
 * Checks waiters that are behind others on one node at a time, in turn. While no lease that blocks them is about to
 * expire, they have nothing to evict or yield, and a check only makes up for lost notices.
 */
export class BackOfQueue {
  readonly #nodes: readonly NodeLease[];
  /** For each claim that is behind others, when the first lease that blocks it can expire. */
  readonly #quietUntil = new WeakMap<Claim, number>();
  #turn: number;

  constructor(nodes: readonly NodeLease[]) {
    this.#nodes = nodes;
    this.#turn = Math.floor(Math.random() * nodes.length);
  }

  /** Takes the `quietMs` of a check. */
  record(claim: Claim, quietMs: number): void {
    if (quietMs >= MIN_QUIET_MS) this.#quietUntil.set(claim, performance.now() + quietMs);
    else this.#quietUntil.delete(claim);
  }

  /** Gives the claims' `quietMs`, or 0 if they need a check on every node. */
  async check(claims: readonly Claim[]): Promise<number> {
    const ready = this.#nodes.filter(({ isReady }) => isReady);
    const node = ready[this.#turn++ % ready.length];
    const isBehind = (claim: Claim): boolean => this.#quietUntil.has(claim) && claim.grants() === 0;
    if (!node || claims.length === 0 || !claims.every(isBehind)) return 0;
    const call = node
      .call((session) => session.check(claims.map(({ seq, name }) => ({ seq, name }))))
      .then(
        (results) => results.reduce((least, { quietMs = 0 }) => Math.min(least, quietMs), Infinity),
        () => 0,
      )
      .then((quietMs) => {
        for (const claim of claims) this.record(claim, quietMs);
      });
    // The nodes may be overloaded, so a late answer brings no more calls. It counts at the next check.
    await isPendingAfter(call, SHORT_TIMEOUT_MS);
    const until = claims.reduce((first, claim) => Math.min(first, this.#quietUntil.get(claim) ?? 0), Infinity);
    const quietMs = until - performance.now();
    return quietMs >= MIN_QUIET_MS ? quietMs : 0;
  }
}
