import type { OpenPrimary, PrimaryClient } from '../../clients/redis/primary.js';
import { claimId, type Diagnosis, type StoredClaim, type StoreSettings } from '../../store/contract.js';
import type { Node, SessionListener } from '../redlock/node.js';
import { diagnose } from './diagnose.js';
import { Grace, type LeaseHistory } from './grace.js';
import { IDENTIFY, IS_USED, LIST, READ, REVOKE } from './lua/reading.js';
import { hashKey, LOCK_PREFIX, query } from './protocol.js';
import { RedisSession } from './session.js';

/** A claim as one server has it. */
export interface ServerClaim extends StoredClaim {
  readonly ticket: number;
  /** Differs from `id` on a Redlock node, where one lease can have several sessions in turn. */
  readonly storedId: string;
}

type Row = [
  session: string,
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
  readonly claims?: Row[];
  readonly next?: string;
}

const LEASE_ID_LENGTH = 24;
const PAGE_SIZE = 500;

/** A namespace on one primary. */
export class RedisServer implements Node {
  readonly client: PrimaryClient;
  readonly #settings: StoreSettings;
  readonly #grace: Grace;

  static async open(openPrimary: OpenPrimary, settings: StoreSettings, history: LeaseHistory): Promise<RedisServer> {
    const client = await openPrimary({ key: hashKey(settings.namespace), leaseMs: settings.leaseMs });
    return new RedisServer(client, settings, history);
  }

  private constructor(client: PrimaryClient, settings: StoreSettings, history: LeaseHistory) {
    this.client = client;
    this.#settings = settings;
    this.#grace = new Grace(settings, history);
  }

  get address(): string {
    return this.client.address;
  }

  /** Null if the server will not say. */
  identify(): Promise<string | null> {
    return query(this.client, IDENTIFY);
  }

  isUsed(): Promise<boolean> {
    return query(this.client, IS_USED);
  }

  session(id: string, listener: SessionListener): RedisSession {
    return new RedisSession(this.client, this.#settings, this.#grace, id, listener);
  }

  async read(name: string, limit: number): Promise<ServerClaim[]> {
    return this.#readPages({ field: LOCK_PREFIX + name, next: '' }, limit);
  }

  async *list(prefix: string): AsyncGenerator<ServerClaim[]> {
    const pattern = `${LOCK_PREFIX}${prefix.replace(/[*?[\]\\]/g, '\\$&')}*`;
    // A scan can give a field twice.
    const seen = new Set<string>();
    let cursor = '0';
    do {
      const reply = await query<{ cursor: string; pages?: Page[] }>(this.client, LIST, [pattern, cursor]);
      const claims: ServerClaim[][] = [];
      for (const page of reply.pages ?? []) {
        if (seen.has(page.field)) continue;
        seen.add(page.field);
        claims.push(page.next === undefined ? claimsOf(page) : await this.#readPages(page, Infinity));
      }
      yield claims.flat();
      cursor = reply.cursor;
    } while (cursor !== '0');
  }

  async revoke(name: string, storedId: string): Promise<boolean> {
    const args = [LOCK_PREFIX + name, storedId];
    return (await query<{ isRevoked?: true }>(this.client, REVOKE, args)).isRevoked ?? false;
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this.client, this.#settings);
  }

  async #readPages(first: Page, limit: number): Promise<ServerClaim[]> {
    const claims = new Map<string, ServerClaim>();
    for (let page = first; ; ) {
      for (const claim of claimsOf(page)) claims.set(claim.storedId, claim);
      if (page.next === undefined || claims.size >= limit) return [...claims.values()].slice(0, limit);
      const args = [page.field, page.next, Math.min(limit, PAGE_SIZE)];
      [page] = (await query<{ pages: [Page] }>(this.client, READ, args)).pages;
    }
  }
}

function claimsOf({ field, claims = [] }: Page): ServerClaim[] {
  const name = field.slice(LOCK_PREFIX.length);
  return claims.map(([session, seq, label, memo, mode, since, ticket, token]) => ({
    name,
    id: claimId(session.slice(0, LEASE_ID_LENGTH), seq),
    storedId: claimId(session, seq),
    label,
    memo,
    mode,
    since,
    ticket: Number(ticket),
    token: Number(token) || undefined,
  }));
}
