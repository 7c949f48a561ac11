import type { ZookeeperSession } from '../../../clients/zookeeper/session.js';
import type { ClaimRequest } from '../../../store/contract.js';

/**
 * When a session ends, the server writes the paths of all its nodes into one transaction, and a transaction much over
 * 1 MiB stops followers from following and servers from restarting. So no session gets more than this.
 */
const SESSION_BYTES = 1_000_000;
/** The most that a claim's key and its length add to its lock's path. */
const KEY_BYTES = 80;

interface Load {
  readonly session: ZookeeperSession;
  /** By `seq`. */
  readonly sizes: Map<number, number>;
  bytes: number;
}

/** The sessions of one lease, and which has each claim. There is a second only with some ten thousand claims. */
export class Sessions {
  readonly first: ZookeeperSession;
  readonly #open: () => ZookeeperSession;
  readonly #loads: Load[] = [];

  constructor(open: () => ZookeeperSession) {
    this.#open = open;
    this.first = this.#addLoad().session;
  }

  all(): ZookeeperSession[] {
    return this.#loads.map(({ session }) => session);
  }

  /** Finds one session with room for all the asks. `paths` are those of their locks. */
  assign(asks: readonly ClaimRequest[], paths: readonly string[]): ZookeeperSession {
    const sizes = paths.map((path) => Buffer.byteLength(path) + KEY_BYTES);
    const bytes = sizes.reduce((sum, size) => sum + size);
    const load = this.#loads.find((load) => load.bytes + bytes <= SESSION_BYTES) ?? this.#addLoad();
    load.bytes += bytes;
    for (const [index, { seq }] of asks.entries()) load.sizes.set(seq, sizes[index] as number);
    return load.session;
  }

  /** Undefined if the ask was never sent, or is known to have left nothing. */
  of({ seq }: Pick<ClaimRequest, 'seq'>): ZookeeperSession | undefined {
    return this.#loads.find(({ sizes }) => sizes.has(seq))?.session;
  }

  unassign({ seq }: ClaimRequest): void {
    for (const load of this.#loads) {
      load.bytes -= load.sizes.get(seq) ?? 0;
      load.sizes.delete(seq);
    }
  }

  /** Takes out the last session if it is no longer needed, for the caller to close. */
  takeSpare(): ZookeeperSession | undefined {
    return this.#loads.length > 1 && this.#loads.at(-1)?.bytes === 0 ? this.#loads.pop()?.session : undefined;
  }

  #addLoad(): Load {
    const load = { session: this.#open(), sizes: new Map(), bytes: 0 };
    this.#loads.push(load);
    return load;
  }
}
