import type { Mode } from '../../store/admission.js';
import type { ClaimRequest, Outcome } from '../../store/contract.js';
import type { ClaimResult } from '../redis/protocol.js';
import type { Batch } from './batch.js';
import type { ClaimUpdate, NodeRequest } from './node.js';
import { ALL_NODES, countNodes, type NodeSet } from './quorum.js';

export const ABSENT: ClaimResult = { state: 'retry', value: 0 };

/** A claim's part in an `add` or `check`. */
interface Attempt {
  readonly batch: Batch<Claim>;
  readonly index: number;
  /** Nodes that have answered since it began. */
  answered: NodeSet;
  /** By node, where the last answer was `busy`. */
  refusals: (ClaimResult | undefined)[] | undefined;
}

/** What a semaphore's claim knows from `countHolders`. */
interface Count {
  isRequested: boolean;
  /** The grants that a passed count covers, and those that the running count would. */
  counted: NodeSet;
  counting: NodeSet;
  /** The grants that it already had at their node's last renewal. */
  aged: NodeSet;
  /** Set while there are too many possible holders: how many of them have later tickets. */
  laterRivals: number | undefined;
}

/**
 * One claim, and what this client knows of it on each node. A `node` is an index.
 *
 * Only the claim's own client takes it off a live session, by removing it or by yielding, and it stops counting the
 * grant first. So a grant that it counts is really there, or was forgotten by a node that is now in grace.
 *
 * Each field costs 8 bytes for every held lock, so what few claims need is kept in records of its own.
 */
export class Claim implements NodeRequest {
  request: ClaimRequest;
  readonly ticket: number;
  readonly count: Count | undefined;
  state: 'pending' | 'held' | 'removed' = 'pending';
  /** Its holder has been told of a loss. The claim stays `held` on the nodes until the holder has stopped. */
  isLost = false;
  /** It still spreads, so that a majority can record the revocation, but is not reclaimed. */
  isRevoked = false;
  /** It is being detached or adopted. No node is sent an add or a check for it meanwhile. */
  isMoving = false;
  /** The token that the nodes are asked to agree on, and once held the one that they did. It only rises. */
  token = 0;
  /** By node, the last detached lease that it was found to wait for. */
  detachedBlockers: Map<number, string> | undefined;

  /** Nodes that may have the claim, that are known to, and that have granted it. */
  #sent: NodeSet = 0;
  #present: NodeSet = 0;
  #granted: NodeSet = 0;
  /** Nodes with a call in flight, and those of them that need another. One call at a time keeps answers in order. */
  #inFlight: NodeSet = 0;
  #callAgain: NodeSet = 0;
  /** Nodes where a call failed, and so may still arrive, even if the claim is present. */
  #failed: NodeSet = 0;
  #attempt: Attempt | undefined;
  /** By node, the token of its grant. Undefined while all equal `token`, which is usual. */
  #tokens: number[] | undefined;
  #yieldedUpTo: number[] | undefined;

  constructor(request: ClaimRequest, ticket: number) {
    this.request = request;
    this.ticket = ticket;
    if (request.limit > 0)
      this.count = { isRequested: false, counted: 0, counting: 0, aged: 0, laterRivals: undefined };
  }

  get seq(): number {
    return this.request.seq;
  }

  get name(): string {
    return this.request.name;
  }

  get mode(): Mode {
    return this.request.mode;
  }

  get limit(): number {
    return this.request.limit;
  }

  get weight(): number {
    return this.request.weight;
  }

  get memo(): string {
    return this.request.memo;
  }

  get isDetachable(): boolean {
    return this.request.isDetachable;
  }

  /** A holder queues on the nodes that lack it, so that it survives more failures. */
  get mayQueue(): boolean {
    return this.request.mayQueue || this.state === 'held';
  }

  /** The `add` or `check` that awaits its outcome. */
  get batch(): Batch<Claim> | undefined {
    return this.#attempt?.batch;
  }

  get refusals(): ClaimResult[] {
    return this.#attempt?.refusals?.filter((refusal) => refusal !== undefined) ?? [];
  }

  grants(among = ALL_NODES): number {
    return countNodes(this.#granted & among);
  }

  /** The grants that count towards a quorum: for a semaphore, only those that a count of its holders covers. */
  votes(among = ALL_NODES): number {
    return countNodes((this.count?.counted ?? this.#granted) & among);
  }

  /** The votes whose token is `token`. */
  agreeingVotes(among: NodeSet): number {
    const agreeing = this.#tokens?.reduce((set, token, node) => (token === this.token ? set | (1 << node) : set), 0);
    return this.votes(among & (agreeing ?? ALL_NODES));
  }

  get answers(): number {
    return countNodes(this.#answered);
  }

  /** How many of the nodes that have answered have the claim. */
  get copies(): number {
    return countNodes(this.#answered & this.#present);
  }

  get isAskingAgain(): boolean {
    return (this.#answered & this.#inFlight) !== 0;
  }

  get queuedNodes(): number {
    return countNodes(this.#present & ~this.#granted);
  }

  get needsRecount(): boolean {
    return this.count !== undefined && !this.count.isRequested && this.#granted !== this.count.counted;
  }

  get grantsBeingCounted(): number {
    return countNodes(this.count?.counting ?? 0);
  }

  wasSentTo(node: number): boolean {
    return has(this.#sent, node);
  }

  isPresentOn(node: number): boolean {
    return has(this.#present, node);
  }

  isQueuedOn(node: number): boolean {
    return has(this.#present & ~this.#granted, node);
  }

  /**
   * Whether a renewal must make up for something that the node may have missed. A call in flight will show that, and a
   * waiter has checks of its own.
   */
  isOutOfSyncWith(node: number): boolean {
    if (this.isLost || (this.state === 'held' && this.isSpreadTo(node))) return false;
    if (has(this.#failed, node) || this.#yieldedUpTo?.[node]) return true;
    if (this.isInFlightTo(node)) return false;
    const isAwaited = this.#attempt !== undefined && !has(this.#answered, node);
    return isAwaited || this.state === 'held' || !this.isQueuedOn(node);
  }

  isGrantedBy(node: number): boolean {
    return has(this.#granted, node);
  }

  /** Whether the node has granted it with its token. */
  isSpreadTo(node: number): boolean {
    return this.isGrantedBy(node) && !this.disagrees(node);
  }

  /** Whether the claim holds with this node's vote. Any other claim could displace a vote that a rival still counts. */
  mayReclaimOn(node: number): boolean {
    return this.state === 'held' && !this.isLost && !this.isRevoked && this.votes(1 << node) > 0;
  }

  isInFlightTo(node: number): boolean {
    return has(this.#inFlight, node);
  }

  mayArriveLateAt(node: number): boolean {
    return has(this.#failed, node);
  }

  /** Whether a node's grant has another token than the one to agree on. */
  disagrees(node: number): boolean {
    const token = this.#tokenAt(node);
    return this.isGrantedBy(node) && (this.state === 'held' ? token !== this.token : token < this.token);
  }

  /** What a `check` should change on a node. */
  updateFor(node: number): ClaimUpdate {
    const { seq, name, token } = this;
    if (this.disagrees(node)) return { seq, name, token };
    if (this.isGrantedBy(node)) return { seq, name };
    return { seq, name, yieldUpTo: this.#yieldedUpTo?.[node] ?? 0, isHeld: this.state === 'held' };
  }

  join(batch: Batch<Claim>, index: number): void {
    this.#attempt = { batch, index, answered: 0, refusals: undefined };
  }

  settle(outcome: Outcome): void {
    this.#attempt?.batch.settle(this.#attempt.index, outcome);
    this.#attempt = undefined;
  }

  /** False if a call is already in flight. `endCall` then asks for another. */
  beginCall(node: number): boolean {
    const isFirst = !this.isInFlightTo(node);
    if (!isFirst) this.#callAgain |= 1 << node;
    this.#inFlight |= 1 << node;
    this.#sent |= 1 << node;
    return isFirst;
  }

  /** True if another call is wanted. */
  endCall(node: number, hasFailed: boolean): boolean {
    const isWantedAgain = has(this.#callAgain, node);
    this.#inFlight &= ~(1 << node);
    this.#callAgain &= ~(1 << node);
    if (hasFailed) this.#failed |= 1 << node;
    return isWantedAgain;
  }

  /** Records a node's answer or notice. A notice can overtake an answer, so `queued` does not undo a grant. */
  record(node: number, result: ClaimResult): void {
    const { state, value } = result;
    const attempt = this.#attempt;
    if (attempt) {
      attempt.answered |= 1 << node;
      if (state === 'busy') attempt.refusals ??= [];
      if (attempt.refusals) attempt.refusals[node] = state === 'busy' ? result : undefined;
    }
    if (state === 'held' || state === 'contested') this.#recordGrant(node, value);
    else if (state === 'queued') this.#present |= 1 << node;
    else this.#recordAbsence(node);
  }

  /** Whatever its answers say, the node may have the claim, or may yet get it. */
  recordUncertainCall(node: number): void {
    this.#sent |= 1 << node;
    this.#failed |= 1 << node;
  }

  /** A vote stands until its reclaim is answered. */
  sessionEnded(node: number): void {
    if (!this.mayReclaimOn(node)) this.record(node, ABSENT);
    this.#inFlight &= ~(1 << node);
    if (this.#attempt) this.#attempt.answered &= ~(1 << node);
  }

  /** Gives a grant back: stops counting it, and any token that a call in flight may give it. */
  yieldAt(node: number): void {
    this.#yieldedUpTo ??= [];
    this.#yieldedUpTo[node] = Math.max(this.#tokenAt(node), this.token);
    this.#dropGrant(node);
  }

  /**
   * Call at each of the node's renewals. Where limits differ, a node can grant a claim and then an earlier ticket, though
   * it would not in the other order. The two can then keep each other out, and no waiter contests either. So a semaphore
   * claim that has not entered within a whole renewal yields, and the node takes it again in ticket order.
   */
  yieldIfStuck(node: number): void {
    if (this.state !== 'pending' || !this.count) return;
    if (has(this.count.aged, node)) this.yieldAt(node);
    else this.count.aged |= this.#granted & (1 << node);
  }

  /**
   * A node's token starts above that of every earlier grant of the name there, and until the claim is held it only
   * rises. So when a quorum has one token, it is above every earlier holder's, and every later quorum will see it.
   */
  adoptHighestToken(): void {
    this.#tokens?.forEach((token, node) => {
      if (this.isGrantedBy(node)) this.token = Math.max(this.token, token);
    });
  }

  /** A count covers only the grants that precede it. Later ones need a recount. */
  beginCount(): void {
    if (this.count) this.count.counting = this.#granted;
  }

  endCount(hasPassed: boolean): void {
    const { count } = this;
    if (!count) return;
    if (hasPassed) count.counted |= count.counting;
    count.counting = 0;
    count.isRequested = false;
    count.laterRivals = undefined;
  }

  #recordGrant(node: number, token: number): void {
    this.#present |= 1 << node;
    // Ignore a stale result: for a grant that was yielded, or a token that has since been raised. Once the claim is
    // held, its token is fixed, and a node's may be set back to it.
    const isFixed = this.state === 'held' && this.isGrantedBy(node);
    const known = this.isGrantedBy(node) ? this.#tokenAt(node) : this.#yieldedUpTo?.[node];
    if (!isFixed && token <= (known ?? 0)) return;
    this.#granted |= 1 << node;
    this.token ||= token;
    if (token !== this.token) this.#tokens ??= new Array<number>(32 - Math.clz32(this.#granted)).fill(this.token);
    if (this.#tokens) this.#tokens[node] = token;
  }

  #recordAbsence(node: number): void {
    this.#dropGrant(node);
    this.#sent &= ~(1 << node);
    this.#present &= ~(1 << node);
    if (this.#yieldedUpTo) this.#yieldedUpTo[node] = 0;
  }

  #dropGrant(node: number): void {
    this.#granted &= ~(1 << node);
    if (!this.count) return;
    this.count.counted &= ~(1 << node);
    this.count.counting &= ~(1 << node);
    this.count.aged &= ~(1 << node);
  }

  get #answered(): NodeSet {
    return this.#attempt?.answered ?? 0;
  }

  #tokenAt(node: number): number {
    return this.#tokens?.[node] ?? this.token;
  }
}

function has(nodes: NodeSet, node: number): boolean {
  return (nodes & (1 << node)) !== 0;
}
