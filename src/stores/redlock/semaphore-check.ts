import type { Claim } from './claim.js';
import type { NodeLease } from './node-lease.js';
import { countNodes } from './quorum.js';

interface Count {
  readonly claims: Claim[];
  /** By node: the holders that were in every reading since the census began. */
  readonly holders: (ReadonlySet<string> | undefined)[];
}

const FIRST_PAUSE_MS = 2;
/** A try must see a rival leave before its own patience ends. */
const LONGEST_PAUSE_MS = { trying: 16, waiting: 256 };

/**
 * A quorum of grants is not enough for a semaphore: with a limit of two, three claims can each have two of three nodes.
 * So a claim that has its grants then counts the claims that may have a quorum too, which is all but those that a
 * quorum of nodes lacks, and enters if they are within the limit.
 *
 * If too many held at once, take the one whose census began last. Each of the others had its quorum throughout that
 * census, so no quorum lacked it, and it was counted.
 */
export class SemaphoreCheck {
  readonly #counts = new Map<string, Count>();
  readonly #quorum: number;
  readonly #onEnd: (claim: Claim) => void;

  /** Set `beingCertified` first. `onEnd` follows for each claim, unless it has been removed. */
  constructor(claims: readonly Claim[], members: readonly NodeLease[], quorum: number, onEnd: (claim: Claim) => void) {
    this.#quorum = quorum;
    this.#onEnd = onEnd;
    for (const claim of claims) {
      const count = this.#counts.get(claim.name) ?? { claims: [], holders: [] };
      this.#counts.set(claim.name, count);
      count.claims.push(claim);
    }
    for (const member of members) void this.#read(member, FIRST_PAUSE_MS);
  }

  async #read(member: NodeLease, pauseMs: number): Promise<void> {
    const names = [...this.#counts.keys()];
    if (names.length === 0) return;
    const readings = await member.ask((session) => session.holders(names)).catch(() => undefined);
    for (const [place, name] of names.entries()) {
      const count = this.#counts.get(name);
      if (!count) continue;
      const [before, reading] = [count.holders[member.index], readings?.[place]];
      if (reading) count.holders[member.index] = new Set(before ? reading.filter((id) => before.has(id)) : reading);
      if (this.#isOver(count)) this.#end(name, count);
    }
    if (this.#counts.size === 0) return;
    const isTrying = [...this.#counts.values()].some(({ claims }) => claims.some(({ mayQueue: queue }) => !queue));
    const longestMs = isTrying ? LONGEST_PAUSE_MS.trying : LONGEST_PAUSE_MS.waiting;
    setTimeout(() => void this.#read(member, Math.min(2 * pauseMs, longestMs)), pauseMs).unref();
  }

  #isOver({ claims, holders }: Count): boolean {
    const hopeful = claims.filter(
      (claim) => claim.stage !== 'removed' && countNodes(claim.beingCertified) >= this.#quorum,
    );
    if (hopeful.length === 0) {
      for (const claim of claims) claim.beingCertified = 0;
      return true;
    }
    const readings = holders.filter((reading) => reading !== undefined);
    if (readings.length < this.#quorum) return false;

    const sightings = new Map<string, number>();
    for (const reading of readings) for (const id of reading) sightings.set(id, (sightings.get(id) ?? 0) + 1);
    const possible = [...sightings].filter(([, seen]) => readings.length - seen < this.#quorum);
    if (claims.every(({ limit }) => possible.length <= limit)) return true;
    for (const claim of hopeful) {
      if (!claim.mayQueue)
        claim.laterInCrowd = possible.filter(([id]) => Number.parseInt(id, 10) > claim.ticket).length;
    }
    return false;
  }

  #end(name: string, { claims }: Count): void {
    this.#counts.delete(name);
    for (const claim of claims) {
      claim.certified |= claim.beingCertified;
      claim.beingCertified = 0;
      claim.isInCensus = false;
      claim.laterInCrowd = undefined;
      if (claim.stage !== 'removed') this.#onEnd(claim);
    }
  }
}
