import { PrimaryClient } from '../../../src/clients/redis/primary.js';
import { deploymentsOf } from '../../../src/clients/redis/url.js';
import { parseStoreUrl } from '../../../src/clients/url.js';
import type { StoreSettings } from '../../../src/store/contract.js';
import { openClient, RedisConnection } from '../../../src/stores/redis/connection.js';
import { LeaseHistory } from '../../../src/stores/redis/grace.js';
import type { SessionListener } from '../../../src/stores/redis/session.js';
import { RedisSession } from '../../../src/stores/redis/session.js';
import { RedisNodeSession } from '../../../src/stores/redlock/node-session.js';
import { randomLeaseId } from '../../support/fixture.js';

/** The scripts with no core above them, so that nothing renews or retries. */
export async function bareServer(url: string, settings: Partial<StoreSettings> = {}, history = new LeaseHistory()) {
  const [deploy] = deploymentsOf(parseStoreUrl(url));
  const all = { namespace: 'fencepost', label: 'test', leaseMs: 60_000, graceMs: 0, ...settings };
  const client = await openClient(async (options) => new PrimaryClient(await deploy(), options), all);
  const server = new RedisConnection(client, all, history);
  return {
    server,
    async open(listener: Partial<SessionListener> = {}, id = randomLeaseId(), withTickets = false) {
      const session = new (withTickets ? RedisNodeSession : RedisSession)(server, id, {
        granted() {},
        revoked() {},
        missing() {},
        found() {},
        ended() {},
        ...listener,
      });
      await session.open();
      return session;
    },
    stop: () => server.client.close(),
  };
}
