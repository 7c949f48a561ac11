import type { DeletionListener } from '../../../clients/ensemble/deletions.js';
import * as zk from '../../../clients/zookeeper/requests.js';
import { READ_BATCH_SIZE, type ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { ClaimRequest, DetachedLease, DetachResult, HeldClaim } from '../../../store/contract.js';
import type { Liveness } from '../../../store/failure-detector.js';
import { awaitAll, groupBy, pagesOf } from '../../../util/collections.js';
import { KeyedClaim } from '../own-claim.js';
import {
  type Appended,
  type Claim,
  type Excerpt,
  isLargeSemaphore,
  LONG_QUEUE,
  type OwnClaim,
  type Queues,
  type Sample,
  type Watch,
  type WatchOptions,
  type WatchResult,
} from '../queues.js';
import { Recent } from '../recent.js';
import { fieldsOf, hintIn, type Owner, ownershipIn, RESERVED, recordOf, saysWaiting } from '../records.js';
import { isDetachableKey, parseTag, tagIn } from '../tags.js';
import { Detachables, readDetachable } from './detachables.js';
import type { Evictor } from './evictor.js';
import { FIRST_SEQUENCE, FirstClaim } from './first-claim.js';
import { isReaderKey, keyPrefixOf, type Layout, positionOf, queueOf, quorumWrite, readQueue } from './layout.js';
import { CONTAINER_DATA, isForeignData, Remover } from './remover.js';
import type { SessionPool } from './session-pool.js';

const MAX_KNOWN_WRITERS = 1000;

/**
 * Each claim is read and watched through the session that created it. That session's server has seen every claim ahead
 * of it. Another server might lag, and then a claim that it has not yet seen would look deleted.
 */
export class ZookeeperQueues implements Queues {
  readonly #owner: Owner;
  readonly #layout: Layout;
  readonly #sessions: SessionPool;
  readonly #evictor: Evictor;
  readonly #detachables: Detachables;
  readonly #remover: Remover;
  /** For each long queue that refused a shared try-lock, its last claim of another mode. While that stays, so does the answer. */
  readonly #writers = new Recent<Claim>(MAX_KNOWN_WRITERS);

  constructor(owner: Owner, layout: Layout, sessions: SessionPool, evictor: Evictor) {
    this.#owner = owner;
    this.#layout = layout;
    this.#sessions = sessions;
    this.#evictor = evictor;
    this.#detachables = new Detachables(owner, layout, evictor);
    this.#remover = new Remover(layout, (session, claim) => this.#detachables.remove(session, claim));
  }

  async takeIfFree(requests: readonly ClaimRequest[]): Promise<(OwnClaim | undefined)[]> {
    const paths = requests.map(({ name }) => this.#layout.lock(name));
    const session = this.#sessions.assign(requests, paths);
    const all = await this.#createWithContainers(session, requests, paths);
    if (all) return all;
    // Some queue is not empty, or the batch is too large. So try each name alone.
    const takeOne = async (request: ClaimRequest, index: number): Promise<OwnClaim | undefined> => {
      const path = paths[index] as string;
      const one = requests.length > 1 ? await this.#createWithContainers(session, [request], [path]) : undefined;
      if (!one) this.#sessions.unassign(request);
      return one?.[0];
    };
    return awaitAll(requests.map(takeOne));
  }

  async append(requests: readonly ClaimRequest[], isFirst: boolean): Promise<Appended> {
    const first = requests[0] as ClaimRequest;
    const path = this.#layout.lock(first.name);
    const session = this.#sessions.assign(requests, new Array<string>(requests.length).fill(path));
    const create = (request: ClaimRequest): Promise<Partial<zk.Created> | undefined> => {
      if (request.isDetachable) return this.#detachables.append(session, request);
      const more = isLargeSemaphore(request) ? { waiting: true } : undefined;
      return session.call(this.#createClaim(path, request, more), zk.Code.noNode);
    };
    // Pipelined behind the last claim, and so sees it.
    const read = (): Promise<[{ data: string } | undefined, (string[] | undefined)?]> =>
      isFirst
        ? session.call(zk.multiRead([zk.getData(path), zk.getChildren(path)]))
        : session.call(zk.multiRead([zk.getData(path)]));

    let claims: OwnClaim[] = [];
    let last: Awaited<ReturnType<typeof read>> | undefined;
    while (claims.length < requests.length) {
      const rest = requests.slice(claims.length);
      const [nodes, found] = await Promise.all([awaitAll(rest.map(create)), read()]);
      const created = rest.flatMap((request, index) => {
        const node = nodes[index];
        return node ? claimFrom(request, node.path, node.czxid) : [];
      });
      if (created.length === rest.length) [claims, last] = [[...claims, ...created], found];
      else if (claims.length > 0) throw new Error('a queue was deleted while claims were joining it');
      else {
        // There was no container. If another client has made one half-way, the later claims are out of order.
        await Promise.all(created.map((claim) => this.#remover.removeClaim(session, path, claim)));
        claims = (await this.#createWithContainers(session, [first], [path])) ?? [];
        last = [undefined, claims.map(({ key }) => key)];
      }
    }
    if (isForeignData(last?.[0]?.data)) this.#remover.setUnderForeignNode(claims);
    if (!isFirst) return { claims, queue: undefined };
    const keys = last?.[1] ?? [];
    // Readers need not know of each other, and to parse and sort a thousand costs far more than to list them.
    if (claims.every(({ key }) => keys.includes(key)) && keys.every(isReaderKey)) return { claims, queue: claims };
    const queue = await queueOf(session, path, keys);
    this.#remover.recordOtherLibraries(path, queue);
    return { claims, queue };
  }

  /** ZooKeeper can count a node's children, but cannot list only some of them. */
  async sample(name: string, enough: number): Promise<Sample> {
    const path = this.#layout.lock(name);
    const session = this.#sessions.first;
    const synced = <T>(read: () => Promise<T>): Promise<T> =>
      Promise.all([session.call(zk.sync()), read()]).then(([, result]) => result);
    if (enough < Infinity) {
      const node = await synced(() => session.call(zk.getData(path), zk.Code.noNode));
      if (!node?.children) return { claims: [], count: 0 };
      const isFull = node.children > LONG_QUEUE && node.children >= enough;
      // The children of another program's node, or of one that is also a nested root, need not be claims.
      if (isFull && hintIn(fieldsOf(node.data)) && !(await session.exists(`${path}/${RESERVED}`))) {
        return { claims: [], count: node.children };
      }
    }
    const known = enough === Infinity ? this.#writers.get(name) : undefined;
    if (known && (await synced(() => session.exists(`${path}/${known.key}`)))) return { claims: [known], count: 1 };
    const read = (): Promise<Claim[]> => this.#readQueue(session, name);
    const claims = await (enough < Infinity ? read() : synced(read));
    const writer = claims.length > LONG_QUEUE && claims.findLast(({ mode }) => mode !== 'shared');
    if (writer) this.#writers.set(name, writer);
    else this.#writers.delete(name);
    return { claims, count: claims.length };
  }

  async evict(name: string, key: string): Promise<Liveness> {
    return (await this.#evictor.evictBlocker(this.#sessions.first, name, key)) > 0 ? 'alive' : 'dead';
  }

  readUpTo({ request }: OwnClaim): Promise<Claim[]> {
    return this.#readQueue(this.#sessions.of(request) as ZookeeperSession, request.name);
  }

  /** The whole queue, so one listing serves all the waiters. */
  async readNear(waiters: readonly OwnClaim[]): Promise<Excerpt> {
    const claims = await this.readUpTo(waiters.at(-1) as OwnClaim);
    return { claims, covered: waiters.length, lacksHead: false, lacksReaders: false };
  }

  seqOf(key: string): number | undefined {
    return parseTag(key)?.number;
  }

  watch({ request }: OwnClaim, { key }: Claim, { wantsHint, whileWaiting }: WatchOptions): Watch {
    const session = this.#sessions.of(request) as ZookeeperSession;
    const path = this.#layout.lock(request.name);
    const resultOf = async (value: string | undefined): Promise<WatchResult> => {
      const isGone = value === undefined;
      const text = isGone && wantsHint ? (await session.call(zk.getData(path), zk.Code.noNode))?.data : value;
      return { isGone, hint: hintIn(fieldsOf(text ?? '{}')) };
    };
    const monitor = isDetachableKey(key) ? this.#evictor.monitor(session, request.name, key) : undefined;
    const isFinal = (value: string): boolean => {
      monitor?.changed(value);
      return whileWaiting && !saysWaiting(value);
    };
    const watch = session.watch(`${path}/${key}`, isFinal);
    return {
      result: (monitor ? watch.finally(monitor.stop) : watch).then(resultOf),
      cancel() {
        monitor?.stop();
        session.unwatch(`${path}/${key}`);
      },
    };
  }

  watchQueue({ request }: OwnClaim, listener: DeletionListener<string>): () => void {
    return (this.#sessions.of(request) as ZookeeperSession).watchChildren(this.#layout.lock(request.name), listener);
  }

  async departed({ request }: OwnClaim, keys: readonly string[]): Promise<string[]> {
    const session = this.#sessions.of(request) as ZookeeperSession;
    const path = this.#layout.lock(request.name);
    const readPresent = async (): Promise<string[]> => {
      if (keys.length > READ_BATCH_SIZE) return (await session.call(zk.getChildren(path), zk.Code.noNode)) ?? [];
      const nodes = await session.readAll(keys.map((key) => zk.getData(`${path}/${key}`)));
      return keys.filter((_, index) => nodes[index]);
    };
    // The watch may be another session's, whose server is further ahead.
    const present = new Set((await Promise.all([session.call(zk.sync()), readPresent()]))[1]);
    return keys.filter((key) => !present.has(key));
  }

  async announce(claims: readonly OwnClaim[]): Promise<void> {
    const rewrite = (claim: OwnClaim): Promise<unknown> | undefined => {
      const value = recordOf(this.#owner, claim.request, claim.hint);
      return this.#sessions.of(claim.request)?.call(zk.setData(this.#path(claim), value), zk.Code.noNode);
    };
    await Promise.all(claims.map(rewrite));
  }

  async missing(claims: readonly OwnClaim[]): Promise<OwnClaim[]> {
    const missing: OwnClaim[] = [];
    for (const [session, group] of groupBy(claims, ({ request }) => this.#sessions.of(request))) {
      const paths = group.map((claim) => this.nodesOf(claim));
      const nodes = ((await session?.readAll(paths.flat().map((path) => zk.getData(path)))) ?? []).values();
      missing.push(...group.filter((_, index) => paths[index]?.filter(() => !nodes.next().value).length));
    }
    return missing;
  }

  async reconcile(claims: readonly OwnClaim[]): Promise<OwnClaim[]> {
    const listed = new Set<string>();
    const isUnused = (path: string): boolean => {
      const tag = tagIn(path);
      return tag?.leaseId === this.#owner.id && !this.#sessions.of({ seq: tag.number });
    };
    for (const session of this.#sessions.all()) {
      const paths = await session.call(zk.getEphemerals());
      for (const path of paths) listed.add(path);
      for (const page of pagesOf(paths.filter(isUnused), READ_BATCH_SIZE)) {
        await Promise.all(page.map((path) => session.call(zk.remove(path), zk.Code.noNode)));
      }
    }
    return claims.filter((claim) => !listed.has(this.#path(claim)));
  }

  async remove(claims: readonly OwnClaim[], hasWaiter?: (name: string) => boolean): Promise<void> {
    const bySession = groupBy(claims, ({ request }) => this.#sessions.of(request));
    await Promise.all(
      [...bySession].map(([session, group]) => session && this.#remover.remove(session, group, hasWaiter)),
    );
    for (const { request } of claims) this.#sessions.unassign(request);
  }

  async detach(claim: OwnClaim, to: DetachedLease): Promise<DetachResult> {
    const session = this.#sessions.of(claim.request);
    return session ? this.#detachables.detach(session, claim, to) : 'gone';
  }

  forget(request: ClaimRequest): void {
    this.#sessions.unassign(request);
  }

  async adopt(held: HeldClaim, from: string): Promise<OwnClaim | undefined> {
    const path = this.#layout.lock(held.name);
    const session = this.#sessions.of(held) ?? this.#sessions.assign([held], [path]);
    const [, container, claim] = await Promise.all([
      session.call(zk.sync()),
      session.call(zk.getData(path), zk.Code.noNode),
      this.#detachables.adopt(session, held, from),
    ]);
    if (!claim) this.forget(held);
    else if (isForeignData(container?.data)) this.#remover.setUnderForeignNode([claim]);
    return claim;
  }

  async ownerOf(held: HeldClaim): Promise<string | undefined> {
    const session = this.#sessions.first;
    const [, node] = await Promise.all([session.call(zk.sync()), readDetachable(session, this.#layout, held)]);
    return node && ownershipIn(node.data).owner;
  }

  /** The paths that exist for as long as a claim is this lease's. */
  nodesOf(claim: OwnClaim): string[] {
    const { request } = claim;
    return request.isDetachable ? [this.#path(claim), this.#detachables.ownerPath(request)] : [this.#path(claim)];
  }

  async abandon(requests: readonly ClaimRequest[]): Promise<void> {
    for (const [session, group] of groupBy(requests, (request) => this.#sessions.of(request))) {
      if (!session) continue;
      // The late-add guard. The session has left the connection that lost the reply, so after this write the leader
      // rejects anything from that connection, and the reads that follow see whatever arrived before it.
      await quorumWrite(session, this.#layout);
      const find = async ([name, requests]: [string, ClaimRequest[]]): Promise<OwnClaim[]> => {
        const path = this.#layout.lock(name);
        const detachable = requests.filter(({ isDetachable }) => isDetachable);
        if (detachable.length > 0) await this.#detachables.abandon(session, name, detachable);
        const keys = (await session.call(zk.getChildren(path), zk.Code.noNode, zk.Code.noAuth)) ?? [];
        const byPrefix = new Map(requests.map((request) => [keyPrefixOf(this.#owner.id, request), request]));
        const claims = keys.flatMap((key) => {
          const request = byPrefix.get(key.replace(/(?<=-lock-).*/, ''));
          return request ? new KeyedClaim(request, key, Number.NaN, 0) : [];
        });
        const node = await session.call(zk.getData(path), zk.Code.noNode).catch(() => undefined);
        if (!node || isForeignData(node.data)) this.#remover.setUnderForeignNode(claims);
        return claims;
      };
      const found = await Promise.all([...groupBy(group, ({ name }) => name)].map(find));
      await this.#remover.remove(session, found.flat());
      for (const request of group) this.#sessions.unassign(request);
    }
  }

  async #readQueue(session: ZookeeperSession, name: string): Promise<Claim[]> {
    const path = this.#layout.lock(name);
    const queue = await readQueue(session, path);
    this.#remover.recordOtherLibraries(path, queue);
    return queue;
  }

  #path({ request, key }: OwnClaim): string {
    return `${this.#layout.lock(request.name)}/${key}`;
  }

  #createClaim(path: string, request: ClaimRequest, more?: object): zk.Request<zk.Created> {
    const record = recordOf(this.#owner, request, more);
    return zk.create(`${path}/${keyPrefixOf(this.#owner.id, request)}`, 'sequential', this.#layout.acl, record);
  }

  /** Creates each lock's container together with its claim, which proves that the queue was empty. All or none. */
  async #createWithContainers(
    session: ZookeeperSession,
    requests: readonly ClaimRequest[],
    paths: readonly string[],
  ): Promise<OwnClaim[] | undefined> {
    const operations: zk.Request<unknown>[] = [];
    const claimIndexes: number[] = [];
    let units = 0;
    for (const [index, request] of requests.entries()) {
      const path = paths[index] as string;
      const creates = request.isDetachable ? this.#detachables.create(request) : [this.#createClaim(path, request)];
      claimIndexes.push(operations.length + 1);
      operations.push(zk.create(path, 'container', this.#layout.acl, CONTAINER_DATA), ...creates);
      // The memo and label count twice, because JSON escapes a control character in six bytes.
      units +=
        (1 + creates.length) * (zk.UNITS_PER_NODE + path.length) + 2 * (request.memo.length + this.#owner.label.length);
    }
    if (units >= zk.MAX_REQUEST_UNITS) return undefined;
    const nodes = await session.call(zk.multi(operations), zk.Code.nodeExists);
    if (!nodes) return undefined;
    const zxid = nodes[0]?.czxid;
    return requests.map((request, index) => {
      const path = nodes[claimIndexes[index] as number]?.path;
      const isFirst = zxid && path?.endsWith(FIRST_SEQUENCE);
      return isFirst ? new FirstClaim(this.#owner.id, request, zxid) : claimFrom(request, path, zxid);
    });
  }
}

function claimFrom(request: ClaimRequest, path: string | undefined, zxid: number | undefined): OwnClaim {
  if (!path || !zxid) throw new Error('ZooKeeper did not say which node it created');
  const key = path.slice(path.lastIndexOf('/') + 1);
  return new KeyedClaim(request, key, positionOf(key), zxid);
}
