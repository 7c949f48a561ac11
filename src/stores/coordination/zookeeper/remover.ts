import {
  Code,
  getData,
  MAX_REQUEST_UNITS,
  multi,
  remove,
  setData,
  UNITS_PER_NODE,
} from '../../../clients/zookeeper/requests.js';
import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import { groupBy } from '../../../util/collections.js';
import { ignore } from '../../../util/promises.js';
import { type Claim, type Entry, parseTag } from '../queues.js';
import { fieldsOf, noteIn } from '../records.js';
import type { Layout } from './layout.js';

const MOST_SHARED_PATHS = 1000;

/** Removes claims, and their containers too, because the server reaps only 10,000 a minute. */
export class Remover {
  readonly #layout: Layout;
  /** The last lock released had others in its queue. A wrong guess of the contrary delays them by a round trip. */
  #expectsCompany = false;
  /** Claims under a node that has another program's data, and so must be neither written nor removed. */
  readonly #guests = new WeakSet<Claim>();
  /**
   * The locks in which another library was last met. Their containers are left to the server, because Curator looks for
   * one and then creates its claim, and fails if the container has gone in between.
   */
  readonly #sharedPaths = new Set<string>();

  constructor(layout: Layout) {
    this.#layout = layout;
  }

  spareParentOf(claims: readonly Claim[]): void {
    for (const claim of claims) this.#guests.add(claim);
  }

  noticeOthers(path: string, queue: readonly Entry[]): void {
    if (queue.every(({ key }) => parseTag(key))) return;
    const paths = this.#sharedPaths;
    paths.delete(path);
    if (paths.add(path).size > MOST_SHARED_PATHS) paths.delete(paths.values().next().value as string);
  }

  async remove(session: ZookeeperSession, claims: readonly Claim[]): Promise<void> {
    const byPath = groupBy(claims, ({ ask }) => this.#layout.lock(ask.name));
    // A claim with place 0 made its container, and most likely nobody has joined it since.
    const lone = [...byPath].filter(
      ([path, [first, second]]) =>
        first?.place === 0 && !second && !this.#guests.has(first) && !this.#sharedPaths.has(path),
    );
    const units = lone.reduce((sum, [path]) => sum + 2 * (UNITS_PER_NODE + path.length), 0);
    if (lone.length > (this.#expectsCompany ? 1 : 0) && units < MAX_REQUEST_UNITS) {
      const requests = lone.flatMap(([path, [claim]]) => [remove(`${path}/${claim?.key}`), remove(path)]);
      if (await session.call(multi(requests), Code.notEmpty, Code.noNode, Code.noAuth)) {
        for (const [path] of lone) byPath.delete(path);
      }
    }
    const calls: Promise<unknown>[] = [];
    for (const [path, group] of byPath) {
      const isGuest = group.some((claim) => this.#guests.has(claim));
      for (const { key, note } of group) {
        if (note && !isGuest) session.call(setData(path, JSON.stringify(note))).catch(ignore);
        calls.push(session.call(remove(`${path}/${key}`), Code.noNode));
      }
      if (isGuest || this.#sharedPaths.has(path)) continue;
      session.call(remove(path), Code.notEmpty, Code.noNode).then((wasEmpty) => {
        this.#expectsCompany = !wasEmpty;
      }, ignore);
    }
    await Promise.all(calls);
  }
}

/** Whether a lock's node has another program's data. True also if that cannot be told. */
export function isForeignNode(session: ZookeeperSession, path: string): Promise<boolean> {
  return session.call(getData(path), Code.noNode).then(
    (node) => Boolean(node?.data && !noteIn(fieldsOf(node.data))),
    () => true,
  );
}
