import type {
  ClaimRef,
  ClaimRequest,
  Lease,
  LeaseListener,
  Mark,
  Outcome,
  StoreSettings,
} from '../../store/contract.js';
import { type MemoryClaim, outcomeOf, type Space } from './space.js';

/** Gives the namespace, or throws while a test has the store down. */
export type Reach = () => Space;

export class MemoryLease implements Lease {
  readonly id: string;
  readonly label: string;
  readonly leaseMs: number;
  readonly listener: LeaseListener;
  readonly #reach: Reach;
  readonly #claims = new Map<number, MemoryClaim>();
  readonly #expiry: NodeJS.Timeout;
  /** Adds up to this number are refused. */
  #floor = 0;

  constructor(reach: Reach, id: string, { label, leaseMs }: StoreSettings, listener: LeaseListener) {
    const space = reach();
    space.isUsed = true;
    this.id = id;
    this.label = label;
    this.leaseMs = leaseMs;
    this.listener = listener;
    this.#reach = reach;
    this.#expiry = setTimeout(() => this.#end(space), leaseMs).unref();
  }

  async add(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    const space = this.#reach();
    const since = Date.now();
    return asks.map(({ seq, name, mode, limit, memo, mayQueue: queue }) => {
      if (seq <= this.#floor) return { state: 'retry' };
      const claim: MemoryClaim = {
        seq,
        name,
        mode,
        limit,
        memo,
        mayQueue: queue,
        owner: this,
        since,
        token: undefined,
      };
      const outcome = space.add(claim);
      if (outcome.state === 'held' || outcome.state === 'queued') this.#claims.set(seq, claim);
      return outcome;
    });
  }

  async check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    this.#reach();
    return claims.map(({ seq }) => {
      const claim = this.#claims.get(seq);
      return claim ? outcomeOf(claim) : { state: 'retry' };
    });
  }

  async remove(claims: readonly ClaimRef[]): Promise<void> {
    this.#remove(this.#reach(), claims);
  }

  async abandon(claims: readonly ClaimRequest[]): Promise<void> {
    this.#remove(this.#reach(), claims);
    for (const { seq } of claims) this.#floor = Math.max(this.#floor, seq);
  }

  async renew(): Promise<boolean> {
    this.#reach().sweep(10_000);
    if (this.#floor === Infinity) return false;
    this.#expiry.refresh();
    return true;
  }

  async mark(marks: readonly Mark[]): Promise<void> {
    const space = this.#reach();
    for (const mark of marks) space.mark(mark);
  }

  async marked(names: readonly string[]): Promise<boolean[]> {
    const space = this.#reach();
    return names.map((name) => space.isMarked(name));
  }

  async close(): Promise<void> {
    this.#end(this.#reach());
  }

  #remove(space: Space, claims: readonly ClaimRef[]): void {
    for (const { seq } of claims) {
      const claim = this.#claims.get(seq);
      this.#claims.delete(seq);
      if (claim) space.remove(claim);
    }
  }

  #end(space: Space): void {
    this.#floor = Infinity;
    clearTimeout(this.#expiry);
    this.listener.ended('its lease ran out');
    this.#remove(space, [...this.#claims.values()]);
  }
}
