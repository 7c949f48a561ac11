import * as zk from '../../../clients/zookeeper/requests.js';
import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { ClaimRequest, DetachedLease, DetachResult, HeldClaim, Holder } from '../../../store/contract.js';
import { KeyedClaim } from '../own-claim.js';
import type { OwnClaim } from '../queues.js';
import { detachedRecordOf, type Owner, ownershipIn, recordOf } from '../records.js';
import { isDetachableKey } from '../tags.js';
import { type ClaimNode, type Evictor, entryOf } from './evictor.js';
import { keyPrefixOf, type Layout, positionOf, readQueue } from './layout.js';

/** The detachable claim that holds a name with this token, as the session's server has it. */
export async function readDetachable(
  session: ZookeeperSession,
  layout: Layout,
  { name, token }: Pick<Holder, 'name' | 'token'>,
): Promise<(ClaimNode & { readonly key: string }) | undefined> {
  const [first] = await readQueue(session, layout.lock(name));
  if (!first || !isDetachableKey(first.key)) return undefined;
  const path = `${layout.lock(name)}/${first.key}`;
  const node = await session.call(zk.getData(path), zk.Code.noNode);
  return node?.czxid === token ? { ...node, path, key: first.key } : undefined;
}

/**
 * A lease's writes to its detachable claims. A node cannot change its session, and must keep its place, so such a claim
 * is persistent. An ephemeral owner node stands in for it: that is created and deleted in the same transactions that
 * give the claim to the lease and take it away. So a write that needs the owner node cannot affect a claim that has moved.
 */
export class Detachables {
  readonly #owner: Owner;
  readonly #layout: Layout;
  readonly #evictor: Evictor;

  constructor(owner: Owner, layout: Layout, evictor: Evictor) {
    this.#owner = owner;
    this.#layout = layout;
    this.#evictor = evictor;
  }

  ownerPath({ seq }: ClaimRequest): string {
    return this.#layout.owner(this.#owner.id, seq);
  }

  /** For one transaction. The claim comes first. */
  create(request: ClaimRequest): zk.Request<unknown>[] {
    const { acl } = this.#layout;
    const path = `${this.#layout.lock(request.name)}/${keyPrefixOf(this.#owner.id, request)}`;
    return [
      zk.create(path, 'persistentSequential', acl, recordOf(this.#owner, request)),
      zk.create(this.ownerPath(request), 'ephemeral', acl),
      zk.create(entryOf(this.#layout, path), 'persistent', acl),
    ];
  }

  /** Undefined if the lock has no node. */
  async append(session: ZookeeperSession, request: ClaimRequest): Promise<Partial<zk.Created> | undefined> {
    // A transaction does not give its zxid, but the nodes that it created have it.
    const [created, owner] = await Promise.all([
      session.call(zk.multi(this.create(request)), zk.Code.noNode),
      session.call(zk.exists(this.ownerPath(request)), zk.Code.noNode),
    ]);
    return created && { ...owner, ...created[0] };
  }

  async remove(session: ZookeeperSession, { request, key }: OwnClaim): Promise<void> {
    const path = `${this.#layout.lock(request.name)}/${key}`;
    const removals = [path, this.ownerPath(request), entryOf(this.#layout, path)].map((node) => zk.remove(node));
    if (await session.call(zk.multi(removals), zk.Code.noNode)) return;
    // It has moved or been removed, unless someone deleted one of the three by hand.
    await session.call(zk.remove(this.ownerPath(request)), zk.Code.noNode);
    await this.#evictor.evict(session, [path]);
  }

  /** For requests on one name whose keys are unknown. No earlier write of the session may still be on its way. */
  async abandon(session: ZookeeperSession, name: string, requests: readonly ClaimRequest[]): Promise<void> {
    await Promise.all(requests.map((request) => session.call(zk.remove(this.ownerPath(request)), zk.Code.noNode)));
    await this.#evictor.evictAll(session, name);
  }

  async detach(session: ZookeeperSession, { request, key }: OwnClaim, to: DetachedLease): Promise<DetachResult> {
    const path = `${this.#layout.lock(request.name)}/${key}`;
    // `revoke` writes to the owner node, which raises its version.
    const move = [
      zk.remove(this.ownerPath(request), 0),
      zk.setData(path, detachedRecordOf(this.#owner.label, request, to)),
    ];
    if (await session.call(zk.multi(move), zk.Code.noNode, zk.Code.badVersion)) return 'detached';
    return (await session.call(zk.exists(this.ownerPath(request)), zk.Code.noNode))?.version ? 'revoked' : 'gone';
  }

  /** The session must be up to date. */
  async adopt(session: ZookeeperSession, held: HeldClaim, from: string): Promise<OwnClaim | undefined> {
    const node = await readDetachable(session, this.#layout, held);
    if (!node) return undefined;
    const { owner, seq, memo, detached } = ownershipIn(node.data);
    const claim = new KeyedClaim({ ...held, memo }, node.key, positionOf(node.key), held.token);
    // Nothing is ahead of an exclusive holder.
    claim.hint = { of: node.key, ahead: [] };
    if (owner === this.#owner.id && seq === held.seq) return claim;
    if (owner !== from || !detached) return undefined;

    const [leftMs = 0] = await this.#evictor.timeLeft(session, [node]);
    const move = [
      zk.setData(node.path, recordOf(this.#owner, claim.request), node.version),
      zk.create(this.ownerPath(held), 'ephemeral', this.#layout.acl),
    ];
    if (leftMs <= 0) await this.#evictor.delete(session, node);
    else if (await session.call(zk.multi(move), zk.Code.noNode, zk.Code.badVersion)) return claim;
    // The claim has gone or moved by now, but what came first may have been an earlier try.
    return this.adopt(session, held, from);
  }
}
