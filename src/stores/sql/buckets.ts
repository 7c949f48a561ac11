import type { ClaimRequest } from '../../store/contract.js';

/** Part of the stored format, like the hash below: all clients must put a name in the same bucket. */
export const BUCKETS = 32;

/**
 * The buckets of these names, in rising order. An add locks them before it draws tokens and until it commits, so that
 * the tokens of a name rise in the order of commit. Locking in one order keeps adds from deadlocking.
 */
export function bucketsOf(asks: readonly ClaimRequest[]): number[] {
  const buckets = new Set<number>();
  for (const { name } of asks) {
    // FNV-1a, over UTF-16 code units.
    let hash = 0x811c9dc5;
    for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
    if (buckets.add((hash >>> 16) % BUCKETS).size === BUCKETS) break;
  }
  return [...buckets].sort((a, b) => a - b);
}
