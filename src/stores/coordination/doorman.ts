import { refusalOf } from '../../store/admission.js';
import type { ClaimRequest, Outcome } from '../../store/contract.js';
import type { Refusals } from '../../store/join.js';
import { Ahead } from './ahead.js';
import type { Claim, Entry } from './queues.js';

/** Tells which asks may not stand at the end of a queue, as the queue is walked from its front. */
export class Doorman {
  readonly #ahead = new Ahead();
  /** The first semaphore claim's, since one with another limit may be on its way out. */
  #limit = 0;

  constructor(entries: readonly Entry[] = []) {
    for (const entry of entries) this.pass(entry);
  }

  pass(entry: Entry): void {
    this.#ahead.push(entry);
    this.#limit ||= entry.limit;
  }

  refusal(ask: ClaimRequest): Outcome | undefined {
    return refusalOf(ask, this.#limit, this.#ahead.admits(ask));
  }
}

/** The requests that would be refused at the end of this queue. */
export function screen(queue: readonly Entry[], asks: readonly ClaimRequest[]): Refusals {
  const doorman = new Doorman(queue);
  const refusals: Refusals = new Map();
  for (const ask of asks) {
    const refusal = doorman.refusal(ask);
    if (refusal) refusals.set(ask, refusal);
    else doorman.pass({ key: String(ask.seq), place: Number.NaN, mode: ask.mode, limit: ask.limit });
  }
  return refusals;
}

/** Whether new claims came right after one that still waits and cannot be refused, so that a read would tell nothing. */
export function followOn(last: Claim, claims: readonly Claim[]): boolean {
  return claims.every(
    ({ place, limit, ask }, index) =>
      last.place === place - index - 1 && ask.mayQueue && (!limit || limit === last.limit),
  );
}
