/** A lease as a store without its own expiry records it. */
export interface Heartbeat {
  /** Drawn at each renewal from one counter for the whole namespace, which only rises. */
  readonly beat: number;
  readonly leaseMs: number;
  /** The store's clock now, less its stamp on the last renewal. */
  readonly storeAgeMs: number;
  /** The owner's `Date.now()` when it sent the last renewal. */
  readonly ownerStamp: number;
}

interface Sighting {
  readonly counter: number;
  readonly at: number;
}

const SIGHTING_GAP_MS = 50;

/**
 * Decides when another client's lease is over, without trusting any one wall clock. The store must then evict it only
 * if its beat is still the same.
 *
 * One sighting of the counter watches every lease at once: a beat at or below it was sent before that moment. So any
 * number of dead clients cost one lease, not one each. Use a new watch for each lease of one's own, because a store
 * that lost its data may count from lower down.
 */
export class FailureDetector {
  readonly #sightings: Sighting[] = [];
  #memoryMs = 60_000;

  /** Call with the counter's value when a reply that carries it has arrived. */
  saw(counter: number): void {
    const at = performance.now();
    const last = this.#sightings.at(-1);
    if (last && (counter <= last.counter || at - last.at < SIGHTING_GAP_MS)) return;
    this.#sightings.push({ counter, at });
    while (at - (this.#sightings[1]?.at ?? at) > this.#memoryMs) this.#sightings.shift();
  }

  isDead({ beat, leaseMs, storeAgeMs, ownerStamp }: Heartbeat): boolean {
    if (storeAgeMs > leaseMs && Date.now() - ownerStamp > leaseMs) return true;
    this.#memoryMs = Math.max(this.#memoryMs, leaseMs);
    const firstSeen = this.#sightings.find(({ counter }) => counter >= beat);
    return firstSeen !== undefined && performance.now() - firstSeen.at > leaseMs;
  }
}
