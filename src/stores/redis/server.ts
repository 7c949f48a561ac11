import type { OpenPrimary, PrimaryClient } from '../../clients/redis/primary.js';
import { claimId, type Diagnosis, type StoredClaim, type StoreSettings } from '../../store/contract.js';
import { diagnose } from './diagnose.js';
import { Grace, type LeaseHistory } from './grace.js';
import { IS_USED, LIST, READ, REVOKE } from './lua/reading.js';
import { LOCK_PREFIX, MAX_PER_CALL, query } from './protocol.js';

export type ClaimRow = [
  leaseId: string,
  seq: number,
  label: string,
  memo: string,
  mode: StoredClaim['mode'],
  since: number,
  ticket: string,
  token: string,
];

interface Page {
  readonly field: string;
  readonly claims?: ClaimRow[];
  readonly next?: string;
}

/** A stored lease id may have a suffix, which the ids shown to users leave out. */
const LEASE_ID_LENGTH = 24;

export function openClient(openPrimary: OpenPrimary, { namespace, leaseMs }: StoreSettings): Promise<PrimaryClient> {
  return openPrimary({ key: `${namespace}:locks`, leaseMs });
}

/** A namespace on one primary: its grace period, and the calls that need no lease. */
export class RedisServer<Claim extends StoredClaim = StoredClaim> {
  readonly client: PrimaryClient;
  readonly settings: StoreSettings;
  readonly grace: Grace;

  constructor(client: PrimaryClient, settings: StoreSettings, history: LeaseHistory) {
    this.client = client;
    this.settings = settings;
    this.grace = new Grace(settings, history);
  }

  isUsed(): Promise<boolean> {
    return query(this.client, IS_USED);
  }

  async read(name: string, limit: number): Promise<Claim[]> {
    return this.#readPages({ field: LOCK_PREFIX + name, next: '' }, limit);
  }

  async *list(prefix: string): AsyncGenerator<Claim[]> {
    const pattern = `${LOCK_PREFIX}${prefix.replace(/[*?[\]\\]/g, '\\$&')}*`;
    // HSCAN can return a field twice.
    const seen = new Set<string>();
    let cursor = '0';
    do {
      const reply = await query<{ cursor: string; pages?: Page[] }>(this.client, LIST, [pattern, cursor]);
      const claims: Claim[][] = [];
      for (const page of reply.pages ?? []) {
        if (seen.has(page.field)) continue;
        seen.add(page.field);
        claims.push(await this.#readPages(page, Infinity));
      }
      yield claims.flat();
      cursor = reply.cursor;
    } while (cursor !== '0');
  }

  async revoke(name: string, id: string): Promise<boolean> {
    const args = [LOCK_PREFIX + name, id];
    return (await query<{ isRevoked?: true }>(this.client, REVOKE, args)).isRevoked ?? false;
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this.client, this.settings);
  }

  protected decodeClaim(name: string, [leaseId, seq, label, memo, mode, since, , token]: ClaimRow): Claim {
    const id = claimId(leaseId.slice(0, LEASE_ID_LENGTH), seq);
    return { name, id, label, memo, mode, since, token: Number(token) || undefined } as Claim;
  }

  async #readPages(first: Page, limit: number): Promise<Claim[]> {
    const name = first.field.slice(LOCK_PREFIX.length);
    const claims = new Map<string, Claim>();
    for (let page = first; ; ) {
      for (const row of page.claims ?? []) claims.set(claimId(row[0], row[1]), this.decodeClaim(name, row));
      if (page.next === undefined || claims.size >= limit) return [...claims.values()].slice(0, limit);
      const args = [page.field, page.next, Math.min(limit, MAX_PER_CALL)];
      [page] = (await query<{ pages: [Page] }>(this.client, READ, args)).pages;
    }
  }
}
