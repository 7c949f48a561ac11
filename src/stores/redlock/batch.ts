import type { Outcome } from '../../store/contract.js';
import { type Deferred, defer } from '../../util/promises.js';
import type { Claim } from './claim.js';
import type { NodeResult } from './node.js';
import { countNodes } from './quorum.js';

// Patience is counted in ticks and not by the clock, so that a blocked event loop is not blamed on the nodes.
const TICK_MS = 10;
/** How long to wait for nodes that lag behind a quorum, or that still have a claim which is on its way out. */
const STRAGGLER_TICKS = 8;
/** How long to wait for later rivals to give way. */
const RIVAL_TICKS = 100;

/** One `add` or `check`. It ends when each of its claims has an outcome. */
export class Batch {
  readonly claims: readonly Claim[];
  readonly #outcomes: Outcome[];
  readonly #done: Deferred<Outcome[]> = defer();
  readonly #onTick: () => void;
  #open: number;
  #ticks = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(claims: readonly Claim[], onTick: () => void) {
    this.claims = claims;
    this.#outcomes = new Array(claims.length);
    this.#open = claims.length;
    this.#onTick = onTick;
    for (const [place, claim] of claims.entries()) {
      claim.round = this;
      claim.place = place;
      claim.heard = 0;
    }
  }

  get outcomes(): Promise<Outcome[]> {
    return this.#done.promise;
  }

  settle(claim: Claim, outcome: Outcome): void {
    claim.round = undefined;
    this.#outcomes[claim.place] = outcome;
    if (--this.#open > 0) return;
    clearTimeout(this.#timer);
    this.#done.resolve(this.#outcomes);
  }

  fail(error: unknown): void {
    for (const claim of this.claims) if (claim.round === this) claim.round = undefined;
    clearTimeout(this.#timer);
    this.#done.reject(error);
  }

  /** What to say of a claim that is not held, or undefined to wait. A queued claim is the caller's to time. */
  judge(claim: Claim, quorum: number, nodes: number): Outcome | 'queued' | undefined {
    if (countNodes(claim.heard) < quorum) return undefined;
    const isLate = this.#ticks >= STRAGGLER_TICKS;
    const refusals = (claim.refusals ?? []).filter((refusal) => refusal !== undefined);
    const mismatches = refusals.filter(({ state }) => state === 'mismatch');
    const isPresent = countNodes(claim.present & claim.heard) >= quorum;

    if (mismatches[0] && !isPresent && (isLate || mismatches.length > nodes - quorum)) {
      return { state: 'mismatch', limit: mismatches[0].value };
    }
    if (claim.mayQueue) {
      if (isPresent && (isLate || countNodes(claim.granted) < quorum)) return 'queued';
    } else if (this.#isBusy(claim, refusals, quorum, nodes)) return { state: 'busy' };
    this.#timer ??= setTimeout(() => this.#tick(), TICK_MS).unref();
    return undefined;
  }

  /** Of tries that split the nodes, the later leave first and the earliest keeps its grants, so that one of them wins. */
  #isBusy(claim: Claim, refusals: readonly NodeResult[], quorum: number, nodes: number): boolean {
    const ticks = this.#ticks;
    if (countNodes(claim.granted) >= quorum) {
      const { laterInCrowd } = claim;
      return laterInCrowd !== undefined && ticks >= Math.min((2 + laterInCrowd) * STRAGGLER_TICKS, RIVAL_TICKS);
    }
    const busy = refusals.filter(({ state }) => state === 'busy');
    const behind = busy.filter(({ later }) => !later).length + countNodes(claim.present & ~claim.granted);
    const isBeaten = busy.some(({ value }) => busy.filter((other) => other.value === value).length >= quorum);
    if (isBeaten || behind > nodes - quorum) return true;
    if (behind + busy.length === 0) return false;
    if (ticks >= RIVAL_TICKS) return true;
    // A call under way may be the one that wins, and a rival may already have left because of it.
    if (claim.calling & claim.heard) return false;
    const later = behind > 0 ? 0 : Math.min(...busy.map(({ later = 0 }) => later));
    return later < Math.max(claim.limit, 1) && ticks >= (1 + 4 * later) * STRAGGLER_TICKS;
  }

  #tick(): void {
    this.#timer = undefined;
    this.#ticks++;
    this.#onTick();
  }
}
