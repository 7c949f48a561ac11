import { ClosedError, type Ensemble } from '../../../clients/ensemble/dialer.js';
import * as zk from '../../../clients/zookeeper/requests.js';
import { READ_BATCH_SIZE, ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { Connection, Holder, LeaseListener, StoredClaim, StoreSettings } from '../../../store/contract.js';
import { pagesOf } from '../../../util/collections.js';
import { ignore } from '../../../util/promises.js';
import type { Claim } from '../queues.js';
import { type ClaimWithData, decodeName, describeQueue } from '../records.js';
import { diagnose } from './diagnose.js';
import { claimsOf, encodeName, Layout, readQueue } from './layout.js';
import { BATCH_SIZE, ZookeeperLease } from './lease.js';

export class ZookeeperConnection implements Connection {
  readonly batching = { size: BATCH_SIZE, maxInFlight: 2 };
  readonly #ensemble: Ensemble;
  readonly #settings: StoreSettings;
  readonly #layout: Layout;
  readonly #sessions = new Set<ZookeeperSession>();
  #leaseSession: ZookeeperSession | undefined;
  /** For reading while there is no lease. */
  #reader: ZookeeperSession | undefined;
  #isClosed = false;

  constructor(ensemble: Ensemble, settings: StoreSettings) {
    this.#ensemble = ensemble;
    this.#settings = settings;
    this.#layout = new Layout(ensemble.root || `/${encodeName(settings.namespace)}`, ensemble.login ? 'auth' : 'world');
  }

  async open(id: string, listener: LeaseListener): Promise<ZookeeperLease> {
    const newSession = (onEnd: (reason: string) => void): ZookeeperSession => this.#newSession(onEnd);
    const lease = new ZookeeperLease(id, { settings: this.#settings, layout: this.#layout, newSession }, listener);
    try {
      await lease.open();
    } catch (error) {
      lease.close().catch(ignore);
      throw error;
    }
    this.#leaseSession = lease.session;
    return lease;
  }

  async isUsed(): Promise<boolean> {
    const session = await this.#syncedSession();
    return Boolean((await session.call(zk.exists(this.#layout.root), zk.Code.noNode))?.children);
  }

  async read(name: string, limit: number): Promise<StoredClaim[]> {
    const session = await this.#syncedSession();
    const path = this.#layout.lock(name);
    const claims = (await readQueue(session, path)).slice(0, limit);
    return describeQueue(name, (await withData(session, [path], [claims])).flat());
  }

  async *list(prefix: string): AsyncIterable<StoredClaim[]> {
    const session = await this.#syncedSession();
    const names = ((await session.call(zk.getChildren(this.#layout.root), zk.Code.noNode)) ?? [])
      .flatMap((child) => decodeName(child, encodeName) ?? [])
      .filter((name) => name.startsWith(prefix));
    for (const page of pagesOf(names, READ_BATCH_SIZE)) {
      const paths = page.map((name) => this.#layout.lock(name));
      const claims = (await session.readAll(paths.map(zk.getChildren))).map((keys = []) => claimsOf(keys));
      const queues = await withData(session, paths, claims);
      yield page.flatMap((name, index) => describeQueue(name, queues[index] ?? []));
    }
  }

  async revoke({ leaseId, seq }: Holder): Promise<boolean> {
    const session = await this.#syncedSession();
    const path = this.#layout.lease(leaseId);
    for (;;) {
      const leaseNode = await session.call(zk.getData(path), zk.Code.noNode);
      if (!leaseNode) return false;
      const request = zk.setData(path, `${leaseNode.data} ${seq}`.trim(), leaseNode.version);
      if (await session.call(request, zk.Code.badVersion, zk.Code.noNode)) return true;
    }
  }

  async diagnose() {
    return diagnose(await this.#syncedSession(), this.#ensemble, this.#layout);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const session of this.#sessions) session.end('its connection was closed');
  }

  #newSession(onEnd: (reason: string) => void): ZookeeperSession {
    if (this.#isClosed) throw new ClosedError('the connection is closed');
    const session = new ZookeeperSession(this.#ensemble, this.#settings.leaseMs, (reason) => {
      this.#sessions.delete(session);
      onEnd(reason);
    });
    this.#sessions.add(session);
    return session;
  }

  /**
   * An up-to-date session for reading, with the format checked. It is the lease's if there is one, because by default a
   * server accepts only 60 connections from a host.
   */
  async #syncedSession(): Promise<ZookeeperSession> {
    let session = [this.#leaseSession, this.#reader].find((known) => known?.hasEnded === false);
    if (!session) {
      session = this.#newSession(ignore);
      this.#reader = session;
    }
    const synced = session.call(zk.sync()).catch((error: unknown) => {
      // A rebuilt ensemble rejects a session that has seen a later zxid, and never says that it has expired.
      if (session === this.#reader) session.end('its server stopped answering');
      throw error;
    });
    await Promise.all([synced, this.#layout.isPrepared(session)]);
    return session;
  }
}

/** Reads the data of the claims on several locks. Gives those that still exist, in queue order. */
async function withData(session: ZookeeperSession, paths: string[], queues: Claim[][]): Promise<ClaimWithData[][]> {
  const reads = queues.flatMap((claims, index) => claims.map(({ key }) => zk.getData(`${paths[index]}/${key}`)));
  const nodes = (await session.readAll(reads)).values();
  return queues.map((claims) =>
    claims
      .flatMap((claim) => {
        const node = nodes.next().value;
        return node ? { ...claim, token: node.czxid, value: node.data, since: node.ctime } : [];
      })
      .sort((a, b) => a.token - b.token),
  );
}
