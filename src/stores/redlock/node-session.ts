import type { ClaimResult, Reply, Suspect } from '../redis/protocol.js';
import { encodeRefs, LOCK_PREFIX, lockFields } from '../redis/protocol.js';
import { RedisSession } from '../redis/session.js';
import { ADD, CHECK } from './lua/claims.js';
import { HOLDERS } from './lua/reading.js';
import type { ClaimUpdate, NodeRequest, NodeSession } from './node.js';

/** The Redis store's session, with tickets, claim updates and the reading of holders. */
export class RedisNodeSession extends RedisSession implements NodeSession {
  serverId = '';
  clockMicros = 0;
  counter = 0;
  protected override readonly encodeRefs = encodeRefsOnce;

  override add(requests: readonly NodeRequest[]): Promise<ClaimResult[]> {
    return this.runOnClaims(ADD, encodeRequests(requests), requests);
  }

  /** `dead` is set only when a call is repeated after finding dead leases. Its updates are already applied. */
  override check(claims: readonly ClaimUpdate[], dead?: readonly Suspect[]): Promise<ClaimResult[]> {
    const updates = dead ? [] : claims.map(encodeUpdate);
    const args = [lockFields(claims), claims.map(({ seq }) => seq), dead ?? [], updates];
    return this.runOnClaims(CHECK, JSON.stringify(args), claims);
  }

  async holders(names: readonly string[]): Promise<string[][]> {
    const fields = names.map((name) => LOCK_PREFIX + name);
    const reply: Reply & { readonly holders?: string[] } = await this.run(HOLDERS, fields);
    if (!reply.holders) throw this.endedError();
    this.sweepIfNeeded(reply);
    return reply.holders.map((ids) => ids.split(' ').filter((id) => id !== ''));
  }

  protected override onReply({ counter, token, serverId, status }: Reply): void {
    this.counter = Math.max(this.counter, Number(counter ?? token ?? 0));
    if (serverId) this.serverId = serverId;
    if (status) this.clockMicros = Number(status.nowMicros);
  }
}

/** Every node gets the same array of claims, one node after another, so it is encoded only once. */
function memoizeLast<Claims>(encode: (claims: Claims) => string): (claims: Claims) => string {
  let last: Claims | undefined;
  let text = '';
  return (claims) => {
    if (claims !== last) text = encode(claims);
    last = claims;
    return text;
  };
}

const encodeRefsOnce = memoizeLast(encodeRefs);

/** The highest ticket is proposed as the token of the claims on free names. */
const encodeRequests = memoizeLast((requests: readonly NodeRequest[]) => {
  let highestTicket = 0;
  const entries = requests.map(({ seq, ticket = 0, mode, limit, mayQueue, memo }) => {
    if (ticket > highestTicket) highestTicket = ticket;
    return `${seq} ${ticket} ${mode} ${limit} ${+mayQueue} ${memo}`;
  });
  return JSON.stringify([lockFields(requests), entries, highestTicket || false]);
});

function encodeUpdate({ yieldUpTo = 0, token = 0, isHeld = false }: ClaimUpdate): unknown {
  return (yieldUpTo > 0 || token > 0 || isHeld) && [yieldUpTo, token, isHeld];
}
