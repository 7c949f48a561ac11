import * as zk from '../../../clients/zookeeper/requests.js';
import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { Mark } from '../../../store/contract.js';
import { pagesOf } from '../../../util/collections.js';
import { ignore, SingleFlight } from '../../../util/promises.js';
import { encodeName, type Layout, quorumWrite } from './layout.js';

const SWEEP_PAGE_SIZE = 64;

/** The marks of `once`, timed by the leader's clock. Nodes are immutable, so a sweep cannot delete a newer mark. */
export class Marks {
  readonly #session: ZookeeperSession;
  readonly #layout: Layout;
  readonly #sweeping = new SingleFlight();

  constructor(session: ZookeeperSession, layout: Layout) {
    this.#session = session;
    this.#layout = layout;
  }

  async mark(marks: readonly Mark[]): Promise<void> {
    const { mtime: now } = await quorumWrite(this.#session, this.#layout);
    await Promise.all(marks.map((mark) => this.#add(mark, now)));
  }

  async marked(names: readonly string[]): Promise<boolean[]> {
    // The reads wait for the write before them, so they see every earlier mark.
    const [{ mtime: now }, expiries] = await Promise.all([
      quorumWrite(this.#session, this.#layout),
      this.#session.readAll(names.map((name) => zk.getChildren(`${this.#layout.marks}/${encodeName(name)}`))),
    ]);
    return expiries.map((times = []) => times.some((time) => Number(time) > now));
  }

  /** Takes the result of `quorumWrite`. Never rejects: the next sweep finds what this one missed. */
  sweep({ mtime: now, children }: zk.Stat): Promise<void> | undefined {
    return children === 0 ? undefined : this.#sweeping.run(() => this.#sweep(now).catch(ignore));
  }

  async #add({ name, keepMs }: Mark, now: number): Promise<void> {
    const { acl, marks, due } = this.#layout;
    const expiry = now + keepMs;
    // A longer `keepMs` gets wider buckets, so that there are only ever a few dozen to scan.
    const width = 2 ** Math.max(8, Math.floor(Math.log2(keepMs / 16)));
    const bucket = `${due}/${Math.ceil(expiry / width) * width}`;
    const folder = `${marks}/${encodeName(name)}`;
    const nodes = [`${bucket}/${expiry}-${encodeName(name)}`, `${folder}/${expiry}`];
    await Promise.all([
      this.#session.call(zk.create(bucket, 'container', acl), zk.Code.nodeExists),
      this.#session.call(zk.create(folder, 'container', acl), zk.Code.nodeExists),
      this.#session.call(zk.multi(nodes.map((path) => zk.create(path, 'persistent', acl))), zk.Code.nodeExists),
    ]);
  }

  async #sweep(now: number): Promise<void> {
    const { marks, due } = this.#layout;
    const children = async (path: string) => (await this.#session.call(zk.getChildren(path), zk.Code.noNode)) ?? [];
    const discard = (path: string) => this.#session.call(zk.remove(path), zk.Code.noNode, zk.Code.notEmpty);
    for (const bucket of await children(due)) {
      if (Number(bucket) > now) continue;
      for (const keys of pagesOf(await children(`${due}/${bucket}`), SWEEP_PAGE_SIZE)) {
        // Delete the bucket's entry last, so that an interrupted sweep loses track of nothing.
        const paths = keys.flatMap((key) => {
          const dash = key.indexOf('-');
          const folder = `${marks}/${key.slice(dash + 1)}`;
          return [`${folder}/${key.slice(0, dash)}`, folder, `${due}/${bucket}/${key}`];
        });
        // If another client is already sweeping these, leave the rest to it.
        if (!(await Promise.all(paths.map(discard))).at(-1)) return;
      }
      await discard(`${due}/${bucket}`);
    }
  }
}
