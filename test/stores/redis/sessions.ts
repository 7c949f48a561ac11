import { randomBytes } from 'node:crypto';
import { PrimaryClient } from '../../../src/clients/redis/primary.js';
import { deploymentsOf } from '../../../src/clients/redis/url.js';
import { parseStoreUrl } from '../../../src/clients/url.js';
import type { StoreSettings } from '../../../src/store/contract.js';
import { LeaseHistory } from '../../../src/stores/redis/grace.js';
import { RedisServer } from '../../../src/stores/redis/server.js';
import type { NodeRequest, SessionListener } from '../../../src/stores/redlock/node.js';

export const randomId = () => randomBytes(12).toString('hex');

export function request(seq: number, name: string, rest: Partial<NodeRequest> = {}): NodeRequest {
  return { seq, name, mode: 'exclusive', limit: 0, memo: '', mayQueue: true, ...rest };
}

/** The scripts with no core above them, so that nothing renews or retries. */
export async function reach(url: string, settings: Partial<StoreSettings> = {}, history = new LeaseHistory()) {
  const [deploy] = deploymentsOf(parseStoreUrl(url));
  const all = { namespace: 'fencepost', label: 'test', leaseMs: 60_000, graceMs: 0, ...settings };
  const server = await RedisServer.open(async (link) => new PrimaryClient(await deploy(), link), all, history);
  return {
    server,
    async open(listener: Partial<SessionListener> = {}, id = randomId()) {
      const session = server.session(id, {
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
