// A quorum of grants is not enough for a semaphore: with a limit of two, three claims can each have two of three nodes.
// So a claim that has its grants then counts the *possible holders*: all claims but those that a quorum of nodes lacks.
// A holder counts again before a grant that came later becomes a vote. A count passes if:
//
//   (a) the claim is entering, and the weights of the possible holders, its own among them, fit its limit; or
//   (b) it and each possible holder with a later ticket fit their own limits, with the earlier tickets ahead of them.
//
// With equal limits these are the same. Without (b), later claims with larger limits could starve a claim that every
// node has granted. A holder cannot use (a): a rival with a smaller limit may miss it while its votes move.
//
// Claim: those that hold at one moment have an order in which each fits its own limit, with the ones ahead of it.
// Proof: take the one whose latest passed count began last. Each of the others had a quorum of votes throughout that
// count, so no quorum lacked it, and it was counted. If the count passed by (a), put that claim last. If by (b), put it
// and the later tickets last, in ticket order. Leaving out claims that do not hold only lowers the sums, so these fit.
// Repeat for the rest.

import { groupBy } from '../../util/collections.js';
import { setTimeout } from '../../util/timers.js';
import type { Claim } from './claim.js';
import type { Grant, Holders } from './node.js';
import type { NodeLease } from './node-lease.js';

const MIN_POLL_MS = 2;
/** A try-lock must see a rival leave before it gives up itself. */
const MAX_POLL_MS = { trying: 16, waiting: 256 };
/** The first readings of a large semaphore are summaries, which cost a node the same whatever the limit. */
const SUMMARY_POLLS = 3;

/** Reads the nodes until each claim's count has passed, or the claim has lost its quorum. Then it calls `onEnd`. */
export function countHolders(all: Claim[], nodes: readonly NodeLease[], quorum: number, onEnd: (claim: Claim) => void) {
  /** By name, the claims whose count is still running. */
  const running = groupBy(all, ({ name }) => name);
  /** By name and node: the latest reading. */
  const readingsByName = new Map<string, Map<NodeLease, Holders>>();
  for (const claim of all) claim.beginCount();
  for (const node of nodes) void poll(node, 0);

  async function poll(node: NodeLease, polls: number): Promise<void> {
    const names = [...running.keys()];
    if (names.length === 0) return;
    const answer = await node.call((session) => session.holders(names, polls >= SUMMARY_POLLS)).catch(() => undefined);
    for (const [index, name] of names.entries()) {
      const readings = readingsByName.get(name) ?? new Map<NodeLease, Holders>();
      const reading = answer?.[index];
      if (reading) readingsByName.set(name, readings.set(node, withoutNewcomers(reading, readings.get(node))));
      count(name, [...readings.values()]);
    }
    if (running.size === 0) return;
    const isTrying = [...running.values()].flat().some(({ mayQueue }) => !mayQueue);
    const maxMs = isTrying ? MAX_POLL_MS.trying : MAX_POLL_MS.waiting;
    setTimeout(() => void poll(node, polls + 1), Math.min(MIN_POLL_MS * 2 ** polls, maxMs)).unref();
  }

  function count(name: string, readings: readonly Holders[]): void {
    const claims = running.get(name);
    if (!claims) return;
    const possible = new PossibleHolders(readings, quorum);
    const left: Claim[] = [];
    const ended: Claim[] = [];
    for (const claim of claims) {
      const isCandidate = claim.state !== 'removed' && claim.grantsBeingCounted >= quorum;
      const isRunning = isCandidate && !possible.admit(claim);
      (isRunning ? left : ended).push(claim);
      if (!isRunning) claim.endCount(isCandidate);
      else if (claim.count && !claim.mayQueue) claim.count.laterRivals = possible.laterThan(claim.ticket);
    }
    if (left.length > 0) running.set(name, left);
    else running.delete(name);
    for (const claim of ended) onEnd(claim);
  }
}

/** A node has lacked a claim during the count if any of its readings lacks it. */
function withoutNewcomers(reading: Holders, earlier: Holders | undefined): Holders {
  if (!reading.grants || !earlier?.grants) return reading;
  const ids = new Set(earlier.grants.map(({ id }) => id));
  return { ...reading, grants: reading.grants.filter(({ id }) => ids.has(id)) };
}

/** What readings from different nodes say of the claims that may have a quorum. */
export class PossibleHolders {
  /** In ticket order. Undefined until a quorum has listed its holders. */
  readonly #grants: readonly Grant[] | undefined;
  /** At least their weight. */
  readonly #weight: number = Infinity;
  /** The latest ticket that does not fit its limit with the earlier ones. Infinity if that is unknown. */
  readonly #lastMisfit: number = Infinity;

  constructor(readings: readonly Holders[], quorum: number) {
    if (readings.length < quorum) return;
    this.#weight = maxWeight(readings, quorum);
    if (readings.every(({ weight, smallestLimit }) => weight === 0 || this.#weight <= smallestLimit)) {
      this.#lastMisfit = -Infinity;
    }
    const lists = readings.map(({ grants }) => grants).filter((grants) => grants !== undefined);
    if (lists.length < quorum || this.#lastMisfit < 0) return;
    this.#grants = [...groupBy(lists.flat(), ({ id }) => id).values()]
      .flatMap((copies) => (lists.length - copies.length < quorum ? (copies[0] as Grant) : []))
      .sort((a, b) => a.ticket - b.ticket || (a.id < b.id ? -1 : 1));
    let sum = 0;
    this.#lastMisfit = -Infinity;
    for (const { ticket, limit, weight } of this.#grants) {
      sum += weight;
      if (sum > limit) this.#lastMisfit = ticket;
    }
    this.#weight = Math.min(this.#weight, sum);
  }

  admit({ state, limit, ticket }: Pick<Claim, 'state' | 'limit' | 'ticket'>): boolean {
    return (state === 'pending' && this.#weight <= limit) || this.#lastMisfit < ticket;
  }

  laterThan(ticket: number): number | undefined {
    return this.#grants?.filter((grant) => grant.ticket > ticket).length;
  }
}

/** A quorum with the same holders lacks every other claim. Otherwise each possible holder is in several of the sums. */
function maxWeight(readings: readonly Holders[], quorum: number): number {
  const alike = [...groupBy(readings, ({ digest }) => digest).values()].find(({ length }) => length >= quorum);
  const total = readings.reduce((sum, { weight }) => sum + weight, 0);
  return alike?.[0]?.weight ?? Math.floor(total / (readings.length - quorum + 1));
}
