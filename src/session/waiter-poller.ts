import type { ClaimRequest, Lease, Outcome } from '../store/contract.js';
import { LinkedSet } from '../util/linked-set.js';
import { Backoff } from '../util/retry.js';
import { Batcher } from './batcher.js';

/** This client's waiters on one name. */
interface Line<Claim> {
  readonly waiters: LinkedSet<Claim>;
  /** How many at the front to check. Holders are a prefix of the queue, so the rest cannot be ahead of them. */
  window: number;
  /** Those being checked now. */
  asked: Claim[] | undefined;
  dueAt: number;
}

interface RecheckListener<Claim> {
  /** The claim no longer waits. */
  answered(claim: Claim, outcome: Outcome): void;
  trouble(error: unknown): void;
}

/** Two, so that when the first is granted the second says when to check next. */
const LEAST_WINDOW = 2;
const MOST_WINDOW = 256;

/** Reads waiting claims again, because a wake-up can be lost, some stores send none, and a dead holder sends none. */
export class Rechecks<Claim extends ClaimRequest> {
  readonly #lines = new Map<string, Line<Claim>>();
  readonly #due = new Map<number, Set<Line<Claim>>>();
  readonly #batcher: Batcher<Line<Claim>, Outcome[]>;
  readonly #listener: RecheckListener<Claim>;

  constructor(lease: Lease, listener: RecheckListener<Claim>) {
    const backoff = new Backoff();
    this.#listener = listener;
    this.#batcher = new Batcher(
      { size: 1000, maxInFlight: 2 },
      {
        send: async (lines) => {
          for (const line of lines) line.asked = line.waiters.front(line.window);
          const claims = lines.flatMap((line) => line.asked ?? []);
          return claims.length === 0 ? [] : lease.check(claims);
        },
        answered: (lines, outcomes) => {
          let next = 0;
          for (const line of lines) {
            const start = next;
            next += line.asked?.length ?? 0;
            this.#answered(line, outcomes.slice(start, next));
          }
        },
        failed: (lines, error) => {
          const pause = backoff.next();
          for (const line of lines) this.#checkAgain(line, pause);
          listener.trouble(error);
        },
      },
    );
  }

  add(claim: Claim, recheckMs: number): void {
    let line = this.#lines.get(claim.name);
    if (line === undefined) {
      line = { waiters: new LinkedSet(), window: LEAST_WINDOW, asked: undefined, dueAt: Infinity };
      this.#lines.set(claim.name, line);
    }
    line.waiters.add(claim, (other) => claim.seq < other.seq);
    if (line.asked === undefined) this.#schedule(line, recheckMs);
  }

  delete(claim: Claim): void {
    const line = this.#lines.get(claim.name);
    if (!line?.waiters.delete(claim) || line.waiters.size > 0) return;
    this.#lines.delete(claim.name);
    this.#due.get(line.dueAt)?.delete(line);
  }

  #answered(line: Line<Claim>, outcomes: Outcome[]): void {
    let soonest = Infinity;
    for (const [index, outcome] of outcomes.entries()) {
      if (outcome.state === 'queued') soonest = Math.min(soonest, outcome.recheckMs);
      else this.#listener.answered(line.asked?.[index] as Claim, outcome);
    }
    // If none of them still waits, the next ones may not either.
    line.window = soonest === Infinity ? Math.min(line.window * 4, MOST_WINDOW) : LEAST_WINDOW;
    this.#checkAgain(line, soonest === Infinity ? 0 : soonest);
  }

  #checkAgain(line: Line<Claim>, afterMs: number): void {
    line.asked = undefined;
    line.dueAt = Infinity;
    if (line.waiters.size > 0) this.#schedule(line, afterMs);
  }

  #schedule(line: Line<Claim>, afterMs: number): void {
    // Rounding to a grid brings any number of names together in one call.
    const now = performance.now();
    const grid = 2 ** Math.floor(Math.log2(Math.max(1, afterMs)));
    const dueAt = Math.round((now + afterMs) / grid) * grid;
    if (dueAt >= line.dueAt) return;
    this.#due.get(line.dueAt)?.delete(line);
    line.dueAt = dueAt;
    const lines = this.#due.get(dueAt);
    if (lines) lines.add(line);
    else {
      this.#due.set(dueAt, new Set([line]));
      setTimeout(() => this.#check(dueAt), Math.max(0, dueAt - now)).unref();
    }
  }

  #check(dueAt: number): void {
    const lines = this.#due.get(dueAt) ?? [];
    this.#due.delete(dueAt);
    for (const line of lines) {
      line.asked = [];
      void this.#batcher.push(line);
    }
  }
}
