import {
  Code,
  type Created,
  create,
  getChildren,
  getData,
  getEphemerals,
  MAX_REQUEST_UNITS,
  multi,
  type Request,
  remove,
  sync,
  UNITS_PER_NODE,
} from '../../../clients/zookeeper/requests.js';
import { READ_BATCH_SIZE, type ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { ClaimRequest } from '../../../store/contract.js';
import { awaitAll, groupBy, pagesOf } from '../../../util/collections.js';
import { type Claim, type Entry, type Note, newClaim, ownTag, type Queues, tagOf, type Watch } from '../queues.js';
import { fieldsOf, noteIn, recordOf } from '../records.js';
import { type Layout, placeOf, readQueue, stamp } from './layout.js';
import { isForeignNode, Remover } from './remover.js';
import type { Sessions } from './sessions.js';

/**
 * Each claim is read and watched through the session that made it. That session's server has certainly seen all that is
 * ahead of the claim, where another's might lag and take an entry that it has yet to see for one that has gone.
 */
export class ZookeeperQueues implements Queues {
  readonly #leaseId: string;
  readonly #label: string;
  readonly #layout: Layout;
  readonly #sessions: Sessions;
  readonly #remover: Remover;

  constructor(leaseId: string, label: string, layout: Layout, sessions: Sessions) {
    this.#leaseId = leaseId;
    this.#label = label;
    this.#layout = layout;
    this.#sessions = sessions;
    this.#remover = new Remover(layout);
  }

  async take(asks: readonly ClaimRequest[]): Promise<(Claim | undefined)[]> {
    const paths = asks.map(({ name }) => this.#layout.lock(name));
    const session = this.#sessions.assign(asks, paths);
    const all = await this.#found(session, asks, paths);
    if (all) return all;
    const takeOne = async (ask: ClaimRequest, index: number): Promise<Claim | undefined> => {
      const one = asks.length > 1 ? await this.#found(session, [ask], paths.slice(index, index + 1)) : undefined;
      if (!one) this.#sessions.unassign(ask);
      return one?.[0];
    };
    return awaitAll(asks.map(takeOne));
  }

  async join(asks: readonly ClaimRequest[]): Promise<Claim[]> {
    const [first, ...rest] = asks as [ClaimRequest, ...ClaimRequest[]];
    const path = this.#layout.lock(first.name);
    const session = this.#sessions.assign(asks, new Array<string>(asks.length).fill(path));
    // The container goes when it is empty. The first claim keeps it there, so that the rest all get in, in order.
    const isForeign = isForeignNode(session, path);
    let claim: Claim | undefined;
    while (!claim) {
      const node = await session.call(this.#createClaim(path, first), Code.noNode);
      claim = node ? claimFrom(first, node.path, node.czxid) : (await this.#found(session, [first], [path]))?.[0];
    }
    const nodes = await awaitAll(rest.map((ask) => session.call(this.#createClaim(path, ask))));
    const claims = [
      claim,
      ...nodes.map(({ path, czxid }, index) => claimFrom(rest[index] as ClaimRequest, path, czxid)),
    ];
    if (await isForeign) this.#remover.spareParentOf(claims);
    return claims;
  }

  async read(name: string): Promise<Entry[]> {
    const session = this.#sessions.first;
    return (await Promise.all([session.call(sync()), this.#readQueue(session, name)]))[1];
  }

  readUpTo({ ask }: Claim): Promise<Entry[]> {
    return this.#readQueue(this.#sessions.of(ask) as ZookeeperSession, ask.name);
  }

  watch({ ask }: Claim, key: string, wantsNote: boolean): Watch {
    const session = this.#sessions.of(ask) as ZookeeperSession;
    const path = this.#layout.lock(ask.name);
    const readNote = async (): Promise<Note | undefined> =>
      noteIn(fieldsOf((await session.call(getData(path), Code.noNode))?.data ?? ''));
    const gone = session.watch(`${path}/${key}`).then(() => (wantsNote ? readNote() : undefined));
    return { gone, cancel: () => session.unwatch(`${path}/${key}`) };
  }

  async missing(claims: readonly Claim[]): Promise<Claim[]> {
    const missing: Claim[] = [];
    for (const [session, group] of groupBy(claims, ({ ask }) => this.#sessions.of(ask))) {
      const nodes = await session?.readAll(group.map((claim) => getData(this.#path(claim))));
      for (const [index, claim] of group.entries()) if (!nodes?.[index]) missing.push(claim);
    }
    return missing;
  }

  async reconcile(claims: readonly Claim[]): Promise<Claim[]> {
    const listed = new Set<string>();
    const isUnused = (path: string): boolean => {
      const tag = ownTag(this.#leaseId, path);
      return tag !== undefined && !this.#sessions.of({ seq: tag.number });
    };
    for (const session of this.#sessions.all()) {
      const paths = await session.call(getEphemerals());
      for (const path of paths) listed.add(path);
      for (const page of pagesOf(paths.filter(isUnused), READ_BATCH_SIZE)) {
        await Promise.all(page.map((path) => session.call(remove(path), Code.noNode)));
      }
    }
    return claims.filter((claim) => !listed.has(this.#path(claim)));
  }

  async remove(claims: readonly Claim[]): Promise<void> {
    const bySession = groupBy(claims, ({ ask }) => this.#sessions.of(ask));
    await Promise.all([...bySession].map(([session, group]) => session && this.#remover.remove(session, group)));
    for (const { ask } of claims) this.#sessions.unassign(ask);
  }

  async abandon(asks: readonly ClaimRequest[]): Promise<void> {
    for (const [session, group] of groupBy(asks, (ask) => this.#sessions.of(ask))) {
      if (!session) continue;
      // The session has left the connection that lost the reply, so the leader refuses whatever comes from there after
      // this write, and the reads that follow it see whatever came before.
      await stamp(session, this.#layout);
      const find = async ([name, asks]: [string, ClaimRequest[]]): Promise<Claim[]> => {
        const path = this.#layout.lock(name);
        const keys = (await session.call(getChildren(path), Code.noNode, Code.noAuth)) ?? [];
        const byStem = new Map(asks.map((ask) => [this.#stem(ask), ask]));
        const claims = keys.flatMap((key) => {
          const ask = byStem.get(key.replace(/(?<=-lock-).*/, ''));
          return ask ? newClaim(ask, key, Number.NaN, 0) : [];
        });
        if (await isForeignNode(session, path)) this.#remover.spareParentOf(claims);
        return claims;
      };
      const found = await Promise.all([...groupBy(group, ({ name }) => name)].map(find));
      await this.#remover.remove(session, found.flat());
      for (const ask of group) this.#sessions.unassign(ask);
    }
  }

  async #readQueue(session: ZookeeperSession, name: string): Promise<Entry[]> {
    const path = this.#layout.lock(name);
    const queue = await readQueue(session, path);
    this.#remover.noticeOthers(path, queue);
    return queue;
  }

  #path({ ask, key }: Claim): string {
    return `${this.#layout.lock(ask.name)}/${key}`;
  }

  #stem(ask: ClaimRequest): string {
    return `_c_${tagOf(this.#leaseId, ask.seq, ask)}-lock-`;
  }

  #createClaim(path: string, ask: ClaimRequest): Request<Created> {
    return create(`${path}/${this.#stem(ask)}`, 'sequential', this.#layout.acl, recordOf(this.#label, ask));
  }

  /** Creates each lock's container together with its claim, which proves the queue empty. All or none. */
  async #found(
    session: ZookeeperSession,
    asks: readonly ClaimRequest[],
    paths: readonly string[],
  ): Promise<Claim[] | undefined> {
    const requests: Request<unknown>[] = [];
    let units = 0;
    for (const [index, ask] of asks.entries()) {
      const path = paths[index] as string;
      requests.push(create(path, 'container', this.#layout.acl), this.#createClaim(path, ask));
      // JSON spells a control character in six bytes.
      units += 2 * (UNITS_PER_NODE + path.length + ask.memo.length + this.#label.length);
    }
    const nodes = units < MAX_REQUEST_UNITS ? await session.call(multi(requests), Code.nodeExists) : undefined;
    if (!nodes) return undefined;
    const zxid = nodes[0]?.czxid;
    return asks.map((ask, index) => claimFrom(ask, nodes[2 * index + 1]?.path, zxid));
  }
}

function claimFrom(ask: ClaimRequest, path: string | undefined, zxid: number | undefined): Claim {
  if (!path || !zxid) throw new Error('ZooKeeper did not say which node it created');
  const key = path.slice(path.lastIndexOf('/') + 1);
  return newClaim(ask, key, placeOf(key), zxid);
}
