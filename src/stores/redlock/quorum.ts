import { LockUsageError } from '../../errors.js';
import { isFatal } from '../../util/retry.js';
import { reasonOf } from '../../util/text.js';
import { withTimeout } from '../../util/timeout.js';
import type { Node } from './node.js';

/** A bit mask, with one bit for each node's index. */
export type NodeSet = number;
export const ALL_NODES: NodeSet = ~0;
export const MAX_NODES = 30;

/** How long to wait for the other nodes once a quorum has answered, where more answers give a better result. */
export const STRAGGLER_MS = 50;
/** The same, for a call that a client makes once. */
export const LONG_STRAGGLER_MS = 500;
const WAIT_STEPS = 5;

export function quorumOf(nodes: number): number {
  return Math.floor(nodes / 2) + 1;
}

/** The first `quorum` results. Rejects as soon as there cannot be that many. */
export function firstQuorum<T>(quorum: number, calls: readonly Promise<T>[]): Promise<T[]> {
  return new Promise((resolve, reject) => {
    const results: T[] = [];
    const errors: unknown[] = [];
    for (const call of calls) {
      call.then(
        (result) => {
          if (results.push(result) === quorum) resolve([...results]);
        },
        (error: unknown) => {
          if (errors.push(error) === calls.length - quorum + 1) reject(noQuorum(errors, calls.length));
        },
      );
    }
  });
}

/** Like `firstQuorum`, but with the results of the others too, if they follow within `waitMs`. */
export async function quorumAndStragglers<T>(quorum: number, calls: Promise<T>[], waitMs = STRAGGLER_MS): Promise<T[]> {
  const results: T[] = [];
  const all = Promise.allSettled(calls.map(async (call) => results.push(await call)));
  await firstQuorum(quorum, calls);
  await stragglers(all, waitMs);
  return [...results];
}

/** Waits up to `waitMs` for `all`. */
export async function stragglers(all: Promise<unknown>, waitMs = STRAGGLER_MS): Promise<void> {
  // Wait in steps, so that one stall of the event loop does not use up the time. Keep them few, so that a slow event
  // loop does not stretch the wait past the caller's deadline.
  for (let step = 0; step < WAIT_STEPS; step++) {
    if (!(await isPendingAfter(all, waitMs / WAIT_STEPS))) break;
  }
}

export function noVote(): never {
  throw new Error('a node is not ready');
}

export function isPendingAfter(call: Promise<unknown>, ms: number): Promise<boolean> {
  return withTimeout(call, { ms }).then(
    () => false,
    () => true,
  );
}

/** The error is fatal, as for refused credentials, only if every node's failure is. */
export function noQuorum(errors: readonly unknown[], nodes: number): unknown {
  if (errors.length > 0 && errors.every(isFatal)) return errors[0];
  const reasons = [...new Set(errors.map(reasonOf))].join('; ');
  return new Error(`${errors.length} of its ${nodes} nodes failed, which leaves no majority (${reasons})`);
}

export function listedTwice(one: Node, other: Node): LockUsageError {
  return new LockUsageError(
    `The Redlock nodes ${one.address} and ${other.address} are one server, which would get two votes. List each once.`,
  );
}

export function countNodes(nodes: NodeSet): number {
  let size = 0;
  for (let rest = nodes; rest !== 0; rest &= rest - 1) size++;
  return size;
}

/** `n` counts from 1. The default gives the median, or the lower of two. */
export function nthSmallest(values: readonly number[], n = Math.ceil(values.length / 2)): number {
  return values.toSorted((a, b) => a - b)[n - 1] as number;
}
