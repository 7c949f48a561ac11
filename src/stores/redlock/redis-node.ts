import type { OpenPrimary } from '../../clients/redis/primary.js';
import { claimId, type StoredClaim, type StoreSettings } from '../../store/contract.js';
import type { LeaseHistory } from '../redis/grace.js';
import { query } from '../redis/protocol.js';
import { type ClaimRow, openClient, RedisServer } from '../redis/server.js';
import { IDENTIFY } from './lua/reading.js';
import type { Node, SessionListener } from './node.js';
import { RedisNodeSession } from './node-session.js';

/** A claim as one node has it. */
export interface NodeClaim extends StoredClaim {
  readonly ticket: number;
  /** Has the session's id where `id` has the lease's, because one lease can have several sessions on a node in turn. */
  readonly storedId: string;
}

/** A Redis server as one of Redlock's nodes. */
export class RedisNode extends RedisServer<NodeClaim> implements Node {
  static async open(openPrimary: OpenPrimary, settings: StoreSettings, history: LeaseHistory): Promise<RedisNode> {
    return new RedisNode(await openClient(openPrimary, settings), settings, history);
  }

  get address(): string {
    return this.client.address;
  }

  /** The server's run id, or null if INFO is denied. */
  identify(): Promise<string | null> {
    return query(this.client, IDENTIFY);
  }

  session(id: string, listener: SessionListener): RedisNodeSession {
    return new RedisNodeSession(this.client, this.settings, this.grace, id, listener);
  }

  protected override decodeClaim(name: string, row: ClaimRow): NodeClaim {
    const [sessionId, seq, , , , , ticket] = row;
    return { ...super.decodeClaim(name, row), storedId: claimId(sessionId, seq), ticket: Number(ticket) };
  }
}
