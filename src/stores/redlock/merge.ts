import type { StoredClaim } from '../../store/contract.js';
import { groupBy } from '../../util/collections.js';
import type { NodeClaim } from './redis-node.js';

/**
 * One queue from the views that a quorum or more of nodes have of it. A claim is left out if a quorum lacks it, and
 * shown as waiting if a quorum has not granted it.
 */
export function mergeQueues(views: readonly (readonly NodeClaim[])[], quorum: number): StoredClaim[] {
  const copiesById = groupBy(views.flat(), ({ id }) => id);
  const isEnough = (count: number): boolean => views.length - count < quorum;

  const claims: NodeClaim[] = [];
  for (const copies of copiesById.values()) {
    if (!isEnough(copies.length)) continue;
    const tokens = copies.flatMap(({ token }) => token ?? []);
    const times = copies.map(({ since }) => since).sort((a, b) => a - b);
    const token = isEnough(tokens.length) ? commonest(tokens) : undefined;
    claims.push({ ...(copies[0] as NodeClaim), token, since: times[(times.length - 1) >> 1] as number });
  }
  return claims.sort((a, b) => Number(!a.token) - Number(!b.token) || a.ticket - b.ticket);
}

function commonest(tokens: number[]): number | undefined {
  const count = (token: number): number => tokens.filter((other) => other === token).length;
  return tokens.toSorted((a, b) => count(b) - count(a))[0];
}
