import { LockError } from '../../errors.js';
import { reasonOf } from '../../util/text.js';
import { withTimeout } from '../../util/timeout.js';

const PATIENCE_STEPS = 5;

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

/** Like `firstOf`, but with the results of the others too, if they follow within `patienceMs`. */
export async function quorumAndStragglers<T>(
  quorum: number,
  calls: readonly Promise<T>[],
  patienceMs: number,
): Promise<T[]> {
  const results: T[] = [];
  const all = Promise.allSettled(calls.map(async (call) => results.push(await call)));
  await firstQuorum(quorum, calls);
  // In steps, so that one blocked turn of the event loop does not use up the time. In few, so that slow turns do not
  // stretch it past the caller's deadline.
  for (let step = 0; step < PATIENCE_STEPS; step++) {
    if (!(await isPendingAfter(all, patienceMs / PATIENCE_STEPS))) break;
  }
  return [...results];
}

/**
 * Waits until a quorum is rid of some claims. A node with no vote is rid of them at once, but the next holder needs
 * nodes that vote, so it counts only when there are too few of those.
 */
export function removeFromQuorum<Member extends { readonly isReady: boolean }>(
  quorum: number,
  members: readonly Member[],
  clear: (member: Member) => Promise<unknown>,
): Promise<unknown> {
  const hasVoters = members.filter(({ isReady }) => isReady).length >= quorum;
  const calls = members.map((member) => (member.isReady || !hasVoters ? clear(member) : clear(member).then(noVote)));
  return firstQuorum(quorum, calls);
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

/** It is final, as for refused credentials, only if each of the failures that spoil the quorum is. */
export function noQuorum(errors: readonly unknown[], nodes: number): unknown {
  if (errors.length > 0 && errors.every((error) => error instanceof LockError)) return errors[0];
  const reasons = [...new Set(errors.map(reasonOf))].join('; ');
  return new Error(`${errors.length} of its ${nodes} nodes failed, which leaves no majority (${reasons})`);
}

/** How many nodes a set has. A set of nodes is a bit mask. */
export function countNodes(nodes: number): number {
  let size = 0;
  for (let rest = nodes; rest !== 0; rest &= rest - 1) size++;
  return size;
}

export const MAX_NODES = 30;
