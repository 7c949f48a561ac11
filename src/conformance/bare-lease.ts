import { parseStoreUrl } from '../clients/url.js';
import { parseSettings } from '../settings.js';
import type { ClaimRequest, Connection, HeldClaim, Lease, LeaseListener, Store } from '../store/contract.js';
import { PLAIN_CLAIM } from '../store/plain-claim.js';
import { randomId } from '../store/random-id.js';
import { storeFromUrl } from '../stores/index.js';
import { ignore } from '../util/promises.js';
import { type ClientFixture, LONG } from './fixture.js';
import { until } from './waiting.js';

/** A lease without the core, so that nothing renews it and its calls can come in any order. */
export interface BareLease {
  readonly connection: Connection;
  readonly lease: Lease;
  /** Adds an exclusive claim on a free name. */
  take(name: string, rest?: Partial<ClaimRequest>): Promise<HeldClaim>;
  /** A claim with the next `seq`. */
  request(name: string, rest?: Partial<ClaimRequest>): ClaimRequest;
}

function storeAt(text: string): Promise<Store> {
  const url = parseStoreUrl(text);
  // This takes the common options, such as `grace`, which a store would refuse.
  parseSettings({}, url);
  return storeFromUrl(url);
}

export async function openBareLease(fixture: ClientFixture, leaseMs = LONG.lease): Promise<BareLease> {
  // A new namespace may have a grace period to wait out.
  await fixture.inspect('bare');
  const source = await fixture.source();
  const store = typeof source === 'string' ? await storeAt(source) : source;
  const settings = { namespace: fixture.namespace, label: 'bare', leaseMs, graceMs: 0 };
  const connection = await store.connect(settings, new AbortController().signal);
  fixture.onEnd(() => connection.close());
  const listener: LeaseListener = { granted: ignore, lost: ignore, found: ignore, ended: ignore };
  const lease = await connection.open(randomId(), listener);
  fixture.onEnd(() => lease.close().catch(ignore));

  let seq = 0;
  const request: BareLease['request'] = (name, rest) => ({
    ...PLAIN_CLAIM,
    seq: ++seq,
    name,
    mayQueue: false,
    ...rest,
  });
  const take: BareLease['take'] = (name, rest) =>
    until(async () => {
      const claim = request(name, rest);
      const [outcome] = await lease.add([claim]);
      return outcome?.state === 'held' && { ...claim, token: outcome.token };
    });
  return { connection, lease, take, request };
}
