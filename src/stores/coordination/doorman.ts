import { refusalOf } from '../../store/admission.js';
import type { ClaimRequest, Outcome } from '../../store/contract.js';
import type { Refusals } from '../../store/join.js';
import { Predecessors } from './predecessors.js';
import type { Claim, OwnClaim } from './queues.js';

/** Tells which asks may not stand at the end of a queue, as the queue is walked from its front. */
export class Doorman {
  readonly #ahead = new Predecessors();
  /** The first semaphore claim's, since one with another limit may be on its way out. */
  #limit = 0;

  constructor(entries: readonly Claim[] = []) {
    for (const entry of entries) this.pass(entry);
  }

  pass(entry: Claim): void {
    this.#ahead.push(entry);
    this.#limit ||= entry.limit;
  }

  refusal(request: ClaimRequest): Outcome | undefined {
    return refusalOf(request, this.#limit, this.#ahead.admits(request));
  }
}

/** The requests that would be refused at the end of this queue. */
export function precheckAgainst(queue: readonly Claim[], requests: readonly ClaimRequest[]): Refusals {
  const doorman = new Doorman(queue);
  const refusals: Refusals = new Map();
  for (const request of requests) {
    const refusal = doorman.refusal(request);
    if (refusal) refusals.set(request, refusal);
    else doorman.pass({ key: String(request.seq), position: Number.NaN, mode: request.mode, limit: request.limit });
  }
  return refusals;
}

/** Whether new claims came right after one that still waits and cannot be refused, so that a read would tell nothing. */
export function followsDirectly(last: OwnClaim, claims: readonly OwnClaim[]): boolean {
  return claims.every(
    ({ position, limit, request }, index) =>
      last.position === position - index - 1 && request.mayQueue && (!limit || limit === last.limit),
  );
}
