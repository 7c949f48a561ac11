import {
  CLAIM_GONE,
  type ClaimRef,
  type ClaimRequest,
  type LeaseListener,
  type Outcome,
} from '../../store/contract.js';
import { pagesOf } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import type { Database } from './database.js';
import type { Evictor } from './evictor.js';
import { LocalQueue, type Waiter } from './local-queue.js';
import { isAdmitted, type QueueHead, readHeads } from './queue-head.js';

const SEQS_PER_QUERY = 1000;

/** The claims of one lease that had to queue. One read of a queue's front settles all of them on that name. */
export class Waiters {
  readonly #database: Database;
  readonly #lease: string;
  readonly #reaper: Evictor;
  readonly #listener: LeaseListener;
  readonly #bySeq = new Map<number, Waiter>();
  readonly #lines = new Map<string, LocalQueue>();
  readonly #stirred = new Set<LocalQueue>();
  #arrivals = 0;
  #isStirring = false;
  #isListening = false;
  #hasPush = false;

  constructor(database: Database, lease: string, reaper: Evictor, listener: LeaseListener) {
    this.#database = database;
    this.#lease = lease;
    this.#reaper = reaper;
    this.#listener = listener;
  }

  queueOf(name: string): LocalQueue | undefined {
    return this.#lines.size === 0 ? undefined : this.#lines.get(name);
  }

  /** Call in token order, once the claim has been committed. */
  enter(ask: ClaimRequest, token: number): LocalQueue {
    const line = this.#lines.get(ask.name) ?? new LocalQueue(ask.name);
    this.#lines.set(ask.name, line);
    const waiter: Waiter = { ask, token, line, since: performance.now(), arrival: this.#arrivals++, state: 'waiting' };
    this.#bySeq.set(ask.seq, waiter);
    line.waiting.add(waiter);
    line.size++;
    // Only a store that lost its data hands out a token below one that was seen.
    if (token < line.minToken) line.minToken = 0;
    return line;
  }

  forget({ seq }: ClaimRef): void {
    const waiter = this.#bySeq.get(seq);
    if (waiter === undefined) return;
    this.#bySeq.delete(seq);
    const { line } = waiter;
    line.waiting.delete(waiter);
    if (--line.size === 0) this.#lines.delete(line.name);
  }

  outcomeOf({ seq }: ClaimRequest): Outcome {
    const waiter = this.#bySeq.get(seq);
    if (waiter === undefined || waiter.state === 'vanished') return { state: 'retry' };
    if (waiter.state === 'held') return { state: 'held', token: waiter.token };
    return { state: 'queued', recheckMs: waiter.line.pollMs(waiter, this.#hasPush) };
  }

  /**
   * Reads the lines' queues, tells the listener of each claim that now holds or has vanished, and gives the fronts.
   * `justAdded` are claims that the store has only now acknowledged.
   */
  async refresh(lines: readonly LocalQueue[], justAdded?: ReadonlySet<ClaimRequest>): Promise<QueueHead[]> {
    // A claim that is committed while the read is under way may be missing from it, and so may those ahead of it.
    const known = this.#arrivals;
    const fronts = await readHeads(this.#database, lines);
    const due: Waiter[] = [];
    const unseen: Waiter[] = [];
    for (const [index, line] of lines.entries()) {
      const front = fronts[index] as QueueHead;
      line.observe(front);
      for (const waiter of line.waiting) {
        const { ask, token, arrival } = waiter;
        const first = front.first[ask.mode];
        if (arrival >= known) break;
        if (first > token) {
          this.#settle(waiter, 'vanished');
          continue;
        }
        if (!isAdmitted(front, ask, token)) break;
        due.push(waiter);
        // That nothing is in a claim's way does not show that the claim is still there.
        const isSeen = front.owners.get(token) === this.#lease || (first < token && justAdded?.has(ask));
        if (!isSeen) unseen.push(waiter);
      }
    }
    if (unseen.length > 0) await this.#dropVanished(unseen);
    for (const waiter of due) this.#settle(waiter, 'held');
    return fronts;
  }

  /** The same, and evicts dead clients from the front of queues that stand still. */
  async check(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    let lines = [...new Set(asks.flatMap(({ name }) => this.#lines.get(name) ?? []))];
    for (let isFirst = true; lines.length > 0; isFirst = false) {
      const fronts = await this.refresh(lines);
      const suspect = lines.map((line) => line.waiting.size > 0 && (!isFirst || line.shouldCheckBlockers()));
      if (!(await this.#reaper.evictBlockers(fronts.filter((_, index) => suspect[index])))) break;
      lines = lines.filter((_, index) => suspect[index]);
    }
    return asks.map((ask) => this.outcomeOf(ask));
  }

  /** Asks for wake-ups, where the server can push. */
  listen(): void {
    if (this.#isListening) return;
    this.#isListening = true;
    this.listenAgain();
  }

  /** Call now and then, since a new connection has no subscription. */
  listenAgain(): void {
    if (this.#isListening) this.#database.listen?.(this.#lease, (seq) => this.#wake(seq)).catch(ignore);
  }

  /** Refreshes lines in the background. If that fails, the next poll makes up for it. */
  refreshSoon(lines: readonly LocalQueue[]): void {
    for (const line of lines) if (line.waiting.size > 0) this.#stirred.add(line);
    if (this.#isStirring || this.#stirred.size === 0) return;
    this.#isStirring = true;
    const due = [...this.#stirred];
    this.#stirred.clear();
    void this.refresh(due)
      .catch(ignore)
      .then(() => {
        this.#isStirring = false;
        this.refreshSoon([]);
      });
  }

  /** The server says that this claim may hold now. It is read again, since anyone can send such a message. */
  #wake(seq: number): void {
    this.#hasPush = true;
    const line = this.#bySeq.get(seq)?.line;
    if (line) this.refreshSoon([line]);
  }

  async #dropVanished(waiters: readonly Waiter[]): Promise<void> {
    for (const page of pagesOf(waiters, SEQS_PER_QUERY)) {
      const rows = await this.#database.run(
        'claims',
        `SELECT seq FROM ${this.#database.tables.claims}
         WHERE lease = '${this.#lease}' AND seq IN (${page.map(({ ask }) => ask.seq)})`,
      );
      const stored = new Set(rows.map(([seq]) => Number(seq)));
      for (const waiter of page) if (!stored.has(waiter.ask.seq)) this.#settle(waiter, 'vanished');
    }
  }

  /** Does nothing if the claim has been settled or removed meanwhile. */
  #settle(waiter: Waiter, state: 'held' | 'vanished'): void {
    if (!waiter.line.waiting.delete(waiter)) return;
    waiter.state = state;
    if (state === 'held') this.#listener.granted(waiter.ask.seq, waiter.token);
    else this.#listener.lost(waiter.ask.seq, CLAIM_GONE);
  }
}
