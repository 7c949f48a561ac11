import { setTimeout as sleep } from 'node:timers/promises';
import type { Locks } from '../../dist/index.js';
import type { Lease, Store } from '../../dist/store/contract.js';
import { now } from '../meter.js';

const PROBE_EVERY_MS = 50;

/** A client that counts what its core asks of its lease. */
export class InstrumentedClient {
  calls = 0;
  /** Claims whose `add` has been answered. */
  added = 0;
  largestBatch = 0;
  #lease: Lease | undefined;

  async connect(url: string): Promise<Locks> {
    const { connect } = await import('../../dist/index.js');
    const { storeFromUrl } = await import('../../dist/stores/index.js');
    const { parseStoreUrl, takeParam } = await import('../../dist/clients/url.js');
    const parsed = parseStoreUrl(url);
    const grace = takeParam(parsed, 'grace');
    return connect(this.#wrapStore(await storeFromUrl(parsed)), grace === undefined ? {} : { grace: Number(grace) });
  }

  /** Renews again and again during the work, since the client's own renewals are too rare to meet a short stall. */
  async slowestRenewal<T>(work: () => Promise<T>): Promise<[result: T, renewalMs: number]> {
    let working = true;
    const probe = async (): Promise<number> => {
      let slowest = 0;
      while (working) {
        const due = now() + PROBE_EVERY_MS;
        await sleep(PROBE_EVERY_MS);
        await this.#lease?.renew([]);
        slowest = Math.max(slowest, now() - due);
      }
      return slowest;
    };
    const probing = probe();
    return Promise.all([work().finally(() => (working = false)), probing]);
  }

  #wrapStore(store: Store): Store {
    return {
      kind: store.kind,
      connect: async (settings, signal) => {
        const connection = await store.connect(settings, signal);
        const open = connection.open.bind(connection);
        connection.open = async (id, listener) => this.#wrapLease(await open(id, listener));
        return connection;
      },
    };
  }

  #wrapLease(lease: Lease): Lease {
    this.#lease = lease;
    return new Proxy(lease, {
      get: (_, key) => {
        const member = Reflect.get(lease, key);
        if (typeof member !== 'function') return member;
        return async (items?: unknown[]) => {
          const size = items?.length ?? 0;
          this.calls++;
          if (key !== 'check') this.largestBatch = Math.max(this.largestBatch, size);
          const result = await member.call(lease, items);
          if (key === 'add') this.added += size;
          return result;
        };
      },
    });
  }
}
