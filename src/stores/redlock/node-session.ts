import { REVOKE } from '../redis/lua/reading.js';
import type { ClaimResult, Reply, Suspect } from '../redis/protocol.js';
import { encodeEntry, encodeRefs, LOCK_PREFIX, lockFields } from '../redis/protocol.js';
import { RedisSession, type Server } from '../redis/session.js';
import { ADD, CHECK } from './lua/claims.js';
import { HOLDERS } from './lua/reading.js';
import type { ClaimUpdate, Grant, Holders, NodeRequest, NodeSession, NodeSessionListener } from './node.js';

interface NodeReply extends Reply {
  readonly holders?: [weight: number, smallestLimit: number, digest: string, grants?: string][];
  readonly detached?: [seq: number, leaseId: string][];
}

/** The Redis store's session, with tickets, claim updates and the reading of holders. */
export class RedisNodeSession extends RedisSession implements NodeSession {
  serverId = '';
  clockMicros = 0;
  counter = 0;
  protected override readonly encodeRefs = encodeRefsOnce;
  readonly #listener: NodeSessionListener;

  constructor(server: Server, id: string, listener: NodeSessionListener) {
    super(server, id, listener);
    this.#listener = listener;
  }

  override add(requests: readonly NodeRequest[]): Promise<ClaimResult[]> {
    return this.runOnClaims(ADD, encodeRequests(requests), requests);
  }

  /** `dead` is set only when a call is repeated after finding dead leases. Its updates are already applied. */
  override check(claims: readonly ClaimUpdate[], dead?: readonly Suspect[]): Promise<ClaimResult[]> {
    const updates = dead ? [] : claims.map(encodeUpdate);
    const args = [lockFields(claims), claims.map(({ seq }) => seq), dead ?? [], updates];
    return this.runOnClaims(CHECK, JSON.stringify(args), claims);
  }

  async holders(names: readonly string[], withGrants: boolean): Promise<Holders[]> {
    const reply: NodeReply = await this.run(HOLDERS, [names.map((name) => LOCK_PREFIX + name), withGrants]);
    if (!reply.holders) throw this.endedError();
    this.sweepIfNeeded(reply);
    return reply.holders.map(([weight, smallestLimit, digest, text]) => {
      const grants = text === '' ? [] : text?.split(' ').map(decodeGrant);
      return { weight, smallestLimit, digest, grants };
    });
  }

  discard(name: string, leaseId: string): Promise<unknown> {
    return this.run(REVOKE, [LOCK_PREFIX + name, leaseId, 1]);
  }

  protected override onReply({ counter, token, serverId, status, detached }: NodeReply): void {
    if (detached) for (const [seq, leaseId] of detached) this.#listener.blockedByDetached(seq, leaseId);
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
  const entries = requests.map((request) => {
    const { ticket = 0 } = request;
    if (ticket > highestTicket) highestTicket = ticket;
    return encodeEntry(request, ticket);
  });
  return JSON.stringify([lockFields(requests), entries, highestTicket || false]);
});

function decodeGrant(text: string): Grant {
  const [id = '', limit, weight] = text.split(':');
  return { id, ticket: Number.parseInt(id, 10), limit: Number(limit), weight: Number(weight) };
}

function encodeUpdate({ yieldUpTo = 0, token = 0, isHeld = false }: ClaimUpdate): unknown {
  return (yieldUpTo > 0 || token > 0 || isHeld) && [yieldUpTo, token, isHeld];
}
