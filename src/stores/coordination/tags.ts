// A tag is the part of a key that says whose claim it is and in which mode, so that a list of keys describes a queue.
// It is LEASE-NUMBER-MODE, where MODE is `x` (exclusive), `r` (shared) or `s` followed by a semaphore's limit.

import type { ModeAndLimit } from '../../store/admission.js';
import type { Claim } from './queues.js';

/** `number` is the claim's `seq` on ZooKeeper, and its key number on etcd. */
export function tagOf(leaseId: string, number: number, { mode, limit }: ModeAndLimit): string {
  return `${leaseId}-${number}-${mode === 'semaphore' ? `s${limit}` : mode === 'shared' ? 'r' : 'x'}`;
}

interface Tag extends ModeAndLimit {
  readonly leaseId: string;
  readonly number: number;
}

const TAG = /^(?:_c_)?([\da-f]{24})-(\d+)-(?:(x)|r|s(\d+))(?:$|@|-lock-)/;

/** Undefined for another library's key. */
export function parseTag(key: string): Tag | undefined {
  const [, leaseId, number, exclusive, limit] = TAG.exec(key) ?? [];
  if (leaseId === undefined) return undefined;
  const mode = exclusive ? 'exclusive' : limit ? 'semaphore' : 'shared';
  return { leaseId, number: Number(number), mode, limit: Number(limit ?? 0) };
}

/** The tag in the last part of a path, if it is one of this lease's claims. */
export function ownTag(leaseId: string, path: string): Tag | undefined {
  const tag = parseTag(path.slice(path.lastIndexOf('/') + 1));
  return tag?.leaseId === leaseId ? tag : undefined;
}

/** Another library's claim counts as exclusive, which is safe whatever its real mode is. */
export function claimOf(key: string, position: number): Claim {
  const { mode = 'exclusive', limit = 0 } = parseTag(key) ?? {};
  return { key, position, mode, limit };
}
