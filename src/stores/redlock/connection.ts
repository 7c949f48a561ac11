import type { Batching, Connection, Diagnosis, Lease, LeaseListener, StoredClaim } from '../../store/contract.js';
import { claimId, type Holder } from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import { Backoff } from '../../util/retry.js';
import { nextTurn, sleep } from '../../util/sleep.js';
import { performance } from '../../util/timers.js';
import { inspectMark, scanMarks } from '../redis/marks.js';
import { MAX_PER_CALL, query } from '../redis/protocol.js';
import { diagnose } from './diagnose.js';
import { isAdoptersLock } from './hand-over.js';
import { QuorumLease } from './lease.js';
import { IDENTIFY } from './lua/reading.js';
import { newestMark } from './marks.js';
import { mergeQueues } from './merge.js';
import { isPendingAfter, LONG_STRAGGLER_MS, listedTwice, quorumAndStragglers, quorumOf } from './quorum.js';
import type { RedisNode } from './redis-node.js';

const REVOKE_TIMEOUT_MS = 4000;

export class RedlockConnection implements Connection {
  /** Each call goes to every node, so calls cost more than on one server and are worth filling. */
  readonly batching: Batching = { size: 128, maxInFlight: 4 };
  readonly #servers: readonly RedisNode[];
  readonly #quorum: number;
  readonly #leaseMs: number;

  constructor(servers: readonly RedisNode[], leaseMs: number) {
    this.#servers = servers;
    this.#quorum = quorumOf(servers.length);
    this.#leaseMs = leaseMs;
  }

  /** A duplicate that does not answer now is found when a lease opens there, and gets no vote. */
  async rejectDuplicateServers(): Promise<void> {
    this.#rejectRepeats(this.#servers.map(({ address }) => address));
    const runIds: (string | null)[] = [];
    const calls = this.#servers.map(async ({ client }, index) => {
      runIds[index] = await query(client, IDENTIFY);
    });
    await quorumAndStragglers(this.#quorum, calls, LONG_STRAGGLER_MS).catch(ignore);
    this.#rejectRepeats(runIds);
  }

  async open(id: string, listener: LeaseListener): Promise<Lease> {
    const lease = new QuorumLease(this.#servers, this.#quorum, id, this.#leaseMs, listener);
    await lease.open().catch((error: unknown) => {
      lease.close().catch(ignore);
      throw error;
    });
    return lease;
  }

  async isUsed(): Promise<boolean> {
    return (await this.#askNodes((server) => server.isUsed())).includes(true);
  }

  /** One node that has restarted is enough, because a holder may have had only a bare majority. */
  async isRecovering(): Promise<boolean> {
    return (await this.#askNodes((server) => server.isRecovering())).includes(true);
  }

  async read(name: string, limit: number): Promise<StoredClaim[]> {
    return mergeQueues(await this.#askNodes((server) => server.read(name, limit)), this.#quorum).slice(0, limit);
  }

  list(prefix: string): AsyncIterable<StoredClaim[]> {
    return this.#scan(
      (server) => server.list(prefix),
      (views, name) => (isAdoptersLock(name) ? [] : mergeQueues(views, this.#quorum)),
    );
  }

  async version(name: string): Promise<string> {
    const versions = await this.#askNodes((server) => server.version(name));
    return versions.sort().join();
  }

  async markedUntil(name: string): Promise<number | undefined> {
    return newestMark(await this.#askNodes(({ client }) => inspectMark(client, name)))?.until;
  }

  listMarks(prefix: string): AsyncIterable<{ name: string; until: number }[]> {
    return this.#scan(
      ({ client }) => scanMarks(client, prefix),
      (views, name) => {
        const until = newestMark(views.flat())?.until;
        return until ? [{ name, until }] : [];
      },
    );
  }

  /**
   * The holder's next renewal reads a quorum, so it finds a revocation that a quorum has. Only a node with the claim can
   * record one, so this retries until the claim has spread to enough of the nodes that answer, or has gone.
   */
  async revoke({ name, leaseId, seq, token }: Holder): Promise<boolean> {
    let id = claimId(leaseId, seq);
    // By id, because a node that has only dropped a leftover of the claim tells its present holder nothing.
    const recorded = new Map<string, Set<RedisNode>>();
    const deadline = performance.now() + REVOKE_TIMEOUT_MS;
    for (
      const backoff = new Backoff();
      performance.now() < deadline;
      await sleep(backoff.next(), { keepAlive: false })
    ) {
      await this.#askNodes(async (server) => {
        const claim = (await server.read(name, Infinity)).find((claim) => claim.id === id);
        const copy = claim && { name, token, leaseId: claim.sessionId, seq: Number(claim.id.split('-')[1]) };
        if (!copy || !(await server.revoke(copy))) return;
        recorded.set(claim.id, (recorded.get(claim.id) ?? new Set<RedisNode>()).add(server));
      });
      if ((recorded.get(id)?.size ?? 0) >= this.#quorum) return true;
      // A claim that some nodes have revoked may be moving on the others, where it has another id.
      const holder = (await this.read(name, Infinity)).find(
        (claim) => claim.id === id || (recorded.size > 0 && claim.mode === 'exclusive' && claim.token === token),
      );
      if (!holder) return true;
      id = holder.id;
    }
    throw new Error(`only ${recorded.get(id)?.size ?? 0} of its ${this.#servers.length} nodes recorded the revocation`);
  }

  diagnose(): Promise<Diagnosis> {
    return diagnose(this.#servers, this.#quorum);
  }

  async close(): Promise<void> {
    for (const { client } of this.#servers) client.close();
  }

  #askNodes<T>(call: (server: RedisNode) => Promise<T>): Promise<T[]> {
    return quorumAndStragglers(this.#quorum, this.#servers.map(call));
  }

  /** Nodes scan in different orders, so no name is known in full until the scans end. Empty pages show progress. */
  async *#scan<Copy extends { readonly name: string }, Merged>(
    scan: (server: RedisNode) => AsyncIterable<Copy[]>,
    merge: (views: Copy[][], name: string) => Merged[],
  ): AsyncGenerator<Merged[]> {
    const names = new Set<string>();
    let isScanning = true;
    const scanned = this.#askNodes(async (server) => {
      const view = new Map<string, Copy[]>();
      for await (const page of scan(server)) {
        if (!isScanning) break;
        for (const copy of page) {
          names.add(copy.name);
          if (!view.get(copy.name)?.push(copy)) view.set(copy.name, [copy]);
        }
      }
      return view;
    });
    const ended = scanned.then(ignore, ignore);
    for (let seen = 0; await isPendingAfter(ended, 1000); seen = names.size) if (names.size > seen) yield [];
    const views = await scanned;
    isScanning = false;
    const viewsOf = (name: string): Copy[][] => views.map((view) => view.get(name) ?? []);
    for (const page of pagesOf([...names], MAX_PER_CALL)) {
      yield page.flatMap((name) => merge(viewsOf(name), name));
      await nextTurn();
    }
  }

  #rejectRepeats(ids: readonly (string | null | undefined)[]): void {
    for (const [index, id] of ids.entries()) {
      const first = ids.indexOf(id);
      if (id && first < index) throw listedTwice(this.#servers[first] as RedisNode, this.#servers[index] as RedisNode);
    }
  }
}
