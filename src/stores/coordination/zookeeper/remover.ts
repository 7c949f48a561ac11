import * as zk from '../../../clients/zookeeper/requests.js';
import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import { groupBy } from '../../../util/collections.js';
import { ignore } from '../../../util/promises.js';
import type { Claim, HandoffHint, OwnClaim } from '../queues.js';
import { Recent } from '../recent.js';
import { fieldsOf, hintIn } from '../records.js';
import { parseTag } from '../tags.js';
import type { Layout } from './layout.js';

const MAX_SHARED_PATHS = 1000;
/** The data of a new container. Even an empty hint shows that the node was made for a queue. */
export const CONTAINER_DATA = JSON.stringify({ of: '', ahead: [] } satisfies HandoffHint);

type RemoveClaim = (session: ZookeeperSession, claim: OwnClaim) => Promise<void>;

/** Removes claims, and their containers too, because the server reaps only 10,000 a minute. */
export class Remover {
  readonly #layout: Layout;
  readonly #removeDetachable: RemoveClaim;
  /** Whether the last lock released had other claims. Wrongly assuming none delays them by a round trip. */
  #expectsOthers = false;
  /** Claims whose parent node has another program's data. That node must be neither written nor removed. */
  readonly #underForeignNode = new WeakSet<OwnClaim>();
  /**
   * The locks where another library's claims were seen most recently. Their containers are left to the server, because
   * Curator checks for a container and then creates its claim, and fails if the container has gone in between.
   */
  readonly #sharedPaths = new Recent<true>(MAX_SHARED_PATHS);

  constructor(layout: Layout, removeDetachable: RemoveClaim) {
    this.#layout = layout;
    this.#removeDetachable = removeDetachable;
  }

  setUnderForeignNode(claims: readonly OwnClaim[]): void {
    for (const claim of claims) this.#underForeignNode.add(claim);
  }

  recordOtherLibraries(path: string, queue: readonly Claim[]): void {
    if (!queue.every(({ key }) => parseTag(key))) this.#sharedPaths.set(path, true);
  }

  async remove(
    session: ZookeeperSession,
    claims: readonly OwnClaim[],
    hasWaiter?: (name: string) => boolean,
  ): Promise<void> {
    const byPath = groupBy(claims, ({ request }) => this.#layout.lock(request.name));
    // A claim at position 0 created its container and is probably still alone, so delete both in one transaction.
    const lone = [...byPath].filter(
      ([path, [first, second]]) =>
        first?.position === 0 &&
        !second &&
        !hasWaiter?.(first.request.name) &&
        !first.request.isDetachable &&
        !this.#underForeignNode.has(first) &&
        !this.#sharedPaths.has(path),
    );
    const units = lone.reduce((sum, [path]) => sum + 2 * (zk.UNITS_PER_NODE + path.length), 0);
    if (lone.length > (this.#expectsOthers ? 1 : 0) && units < zk.MAX_REQUEST_UNITS) {
      const operations = lone.flatMap(([path, [claim]]) => [zk.remove(`${path}/${claim?.key}`), zk.remove(path)]);
      if (await session.call(zk.multi(operations), zk.Code.notEmpty, zk.Code.noNode, zk.Code.noAuth)) {
        for (const [path] of lone) byPath.delete(path);
      }
    }
    const calls: Promise<unknown>[] = [];
    for (const [path, group] of byPath) {
      const isUnderForeignNode = group.some((claim) => this.#underForeignNode.has(claim));
      for (const claim of group) {
        const { hint } = claim;
        if (hint && !isUnderForeignNode) session.call(zk.setData(path, JSON.stringify(hint))).catch(ignore);
        calls.push(this.removeClaim(session, path, claim));
      }
      if (isUnderForeignNode || this.#sharedPaths.has(path) || hasWaiter?.((group[0] as OwnClaim).request.name))
        continue;
      session.call(zk.remove(path), zk.Code.notEmpty, zk.Code.noNode).then((wasEmpty) => {
        this.#expectsOthers = !wasEmpty;
      }, ignore);
    }
    await Promise.all(calls);
  }

  /** Leaves its container, which is at `path`. */
  removeClaim(session: ZookeeperSession, path: string, claim: OwnClaim): Promise<unknown> {
    if (claim.request.isDetachable) return this.#removeDetachable(session, claim);
    return session.call(zk.remove(`${path}/${claim.key}`), zk.Code.noNode);
  }
}

/** Removes a lock's node if it has no claims, and was made for a queue. */
export async function removeIfUnused(session: ZookeeperSession, path: string): Promise<void> {
  const node = await session.call(zk.getData(path), zk.Code.noNode);
  if (node?.children !== 0 || !hintIn(fieldsOf(node.data))) return;
  await session.call(zk.remove(path), zk.Code.notEmpty, zk.Code.noNode);
}

/** Whether a lock's node has another program's data. */
export function isForeignData(data: string | undefined): boolean {
  return Boolean(data && !hintIn(fieldsOf(data)));
}
