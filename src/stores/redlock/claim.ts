import type { Mode } from '../../store/admission.js';
import type { ClaimRequest } from '../../store/contract.js';
import type { Batch } from './batch.js';
import type { ClaimUpdate, NodeRequest, NodeResult } from './node.js';

/**
 * One claim, and what this client knows of it on each node. Sets of nodes are bit masks.
 *
 * Only the claim's own client takes it off a live session, by removing it or by yielding, and it stops counting the
 * grant first. So a grant that it counts is really there.
 */
export class Claim implements NodeRequest {
  readonly seq: number;
  readonly name: string;
  readonly mode: Mode;
  readonly limit: number;
  readonly memo: string;
  readonly ticket: number;
  mayQueue: boolean;
  stage: 'asking' | 'held' | 'removed' = 'asking';
  /** It was held, and its holder has been told that it no longer is. */
  isLost = false;
  /** The token that the nodes are asked to agree on, and once held the one that they did. It only rises. */
  token = 0;

  /** Nodes that may have the claim, and nodes known to. */
  sent = 0;
  present = 0;
  granted = 0;
  /** A semaphore's grants count only once a census has passed that began after them. */
  certified = 0;
  beingCertified = 0;
  isInCensus = false;
  /** Set while the census finds too many possible holders: how many of them have later tickets. */
  laterInCrowd: number | undefined;
  /** Nodes with a call under way, and those of them that need another. One call at a time keeps answers in order. */
  calling = 0;
  again = 0;
  /** Nodes where a call failed, and so may arrive yet. That the claim is present does not show that it has. */
  unanswered = 0;
  /** Nodes that have answered in this round. */
  heard = 0;
  round: Batch | undefined;
  /** The claim's place in its round. */
  place = 0;
  /** By node, where the last answer was `busy` or `mismatch`. */
  refusals: (NodeResult | undefined)[] | undefined;
  /** Each node's token, where `granted`. Undefined for as long as all are `token`, which is usual. */
  #tokens: number[] | undefined;
  #yieldedUpTo: number[] | undefined;

  constructor({ seq, name, mode, limit, memo, mayQueue: queue }: ClaimRequest, ticket: number) {
    this.seq = seq;
    this.name = name;
    this.mode = mode;
    this.limit = limit;
    this.memo = memo;
    this.mayQueue = queue;
    this.ticket = ticket;
  }

  /** The grants that count towards a quorum. */
  get votes(): number {
    return this.limit > 0 ? this.certified : this.granted;
  }

  /** Takes in a node's answer. A wake-up can overtake an answer, so `queued` does not undo a grant. */
  record(node: number, verdict: NodeResult): void {
    const { state, value } = verdict;
    if (state === 'retry' || state === 'busy' || state === 'mismatch') {
      this.forget(node);
      this.refusals ??= [];
      this.refusals[node] = state === 'retry' ? undefined : verdict;
      return;
    }
    if (this.refusals) this.refusals[node] = undefined;
    this.present |= 1 << node;
    if (state === 'queued') return;
    // News of a grant that was given back, or of a token that has been raised since.
    const isSettled = this.stage === 'held' && this.isGrantedBy(node);
    const known = this.isGrantedBy(node) ? this.#tokenAt(node) : this.#yieldedUpTo?.[node];
    if (!isSettled && value <= (known ?? 0)) return;
    this.granted |= 1 << node;
    this.token ||= value;
    if (value !== this.token) this.#tokens ??= new Array<number>(32 - Math.clz32(this.granted)).fill(this.token);
    if (this.#tokens) this.#tokens[node] = value;
  }

  isGrantedBy(node: number): boolean {
    return (this.granted & (1 << node)) !== 0;
  }

  /** Stops counting a node's grant, and any token that a call under way may give it. */
  yieldAt(node: number): void {
    this.#yieldedUpTo ??= [];
    this.#yieldedUpTo[node] = Math.max(this.#tokenAt(node), this.token);
    this.#uncount(node);
  }

  /** The node does not have the claim. */
  forget(node: number): void {
    this.#uncount(node);
    this.sent &= ~(1 << node);
    this.present &= ~(1 << node);
    if (this.#yieldedUpTo) this.#yieldedUpTo[node] = 0;
  }

  /** Whether a node's grant has another token than the one to agree on. */
  disagrees(node: number): boolean {
    const token = this.#tokenAt(node);
    return this.isGrantedBy(node) && (this.stage === 'held' ? token !== this.token : token < this.token);
  }

  amendment(node: number): ClaimUpdate {
    const { seq, name, token } = this;
    if (this.disagrees(node)) return { seq, name, token };
    if (this.isGrantedBy(node)) return { seq, name };
    return { seq, name, yieldUpTo: this.#yieldedUpTo?.[node] ?? 0, isHeld: this.stage === 'held' };
  }

  /**
   * Settles on the highest token among the grants, and gives the nodes that have it.
   *
   * A node's token starts above that of every earlier grant of the name there, and until the claim is held it only
   * rises. So when a quorum has one token, it is above every earlier holder's, and every later quorum will see it.
   */
  agree(): number {
    const tokens = this.#tokens;
    if (!tokens) return this.granted;
    let agreeing = 0;
    for (let node = 0; node < tokens.length; node++) {
      const token = this.isGrantedBy(node) ? (tokens[node] as number) : 0;
      if (token > this.token) {
        this.token = token;
        agreeing = 0;
      }
      if (token > 0 && token === this.token) agreeing |= 1 << node;
    }
    return agreeing;
  }

  #tokenAt(node: number): number {
    return this.#tokens?.[node] ?? this.token;
  }

  #uncount(node: number): void {
    const others = ~(1 << node);
    this.granted &= others;
    this.certified &= others;
    this.beingCertified &= others;
  }
}
