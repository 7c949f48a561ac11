/** A lease's last heartbeat, in a store that does not expire leases by itself. */
export interface Heartbeat {
  /** Drawn at each renewal from one counter for the whole namespace, which only rises. */
  readonly beat: number;
  readonly leaseMs: number;
  /** The time since the last renewal, by the store's wall clock. */
  readonly storeAgeMs: number;
  /** The owner's `Date.now()` when it sent the last renewal. */
  readonly ownerStamp: number;
}

/** The counter had this value at this time, on this process's monotonic clock. */
interface Observation {
  readonly counter: number;
  readonly at: number;
}

const MIN_OBSERVATION_GAP_MS = 50;

/**
 * Decides when another client's lease has expired, without trusting any one wall clock. It has if the store's and this
 * client's wall clocks both say so, or if this client has seen no new heartbeat for a whole lease. The store must then
 * evict it only if its beat is still the same.
 *
 * One observation of the counter covers all leases: a beat at or below it was sent before that moment. So any number of
 * dead clients cost one lease, not one each. Use a new detector for each session, because a store that lost its data may
 * count from lower down.
 */
export class FailureDetector {
  readonly #observations: Observation[] = [];
  #retentionMs = 60_000;

  /** Call with the counter's value when a reply that carries it has arrived. */
  saw(counter: number): void {
    const at = performance.now();
    const last = this.#observations.at(-1);
    if (last && (counter <= last.counter || at - last.at < MIN_OBSERVATION_GAP_MS)) return;
    this.#observations.push({ counter, at });
    while (at - (this.#observations[1]?.at ?? at) > this.#retentionMs) this.#observations.shift();
  }

  isDead({ beat, leaseMs, storeAgeMs, ownerStamp }: Heartbeat): boolean {
    if (storeAgeMs > leaseMs && Date.now() - ownerStamp > leaseMs) return true;
    this.#retentionMs = Math.max(this.#retentionMs, leaseMs);
    const firstSeen = this.#observations.find(({ counter }) => counter >= beat);
    return firstSeen !== undefined && performance.now() - firstSeen.at > leaseMs;
  }
}
