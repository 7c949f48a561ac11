import type { StoreClient } from '../session/client.js';
import type { Mode } from '../store/admission.js';
import type { StoredClaim } from '../store/contract.js';
import { unavailable } from '../util/retry.js';
import { sortByBytes } from '../util/text.js';
import { withTimeout } from '../util/timeout.js';

/** One holder or waiter. */
export interface Claim {
  /** A holder's `lock.id`. */
  id: string;
  /** The `label` of its client. */
  label: string;
  /** Its `memo`, if it gave one. */
  memo: string | undefined;
  /** The mode that it asked for. */
  mode: Mode;
  /** When it asked for the lock. */
  since: Date;
  /** Set for holders. */
  token: number | undefined;
}

/** Who holds a lock, and who waits for it, in order. */
export interface LockState {
  /** The lock's name. */
  name: string;
  /** Empty if the lock is free. */
  holders: Claim[];
  /** The next in line comes first. */
  waiters: Claim[];
}

function record(state: LockState, { id, label, memo, mode, since, token }: StoredClaim): void {
  const claim = { id, label, memo: memo || undefined, mode, since: new Date(since), token };
  (token === undefined ? state.waiters : state.holders).push(claim);
}

export async function inspect(client: StoreClient, name: string): Promise<LockState> {
  const state: LockState = { name, holders: [], waiters: [] };
  for (const claim of await client.query((connection) => connection.read(name, Infinity))) record(state, claim);
  return state;
}

export async function list(client: StoreClient, prefix: string): Promise<LockState[]> {
  const states = new Map<string, LockState>();
  // Each page has its own timeout, so a long listing does not fail.
  let { pages, page } = await client.query(async (connection) => {
    const pages = connection.list(prefix)[Symbol.asyncIterator]();
    return { pages, page: await pages.next() };
  });
  while (!page.done) {
    for (const claim of page.value) {
      const state = states.get(claim.name) ?? { name: claim.name, holders: [], waiters: [] };
      states.set(claim.name, state);
      record(state, claim);
    }
    page = await withTimeout(pages.next(), { keepAlive: true }).catch((error: unknown) => {
      throw unavailable(client.kind, error);
    });
  }
  return sortByBytes(states.values(), ({ name }) => name);
}
