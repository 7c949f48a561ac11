import type { OpenPrimary } from '../../clients/redis/primary.js';
import { type Batching, type Connection, claimId, type StoreSettings } from '../../store/contract.js';
import { LeaseHistory } from './grace.js';
import { RedisLease } from './lease.js';
import { openClient, RedisServer } from './server.js';

/** Small enough that client and server work at the same time, and that a renewal never waits behind much. */
const BATCHING: Batching = { size: 64, maxInFlight: 8 };

export async function redisConnection(openPrimary: OpenPrimary, settings: StoreSettings): Promise<Connection> {
  const server = new RedisServer(await openClient(openPrimary, settings), settings, new LeaseHistory());
  return {
    batching: BATCHING,
    async open(id, listener) {
      const lease = new RedisLease(server, id, listener);
      await lease.open();
      return lease;
    },
    isUsed: () => server.isUsed(),
    read: (name, limit) => server.read(name, limit),
    list: (prefix) => server.list(prefix),
    revoke: ({ name, leaseId, seq }) => server.revoke(name, claimId(leaseId, seq)),
    diagnose: () => server.diagnose(),
    close: async () => server.client.close(),
  };
}
