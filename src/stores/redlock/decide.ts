import type { Outcome } from '../../store/contract.js';
import type { Claim } from './claim.js';
import type { NodeSet } from './quorum.js';

/** How long to wait for nodes that lag behind a quorum, or that still have a claim which is being removed. */
const STRAGGLER_TICKS = 8;
/** The longest that a try-lock waits for later rivals to give up. */
const RIVAL_TICKS = 100;

export interface Situation {
  readonly nodes: number;
  readonly quorum: number;
  /** The nodes that must keep the lease until the client's deadline. Only their grants can start a hold. */
  readonly renewed: NodeSet;
  /** Nodes whose votes do not count, because the claim vanished from them. */
  readonly vanished: NodeSet;
  /** A node that grants the claim has just reported that an earlier ticket waits there. */
  readonly isContested: boolean;
}

/** `queue` tells the caller that the claim is a waiter. An outcome refuses the claim. */
export type Decision = 'hold' | 'lose' | 'recount' | 'queue' | 'yield' | 'wait' | Outcome;

/** The next step for a claim. It changes nothing, and reads no clock. */
export function decide(claim: Claim, situation: Situation): Decision {
  const { quorum, renewed, vanished, isContested } = situation;
  if (claim.state === 'removed') return 'wait';
  if (claim.state === 'held' && !claim.isLost && claim.votes(~vanished) < quorum) return 'lose';
  if (claim.needsRecount && claim.grants() >= quorum) return 'recount';
  if (claim.state === 'held' || claim.isMoving) return 'wait';
  if (claim.agreeingVotes(renewed) >= quorum) return 'hold';
  const answer = claim.batch && answerToCaller(claim, claim.batch.ticks, situation);
  // Every node orders waiters alike, so if all but holders yield, the earliest claim gathers a quorum.
  return answer ?? (isContested ? 'yield' : 'wait');
}

/** What an `add` or `check` should say of a claim that is not held, or undefined if it is too early to tell. */
function answerToCaller(claim: Claim, ticks: number, situation: Situation): Decision | undefined {
  const { quorum } = situation;
  if (claim.answers < quorum) return undefined;
  const isLate = ticks >= STRAGGLER_TICKS;
  if (claim.mayQueue) return claim.copies >= quorum && (isLate || claim.grants() < quorum) ? 'queue' : undefined;
  if (!isLate && mayMeetLeftover(claim, quorum)) return undefined;
  return isBusy(claim, ticks, situation) ? busyOrSuspect(claim, isLate, situation) : undefined;
}

/** A detached claim that no quorum has shown may be a leftover, which takes a moment to find out and remove. */
function mayMeetLeftover({ detachedBlockers }: Claim, quorum: number): boolean {
  if (!detachedBlockers) return false;
  const ids = [...detachedBlockers.values()];
  return ids.every((id) => ids.filter((other) => other === id).length < quorum);
}

/** A refusal is not final if evicting the blockers that look dead would leave a quorum for the claim. */
function busyOrSuspect(claim: Claim, isLate: boolean, { nodes, quorum }: Situation): Outcome | undefined {
  const suspects = claim.refusals.filter(({ isSuspect }) => isSuspect).length;
  if (suspects === 0) return { state: 'busy' };
  const shortBy = quorum - claim.copies - suspects;
  if (shortBy <= 0) return { state: 'suspect' };
  return isLate || nodes - claim.answers < shortBy ? { state: 'busy' } : undefined;
}

/** When try-locks split the nodes, the later ones give up first and the earliest keeps its grants, so that one wins. */
function isBusy(claim: Claim, ticks: number, { nodes, quorum }: Situation): boolean {
  if (claim.grants() >= quorum) {
    const laterRivals = claim.count?.laterRivals;
    return laterRivals !== undefined && ticks >= Math.min((2 + laterRivals) * STRAGGLER_TICKS, RIVAL_TICKS);
  }
  const busy = claim.refusals;
  const behindEarlier = busy.filter(({ later }) => !later).length + claim.queuedNodes;
  const rivalHasQuorum = busy.some(({ value }) => busy.filter((other) => other.value === value).length >= quorum);
  if (rivalHasQuorum || behindEarlier > nodes - quorum) return true;
  if (behindEarlier + busy.length === 0) return false;
  if (ticks >= RIVAL_TICKS) return true;
  // A call in flight may be the one that wins, and a rival may already have given up because of it.
  if (claim.isAskingAgain) return false;
  const laterRivals = behindEarlier > 0 ? 0 : Math.min(...busy.map(({ later = 0 }) => later));
  return laterRivals < Math.max(claim.limit, 1) && ticks >= (1 + 4 * laterRivals) * STRAGGLER_TICKS;
}
