import type { ClaimRef, ClaimRequest, LeaseListener, Outcome } from '../../store/contract.js';
import { CLAIM_GONE } from '../../store/contract.js';
import { groupBy, pagesOf } from '../../util/collections.js';
import { ignore, SingleFlight } from '../../util/promises.js';
import { performance } from '../../util/timers.js';
import type { Database, Removal } from './database.js';
import type { Blocker, Evictor } from './evictor.js';
import { type LocalClaim, LocalQueue, type Waiter, type WaitHistory } from './local-queue.js';
import { postAdmitted, postWaiting } from './permits.js';
import type { Position, Positions } from './positions.js';
import { firstToken, isAdmitted, isAdmittedSql, MAX_UNION_TERMS, type QueueHead, readHeads } from './queue-head.js';
import { Subscription } from './subscription.js';

/** Each poll posts at most this many of a queue's waiters. */
const POSTS_PER_POLL = 500;

/** For how many names, and how long, the last wait is remembered. */
const MAX_HISTORIES = 32;
const HISTORY_MS = 1000;

/** One lease's claims that had to queue, kept until their removal. One read of a queue's head decides all on a name. */
export class Waiters {
  readonly #database: Database;
  readonly #leaseId: string;
  readonly #evictor: Evictor;
  readonly #listener: LeaseListener;
  readonly #subscription: Subscription;
  readonly #bySeq = new Map<number, Waiter>();
  readonly #queues = new Map<string, LocalQueue>();
  /** By name, oldest first. */
  readonly #histories = new Map<string, WaitHistory>();
  /** The queues for the next background refresh. */
  readonly #toRefresh = new Set<LocalQueue>();
  readonly #backgroundRefresh = new SingleFlight<unknown>();
  /** Each exclusive claim that holds, whether or not it had to queue. */
  readonly #holders = new Map<string, LocalClaim>();
  /** The name of the last claim that was appended, if another client's was ahead. Its next claim will probably queue too. */
  #lastContended: string | undefined;
  #arrivals = 0;

  constructor(database: Database, leaseId: string, evictor: Evictor, listener: LeaseListener) {
    this.#database = database;
    this.#leaseId = leaseId;
    this.#evictor = evictor;
    this.#listener = listener;
    this.#subscription = new Subscription(database.noticesFor?.(leaseId, (seq) => this.#onNotice(seq)));
  }

  queueOf(name: string): LocalQueue | undefined {
    return this.#queues.size === 0 ? undefined : this.#queues.get(name);
  }

  /** Whether a claim on the name had to queue just now. */
  wasContended(name: string): boolean {
    return name === this.#lastContended;
  }

  queuesOf(claims: readonly ClaimRef[]): LocalQueue[] {
    return [...new Set(claims.flatMap(({ name }) => this.#queues.get(name) ?? []))];
  }

  /** The highest `minToken` that is right for all these claims. A name that was taken while free has none. */
  minTokenOf(claims: readonly ClaimRef[]): number {
    return Math.min(...claims.map(({ name }) => this.queueOf(name)?.minToken ?? 0));
  }

  /** Tracks claims that have just been appended, and settles those that hold. */
  async add({ positions, heads, shortestLeaseMs }: Positions): Promise<void> {
    const behindOwn = new Set<LocalQueue>();
    for (const position of positions) {
      const waiter = this.#track(position, shortestLeaseMs);
      const { claim, token, queue } = waiter;
      if (!isAdmitted(heads.get(claim.name) as QueueHead, claim, token)) continue;
      // Earlier waiters must enter first, and this read does not show that their rows are still there.
      if (queue.waiting.size > 1) behindOwn.add(queue);
      else this.#record(waiter, 'held');
    }
    const queues = [...heads.keys()].map((name) => this.#queues.get(name) as LocalQueue);
    for (const queue of queues) queue.observe(heads.get(queue.name) as QueueHead);
    this.#subscription.afterRead(queues, false);
    if (behindOwn.size > 0) await this.refresh([...behindOwn]);
  }

  addHolder({ name, seq, mode, isDetachable }: ClaimRequest, token: number): void {
    if (mode === 'exclusive') this.#holders.set(name, this.#bySeq.get(seq) ?? { seq, token, isDetachable });
  }

  holderOf(name: string): LocalClaim | undefined {
    return this.#holders.get(name);
  }

  /** Stops tracking the claims, and has `send` delete them. The core may already have let a holder's successor in. */
  async remove<T>(claims: readonly ClaimRef[], send: (removal: Removal) => Promise<T>): Promise<T> {
    const removal = send({ seqs: claims.map(({ seq }) => seq), minToken: this.minTokenOf(claims) });
    const queues = this.queuesOf(claims);
    const handingOver = claims.flatMap(({ name, seq }) => {
      const holder = this.#holders.get(name);
      return holder?.seq === seq && holder.next ? holder : [];
    });
    for (const claim of claims) this.forget(claim);
    for (const holder of handingOver) {
      let { next } = holder;
      while (next && !this.#bySeq.has(next.seq)) next = next.next;
      if (!next) continue;
      next.handOver = removal;
      this.#holders.set(next.claim.name, next);
    }
    const result = await removal;
    // The server sends no notice to the lease that releases, though its own waiters may be next.
    this.#refreshSoon(queues);
    return result;
  }

  forget({ name, seq }: ClaimRef): void {
    if (this.#holders.get(name)?.seq === seq) this.#holders.delete(name);
    const waiter = this.#bySeq.get(seq);
    if (waiter === undefined) return;
    this.#bySeq.delete(seq);
    const { queue } = waiter;
    queue.stopWaiting(waiter);
    if (queue.waiting.size === 0) this.#subscription.leave(queue);
    if (--queue.size > 0) return;
    this.#queues.delete(name);
    this.#histories.delete(name);
    const history = queue.history();
    if (history) this.#histories.set(name, history);
    if (this.#histories.size > MAX_HISTORIES) this.#histories.delete(this.#histories.keys().next().value as string);
  }

  #historyOf(name: string): WaitHistory | undefined {
    const history = this.#histories.get(name);
    return history && performance.now() - history.endedAt < HISTORY_MS ? history : undefined;
  }

  outcomeOf({ seq }: ClaimRequest): Outcome {
    const waiter = this.#bySeq.get(seq);
    if (waiter === undefined || waiter.state === 'vanished') return { state: 'retry' };
    const { state, token, queue, successor } = waiter;
    if (state === 'held') return { state, token };
    return { state: 'queued', recheckMs: queue.pollMs(waiter, this.#subscription.covers(queue)), successor };
  }

  /**
   * Reads the heads of the queues, tells the listener of each claim that now holds or has vanished, and gives the heads
   * by name.
   */
  async refresh(queues: readonly LocalQueue[], isPoll = false): Promise<Map<string, QueueHead>> {
    // A claim that is committed while the read is in flight may be missing from it, and so may those ahead of it.
    const arrivalsBeforeRead = this.#arrivals;
    if (isPoll) this.#subscription.beforePoll(queues);
    const heads = await readHeads(
      this.#database,
      queues.map((queue) => queue.probe(isPoll)),
    );
    let admitted: Waiter[] = [];
    const unconfirmed: Waiter[] = [];
    for (const queue of queues) {
      const head = heads.get(queue.name) as QueueHead;
      queue.observe(head);
      for (const waiter of queue.waiting) {
        const { claim, token, arrival } = waiter;
        const first = head.first[claim.mode];
        if (arrival >= arrivalsBeforeRead) break;
        // The first claim of its mode is behind it, so its own row is gone.
        if (first > token) {
          this.#settle(waiter, 'vanished');
          continue;
        }
        if (!isAdmitted(head, claim, token)) break;
        // Unless the read showed the claim, it may have been deleted, or the read may be older than it.
        (head.owners.get(token) === this.#leaseId ? admitted : unconfirmed).push(waiter);
      }
    }
    if (unconfirmed.length > 0) admitted = admitted.concat(await this.#confirm(unconfirmed));
    // Before they enter, since a post that stayed would hold up the claims behind for as long as they hold.
    for (const waiter of admitted) waiter.queue.toPost.delete(waiter);
    const posted = admitted.filter(({ isPosted }) => isPosted);
    for (const [name, waiters] of groupBy(posted, ({ claim }) => claim.name)) {
      const tokens = waiters.map(({ token }) => token).sort((a, b) => a - b);
      const last = Math.max((heads.get(name) as QueueHead).lastPermitToken, tokens.at(-1) as number);
      await postAdmitted(this.#database, { name, minToken: tokens[0] as number }, last);
    }
    for (const waiter of admitted) this.#settle(waiter, 'held');
    this.#subscription.afterRead(queues, isPoll);
    return heads;
  }

  /** A poll: refreshes the claims' queues, and evicts dead leases from the heads of those that are not moving. */
  async check(claims: readonly ClaimRequest[]): Promise<Outcome[]> {
    let queues = this.queuesOf(claims);
    for (let hasEvicted = false; queues.length > 0; hasEvicted = true) {
      const heads = await this.refresh(queues, true);
      await this.#postWaiting(queues);
      queues = queues.filter((queue) => queue.waiting.size > 0 && (hasEvicted || queue.shouldCheckBlockers()));
      const blocked = queues.map(({ name }) => heads.get(name) as QueueHead);
      const seen: Blocker[] = [];
      if (await this.#evictor.evictBlockers(blocked, seen)) continue;
      const expiries = new Map(seen.map(({ id, expiresInMs }) => [id, expiresInMs]));
      // A detached claim is exclusive and holds, so it is the first in its queue.
      for (const [index, head] of blocked.entries())
        queues[index]?.blockerExpiresIn(expiries.get(head.owners.get(firstToken(head)) ?? '') ?? Infinity);
      break;
    }
    return claims.map((claim) => this.outcomeOf(claim));
  }

  /** Refreshes queues in the background. If that fails, the next poll makes up for it. */
  #refreshSoon(queues: readonly LocalQueue[]): void {
    for (const queue of queues) if (queue.waiting.size > 0) this.#toRefresh.add(queue);
    if (this.#backgroundRefresh.current || this.#toRefresh.size === 0) return;
    const stale = [...this.#toRefresh];
    this.#toRefresh.clear();
    void this.#backgroundRefresh.run(() => this.refresh(stale).catch(ignore)).then(() => this.#refreshSoon([]));
  }

  /** Before claims on these names are appended: listens, unless each had a long queue just now. */
  subscribe(claims: readonly ClaimRef[]): void {
    const isFarBack = ({ name }: ClaimRef): boolean =>
      (this.queueOf(name) ?? this.#historyOf(name))?.wasFarBack === true;
    if (!claims.every(isFarBack)) this.#subscription.beforeJoin();
  }

  /** See `Subscription.update`. */
  resubscribe(): void {
    this.#subscription.update();
  }

  /** From the back of each queue, where other clients' claims look. */
  async #postWaiting(queues: readonly LocalQueue[]): Promise<void> {
    const waiters = queues.flatMap(({ toPost }) => (toPost.size > 0 ? [...toPost].slice(-POSTS_PER_POLL) : []));
    for (const waiter of waiters) waiter.isPosted = waiter.queue.toPost.delete(waiter);
    for (const page of pagesOf(waiters, POSTS_PER_POLL)) {
      await postWaiting(
        this.#database,
        this.#leaseId,
        page.map(({ seq }) => seq),
      );
    }
  }

  #track({ claim, token, ahead }: Position, shortestLeaseMs: number): Waiter {
    const queue = this.#queues.get(claim.name) ?? new LocalQueue(claim.name, this.#historyOf(claim.name));
    this.#queues.set(claim.name, queue);
    const last = queue.last?.claim.mode === 'exclusive' && queue.last.token === ahead ? queue.last : undefined;
    const before = last ?? this.#holders.get(claim.name);
    const isSuccessor =
      claim.mode === 'exclusive' && before?.token === ahead && !before.isDetachable && !claim.isDetachable;
    const waiter: Waiter = {
      claim,
      seq: claim.seq,
      isDetachable: claim.isDetachable,
      token,
      ahead,
      queue,
      since: performance.now(),
      arrival: this.#arrivals++,
      successor: isSuccessor ? { of: before.seq, token } : undefined,
      state: 'waiting',
      isPosted: false,
      next: undefined,
      handOver: undefined,
    };
    if (isSuccessor) before.next = waiter;
    this.#lastContended = ahead > 0 && !isSuccessor && claim.mayQueue ? claim.name : undefined;
    this.#bySeq.set(claim.seq, waiter);
    queue.push(waiter, shortestLeaseMs);
    return waiter;
  }

  /** The claim may hold now. Anyone can send a notice, so only a read of the queue can grant the lock. */
  #onNotice(seq: number): void {
    const queue = this.#bySeq.get(seq)?.queue;
    if (queue) this.#refreshSoon([queue]);
    // A new subscription has missed the notices before it.
    else if (seq === 0) this.#refreshSoon([...this.#queues.values()]);
  }

  /**
   * Reads each claim's own row together with what is ahead of it. Gives those that hold, and drops those that have
   * vanished. If a queue admits the last of its waiters here, it admits the earlier ones too.
   */
  async #confirm(waiters: readonly Waiter[]): Promise<Waiter[]> {
    const { syntax, tables } = this.#database;
    const confirmed: Waiter[] = [];
    for (const page of pagesOf(waiters, MAX_UNION_TERMS)) {
      const selects = Array.from(groupBy(page, ({ queue }) => queue.name).values(), (group) => {
        const { queue, claim, token } = group.reduce((last, next) => (next.token > last.token ? next : last));
        return `SELECT seq, token, CASE WHEN ${isAdmittedSql(syntax, queue, claim, token)} THEN 1 ELSE 0 END
          FROM ${tables.claims} WHERE lease = '${this.#leaseId}' AND seq IN (${group.map(({ claim }) => claim.seq)})`;
      });
      const rows = await this.#database.run(selects.join(' UNION ALL '));
      const stored = new Map(rows.map((row) => [Number(row[0]), row]));
      for (const waiter of page) {
        const [, token, isClear] = stored.get(waiter.claim.seq) ?? [];
        if (Number(token) !== waiter.token) this.#settle(waiter, 'vanished');
        else if (Number(isClear) === 1) confirmed.push(waiter);
      }
    }
    return confirmed;
  }

  /** False if the claim has been settled or removed meanwhile. */
  #record(waiter: Waiter, state: 'held' | 'vanished'): boolean {
    if (!waiter.queue.stopWaiting(waiter)) return false;
    waiter.state = state;
    if (state === 'held') this.addHolder(waiter.claim, waiter.token);
    return true;
  }

  #settle(waiter: Waiter, state: 'held' | 'vanished'): void {
    // The core may have let a successor in, and the read may be a replica's. Only an audit takes a lock from its holder.
    if (state === 'vanished' && waiter.successor && this.#holders.has(waiter.claim.name)) return;
    if (!this.#record(waiter, state)) return;
    if (state === 'held') this.#listener.granted(waiter.claim.seq, waiter.token);
    else this.#listener.lost(waiter.claim.seq, CLAIM_GONE);
  }
}
