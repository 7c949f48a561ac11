import type { ClaimRef, ClaimRequest, Lease, LeaseListener, Mark, Outcome } from '../../store/contract.js';
import { CLAIM_GONE, LEASE_GONE, REVOKED } from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { AuditCursor } from './audit.js';
import { GRACE_REASON } from './grace.js';
import type { RedisServer } from './server.js';
import { type ClaimResult, RedisSession } from './session.js';

/** Adapts a `RedisSession` to the store contract. */
export class RedisLease implements Lease {
  readonly leaseMs: number;
  readonly #session: RedisSession;
  /** Claims that may be in the store, for `close` to remove. */
  readonly #claims = new Map<number, ClaimRequest>();
  readonly #audit = new AuditCursor();

  constructor({ client, settings, grace }: RedisServer, id: string, listener: LeaseListener) {
    this.leaseMs = settings.leaseMs;
    this.#session = new RedisSession(client, settings, grace, id, {
      granted: (seq, { value }) => listener.granted(seq, value),
      revoked: (seq) => listener.lost(seq, REVOKED),
      missing: (seq) => listener.lost(seq, CLAIM_GONE),
      found: (claims) => {
        for (const claim of claims) listener.found(claim);
      },
      ended: () => listener.ended(LEASE_GONE),
    });
  }

  open(): Promise<void> {
    return this.#session.open();
  }

  add(requests: readonly ClaimRequest[]): Promise<Outcome[]> {
    // A lease belongs to one epoch, so grace cannot start between this check and the script.
    const retryMs = this.#session.graceLeftMs();
    if (retryMs > 0) return Promise.resolve(requests.map(() => ({ state: 'paused', retryMs, reason: GRACE_REASON })));
    for (const request of requests) this.#claims.set(request.seq, request);
    const recheckMs = this.#session.recheckMs();
    return this.#session.add(requests).then((results) => this.#outcomes(requests, results, recheckMs));
  }

  async check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    const recheckMs = this.#session.recheckMs();
    const results: ClaimResult[] = [];
    for (const page of pagesOf(claims, 1000)) results.push(...(await this.#session.check(page)));
    return this.#outcomes(claims, results, recheckMs);
  }

  remove(claims: readonly ClaimRef[]): Promise<void> {
    return this.#remove(claims, false);
  }

  abandon(claims: readonly ClaimRequest[]): Promise<void> {
    return this.#remove(claims, true);
  }

  renew(expected: readonly ClaimRequest[]): Promise<boolean> {
    return this.#session.renew(this.#audit.next(expected));
  }

  mark(marks: readonly Mark[]): Promise<void> {
    return this.#session.mark(marks);
  }

  marked(names: readonly string[]): Promise<boolean[]> {
    return this.#session.marked(names);
  }

  async graceLeft(): Promise<number> {
    return this.#session.graceLeftMs();
  }

  close(): Promise<void> {
    return this.#session.close([...this.#claims.values()]);
  }

  #remove(claims: readonly ClaimRef[], guardLateAdds: boolean): Promise<void> {
    return this.#session.remove(claims, guardLateAdds).then(() => {
      for (const { seq } of claims) this.#claims.delete(seq);
    });
  }

  #outcomes(requests: readonly ClaimRequest[], results: ClaimResult[], recheckMs: number): Outcome[] {
    return results.map(({ state, value }, index) => {
      if (state === 'held') return { state, token: value };
      if (state === 'queued') {
        this.#session.listen();
        return { state, recheckMs };
      }
      this.#claims.delete((requests[index] as ClaimRequest).seq);
      return state === 'mismatch' ? { state, limit: value } : { state };
    });
  }
}
