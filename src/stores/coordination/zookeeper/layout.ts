// ROOT/NAME                            a container, there only while the lock is in use
// ROOT/NAME/_c_TAG-lock-SEQUENCE       a claim, named so that Curator queues with it
// ROOT/%fencepost                      holds the format version
// ROOT/%fencepost/lease-ID             holds the `seq` of each revoked claim of a lease
// ROOT/%fencepost/LEASE-SEQ-d          an owner node, there while that lease has a detachable claim
// ROOT/%fencepost/detachable/TAG-NAME  an entry for each detachable claim, by which sweeps find it
// ROOT/%fencepost/marks/NAME/TIME      a mark, and when it expires. It holds its shared result
// ROOT/%fencepost/due/TIME/TIME-NAME   the same marks, by when they can be swept

import * as zk from '../../../clients/zookeeper/requests.js';
import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import { LockUsageError } from '../../../errors.js';
import type { ClaimRequest } from '../../../store/contract.js';
import { quote } from '../../../util/text.js';
import type { Claim } from '../queues.js';
import { checkFormat, FORMAT, RESERVED } from '../records.js';
import { claimOf, tagOf } from '../tags.js';

/** The characters that ZooKeeper rejects in a node's name. */
const ILLEGAL_CHARACTER = /[\p{Cc}\u{d800}-\u{f8ff}\u{fff0}-\u{10ffff}]/u;
const ESCAPED = new RegExp(`[%/]|${ILLEGAL_CHARACTER.source}`, 'gu');
/** Lists the members of an ensemble, and is empty on a standalone server. */
export const CONFIG = '/zookeeper/config';
const SEQUENCE = /(?<=[-_])-\d{9,10}$|\d{10}$/;
const READER_KEY = /^_c_[\da-f]{24}-\d+-r-lock-/;
const MAX_SEQUENCE = 2 ** 31 - 1;

export function encodeName(name: string): string {
  return name === '.' || name === '..' ? '%2E'.repeat(name.length) : name.replace(ESCAPED, encodeURIComponent);
}

export function checkRoot(root: string): string {
  if (!ILLEGAL_CHARACTER.test(root) && !`${root}/`.startsWith('/zookeeper/')) return root;
  throw new LockUsageError(`ZooKeeper does not allow locks under ${quote(root)}. Choose another root or namespace.`);
}

export class Layout {
  readonly root: string;
  readonly acl: zk.Acl;
  readonly marks: string;
  readonly due: string;
  readonly detachable: string;
  readonly #reserved: string;

  constructor(root: string, acl: zk.Acl) {
    this.root = checkRoot(root);
    this.acl = acl;
    this.#reserved = `${root}/${RESERVED}`;
    this.marks = `${this.#reserved}/marks`;
    this.due = `${this.#reserved}/due`;
    this.detachable = `${this.#reserved}/detachable`;
  }

  lock(name: string): string {
    return `${this.root}/${encodeName(name)}`;
  }

  lease(id: string): string {
    return `${this.#reserved}/lease-${id}`;
  }

  /** The folder of a name's marks. */
  mark(name: string): string {
    return `${this.marks}/${encodeName(name)}`;
  }

  /** Its last part is a tag, so an audit removes it like a claim if it comes back. */
  owner(leaseId: string, seq: number): string {
    return `${this.#reserved}/${leaseId}-${seq}-d`;
  }

  /** Whether a client has set up the root for locks. Throws if it used another format. */
  async isPrepared(session: ZookeeperSession): Promise<boolean> {
    const found = await session.call(zk.getData(this.#reserved), zk.Code.noNode);
    if (found) checkFormat(found.data, this.root);
    return found !== undefined;
  }

  /** Checks the format, and creates whatever is missing of the root and its reserved nodes. */
  async prepare(session: ZookeeperSession): Promise<void> {
    const persistent = (path: string, data = '') => zk.create(path, 'persistent', this.acl, data);
    const folders = [this.marks, this.due, this.detachable];
    const [isPrepared, stats] = await Promise.all([
      this.isPrepared(session),
      Promise.all(folders.map((folder) => session.call(zk.exists(folder), zk.Code.noNode))),
    ]);
    if (isPrepared) {
      // An older client makes only some, and a recursive delete stops half-way if a client is running.
      const missing = folders.filter((_, index) => !stats[index]);
      for (const folder of missing) await session.call(persistent(folder), zk.Code.nodeExists);
      return;
    }
    let path = '';
    for (const part of this.root.split('/').slice(1)) {
      path += `/${part}`;
      // Check first, because the ACL may allow creating nodes only further down.
      if (await session.exists(path)) continue;
      await session.call(persistent(path), zk.Code.nodeExists);
    }
    const skeleton = [persistent(this.#reserved, FORMAT), ...folders.map((folder) => persistent(folder))];
    if (!(await session.call(zk.multi(skeleton), zk.Code.nodeExists))) await this.prepare(session);
  }
}

/** A claim's key without the sequence number that the server appends. */
export function keyPrefixOf(leaseId: string, request: ClaimRequest): string {
  return `_c_${tagOf(leaseId, request.seq, request)}-lock-`;
}

export function isReaderKey(key: string): boolean {
  return READER_KEY.test(key);
}

/** The sequence number at the end of a node's name. NaN if it has none, or if the counter has overflowed. */
export function positionOf(key: string): number {
  const position = Number(SEQUENCE.exec(key)?.[0]);
  return position >= 0 && position < MAX_SEQUENCE ? position : Number.NaN;
}

/** The children of a lock that are claims, in no order. */
export function claimsOf(keys: readonly string[]): Claim[] {
  return keys.filter((key) => SEQUENCE.test(key)).map((key) => claimOf(key, positionOf(key)));
}

/** A lock's queue, as the session's server has it. */
export async function readQueue(session: ZookeeperSession, path: string): Promise<Claim[]> {
  return queueOf(session, path, (await session.call(zk.getChildren(path), zk.Code.noNode)) ?? []);
}

/** The claims among a lock's children, in order. */
export async function queueOf(session: ZookeeperSession, path: string, keys: readonly string[]): Promise<Claim[]> {
  const claims = claimsOf(keys);
  if (!claims.some(({ position }) => Number.isNaN(position))) return claims.sort((a, b) => a.position - b.position);

  // After 2^31 claims the numbers repeat and go negative, and only the zxids tell the order.
  const stats = await session.readAll(claims.map(({ key }) => zk.getData(`${path}/${key}`)));
  return claims
    .map((claim, index) => ({ claim, zxid: stats[index]?.czxid ?? 0 }))
    .filter(({ zxid }) => zxid > 0)
    .sort((a, b) => a.zxid - b.zxid)
    .map(({ claim }) => claim);
}

/** A write that changes no data. It succeeds only with a quorum, and its `mtime` is the leader's clock. */
export function quorumWrite(session: ZookeeperSession, layout: Layout): Promise<zk.Stat> {
  return session.call(zk.setData(layout.due, ''));
}
