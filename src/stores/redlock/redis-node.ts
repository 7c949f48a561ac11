import { RedisConnection } from '../redis/connection.js';
import { query } from '../redis/protocol.js';
import type { SessionListener } from '../redis/session.js';
import { IDENTIFY } from './lua/reading.js';
import type { Node } from './node.js';
import { RedisNodeSession } from './node-session.js';

/** A Redis server as one of Redlock's nodes. */
export class RedisNode extends RedisConnection implements Node {
  readonly address = this.client.address;

  /** The server's run id, or null if INFO is denied. */
  identify(): Promise<string | null> {
    return query(this.client, IDENTIFY);
  }

  session(id: string, listener: SessionListener): RedisNodeSession {
    return new RedisNodeSession(this, id, listener);
  }
}
