import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { ClaimRequest } from '../../../store/contract.js';

/**
 * When a session ends, the server writes the paths of all its nodes into one transaction, and a transaction much over
 * 1 MiB stops followers from following and servers from restarting. So no session gets more than this.
 */
const SESSION_BYTES = 1_000_000;
/** An upper bound on what a claim's key and length prefix add to its lock's path. */
const KEY_BYTES = 80;

interface PooledSession {
  readonly session: ZookeeperSession;
  /** The bytes of each claim, by `seq`. */
  readonly sizes: Map<number, number>;
  bytes: number;
}

/** The sessions of one lease, and the claims in each. A second session is needed only at about ten thousand claims. */
export class SessionPool {
  readonly first: ZookeeperSession;
  readonly #open: () => ZookeeperSession;
  readonly #pool: PooledSession[] = [];

  constructor(open: () => ZookeeperSession) {
    this.#open = open;
    this.first = this.#addSession().session;
  }

  all(): ZookeeperSession[] {
    return this.#pool.map(({ session }) => session);
  }

  /** Finds one session with room for all the requests. `paths` are those of their locks. */
  assign(requests: readonly ClaimRequest[], paths: readonly string[]): ZookeeperSession {
    const sizes = paths.map((path) => Buffer.byteLength(path) + KEY_BYTES);
    const bytes = sizes.reduce((sum, size) => sum + size);
    const pooled = this.#pool.find((pooled) => pooled.bytes + bytes <= SESSION_BYTES) ?? this.#addSession();
    pooled.bytes += bytes;
    for (const [index, { seq }] of requests.entries()) pooled.sizes.set(seq, sizes[index] as number);
    return pooled.session;
  }

  /** Undefined if the request was never sent, or is known to have left no node. */
  of({ seq }: Pick<ClaimRequest, 'seq'>): ZookeeperSession | undefined {
    return this.#pool.find(({ sizes }) => sizes.has(seq))?.session;
  }

  unassign({ seq }: ClaimRequest): void {
    for (const pooled of this.#pool) {
      pooled.bytes -= pooled.sizes.get(seq) ?? 0;
      pooled.sizes.delete(seq);
    }
  }

  /** Removes the last session from the pool if it is unused. The caller closes it. */
  takeSpare(): ZookeeperSession | undefined {
    return this.#pool.length > 1 && this.#pool.at(-1)?.bytes === 0 ? this.#pool.pop()?.session : undefined;
  }

  #addSession(): PooledSession {
    const pooled = { session: this.#open(), sizes: new Map(), bytes: 0 };
    this.#pool.push(pooled);
    return pooled;
  }
}
