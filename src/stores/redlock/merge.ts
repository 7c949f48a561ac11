import type { StoredClaim } from '../../store/contract.js';
import { groupBy } from '../../util/collections.js';
import type { RedisClaim } from '../redis/connection.js';
import { nthSmallest } from './quorum.js';

/**
 * One queue from the views that a quorum or more of nodes have of it. A claim is left out if a quorum lacks it, and
 * shown as waiting if a quorum lacks its grant.
 */
export function mergeQueues(views: readonly (readonly RedisClaim[])[], quorum: number): StoredClaim[] {
  const mayHaveQuorum = (count: number): boolean => views.length - count < quorum;

  const claims: RedisClaim[] = [];
  for (const copies of groupBy(views.flat(), ({ id }) => id).values()) {
    if (!mayHaveQuorum(copies.length)) continue;
    const tokens = copies.flatMap(({ token }) => token ?? []);
    const token = mayHaveQuorum(tokens.length) ? mostCommon(tokens) : undefined;
    claims.push({ ...(copies[0] as RedisClaim), token, since: nthSmallest(copies.map(({ since }) => since)) });
  }
  return claims.sort((a, b) => Number(!a.token) - Number(!b.token) || a.ticket - b.ticket);
}

function mostCommon(tokens: number[]): number | undefined {
  const count = (token: number): number => tokens.filter((other) => other === token).length;
  return tokens.toSorted((a, b) => count(b) - count(a))[0];
}
