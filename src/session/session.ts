import { LockError } from '../errors.js';
import { mismatchError } from '../lock/request.js';
import type { StoreHold } from '../lock/store-request.js';
import type { Batching, ClaimRef, ClaimRequest, Lease, LeaseListener, Mark, Outcome } from '../store/contract.js';
import { ignore, RESOLVED } from '../util/promises.js';
import { unavailable } from '../util/retry.js';
import { withTimeout } from '../util/timeout.js';
import { Batcher, batched, persistent } from './batcher.js';
import { type Instant, type Loss, stopMargin, Tenure } from './lease-monitor.js';
import type { Broker } from './manager.js';
import { Rechecks } from './waiter-poller.js';

/** A claim, and what this client knows of it. `'leaving'` may still be in the store; `'gone'` is not. */
export interface Entry extends ClaimRequest {
  readonly ledger: Ledger;
  stage: 'unsent' | 'sent' | 'queued' | 'held' | 'leaving' | 'gone';
  /** Undefined once nobody wants the claim. */
  hold: StoreHold | undefined;
  /** The last call about it. */
  call: Promise<void>;
  /** From a wake-up that overtook the reply to the add. */
  earlyToken: number | undefined;
}

/** The claims of one lease. Whatever happens to a call, each claim ends up either in use or out of the store. */
export class Ledger implements LeaseListener {
  readonly id: string;
  readonly lease: Lease;
  readonly tenure: Tenure;
  readonly mark: (mark: Mark) => Promise<void>;
  readonly isMarked: (name: string) => Promise<boolean>;
  readonly #broker: Broker;
  readonly #entries = new Map<number, Entry>();
  readonly #adds: Batcher<Entry, Outcome[]>;
  readonly #removes: Batcher<Entry, void>;
  readonly #abandons: Batcher<Entry, void>;
  readonly #rechecks: Rechecks<Entry>;
  #lastSeq = 0;
  #lastAnswerAt = -Infinity;
  #lastSeqAtAnswer = 0;
  #closed: Promise<void> | undefined;

  constructor(broker: Broker, id: string, lease: Lease, asked: Instant, batching: Batching) {
    this.#broker = broker;
    this.id = id;
    this.lease = lease;
    const trouble = (error: unknown): void => this.#trouble(error);
    this.tenure = new Tenure(lease, asked, {
      expected: () => [...this.#entries.values()].filter(({ stage }) => stage === 'held' || stage === 'queued'),
      ended: (loss) => this.#retire(loss),
      trouble,
    });
    this.#rechecks = new Rechecks(lease, { answered: (entry, outcome) => this.#settle(entry, outcome), trouble });
    this.#adds = new Batcher(batching, {
      send: (entries) => this.#sendAdds(entries),
      answered: (entries, outcomes) => this.#added(entries, outcomes),
      failed: (entries, error) => {
        for (const entry of entries) this.#addFailed(entry, error);
        trouble(error);
      },
    });
    // Removal is tried for as long as the lease lives, since until then nobody else will take these claims away.
    const removal = { done: (entry: Entry) => this.#removed(entry), isWanted: () => !this.tenure.loss, trouble };
    this.#removes = persistent(batching, (entries) => lease.remove(entries), removal);
    this.#abandons = persistent(batching, (entries) => lease.abandon(entries), removal);
    this.mark = batched<Mark, void>(batching, (marks) => lease.mark(marks).then(() => []));
    this.isMarked = batched(batching, (names: string[]) => lease.marked(names));
  }

  add(hold: StoreHold): void {
    const { name, mode, limit, memo } = hold;
    const entry: Entry = {
      seq: ++this.#lastSeq,
      name,
      mode,
      limit,
      memo,
      mayQueue: hold.queue && !hold.hurried,
      ledger: this,
      stage: 'unsent',
      hold,
      call: RESOLVED,
      earlyToken: undefined,
    };
    hold.entry = entry;
    this.#track(entry);
    const call = this.#adds.push(entry);
    // The push may have sent the batch, and the batch may have failed already.
    if (entry.call === RESOLVED) entry.call = call;
  }

  /** Takes a claim back, at any stage. Resolves when the store has answered, or has failed to. */
  withdraw(entry: Entry): Promise<void> {
    entry.hold = undefined;
    if (entry.stage === 'sent') return entry.call.then(() => this.withdraw(entry));
    if (entry.stage === 'leaving' || entry.stage === 'gone') return entry.call;
    if (entry.stage === 'unsent' || this.tenure.loss) {
      this.#forget(entry);
      return RESOLVED;
    }
    if (entry.stage === 'queued') this.#rechecks.delete(entry);
    entry.stage = 'leaving';
    entry.call = this.#removes.push(entry);
    return entry.call;
  }

  /** Resolves when the store has answered the removals made so far, or has failed to. */
  removals(): Promise<unknown> {
    return this.#removes.settled();
  }

  holds(): StoreHold[] {
    return [...this.#entries.values()].flatMap(({ hold }) => hold ?? []);
  }

  /** Whether other adds are being answered. An answer from before this claim was made says nothing of the store now. */
  isInBacklog({ seq }: Entry): boolean {
    return seq <= this.#lastSeqAtAnswer && performance.now() - this.#lastAnswerAt < 1000;
  }

  granted(seq: number, token: number): void {
    const entry = this.#entries.get(seq);
    if (entry?.stage === 'sent') entry.earlyToken = token;
    else if (entry?.stage === 'queued') this.#settle(entry, { state: 'held', token });
  }

  lost(seq: number, reason: string): void {
    const entry = this.#entries.get(seq);
    const hold = entry?.hold;
    if (!entry || !hold) return;
    if (entry.stage === 'held') hold.lose({ reason });
    else if (entry.stage !== 'leaving') {
      void this.withdraw(entry);
      this.#broker.submit(hold);
    }
  }

  /** A number is never used twice, so a claim that is no longer tracked can never be wanted again. */
  found({ seq, name }: ClaimRef): void {
    if (seq > this.#lastSeq || this.#entries.has(seq) || this.tenure.loss) return;
    const entry: Entry = {
      seq,
      name,
      mode: 'exclusive',
      limit: 0,
      memo: '',
      mayQueue: false,
      ledger: this,
      stage: 'held',
      hold: undefined,
      call: RESOLVED,
      earlyToken: undefined,
    };
    this.#track(entry);
    void this.withdraw(entry);
  }

  ended(reason: string): void {
    this.tenure.end({ reason });
  }

  /** Ends the lease in the store. If that fails, other clients evict it in time. */
  close(): Promise<void> {
    this.#closed ??= withTimeout(this.lease.close())
      .catch(ignore)
      .then(() => this.#broker.closed(this));
    return this.#closed;
  }

  #sendAdds(entries: Entry[]): Promise<Outcome[]> {
    let kept = 0;
    for (const entry of entries) {
      if (entry.stage !== 'unsent') continue;
      entry.stage = 'sent';
      entries[kept++] = entry;
    }
    entries.length = kept;
    return kept === 0 ? Promise.resolve([]) : this.lease.add(entries);
  }

  #added(entries: Entry[], outcomes: Outcome[]): void {
    // An answer that arrives past the deadline is no answer: the holds ask again on a new lease.
    if (!this.tenure.isValid()) return;
    this.#lastAnswerAt = performance.now();
    this.#lastSeqAtAnswer = this.#lastSeq;
    for (const [index, entry] of entries.entries()) {
      const outcome = outcomes[index] as Outcome;
      const token = outcome.state === 'queued' ? entry.earlyToken : undefined;
      this.#settle(entry, token === undefined ? outcome : { state: 'held', token });
    }
  }

  #settle(entry: Entry, outcome: Outcome): void {
    if (entry.stage !== 'sent' && entry.stage !== 'queued') return;
    if (entry.stage === 'queued') this.#rechecks.delete(entry);
    const { hold } = entry;
    if (outcome.state === 'held') {
      entry.stage = 'held';
      entry.call = RESOLVED;
      hold?.granted(outcome.token);
    } else if (outcome.state === 'queued') {
      entry.stage = 'queued';
      this.#rechecks.add(entry, outcome.recheckMs);
      if (hold?.hurried) hold.refused();
      else hold?.pending.end();
    } else {
      this.#forget(entry);
      if (hold) this.#turnedAway(hold, outcome);
    }
  }

  #turnedAway(hold: StoreHold, outcome: Exclude<Outcome, { state: 'held' | 'queued' }>): void {
    if (outcome.state === 'busy') hold.refused();
    else if (outcome.state === 'mismatch') hold.fail(mismatchError(hold.name, hold.limit, outcome.limit));
    else if (outcome.state === 'retry') this.#broker.submit(hold);
    else if (hold.hurried) hold.fail(unavailable(this.#broker.kind, outcome.reason));
    else {
      hold.pending.end();
      this.#broker.park(hold, outcome.reason, outcome.retryMs);
    }
  }

  #addFailed(entry: Entry, error: unknown): void {
    const { hold, stage } = entry;
    hold?.pending.end();
    if (stage === 'unsent') {
      this.#forget(entry);
      if (hold) this.#broker.park(hold, error);
    } else if (stage === 'sent') {
      // The hold asks again only after this, or it might find the lock busy with its own lost claim.
      entry.stage = 'leaving';
      entry.call = this.#abandons.push(entry);
      if (hold) hold.trouble = error;
    }
    if (error instanceof LockError) hold?.fail(error);
  }

  #removed(entry: Entry): void {
    const { hold } = entry;
    this.#forget(entry);
    if (hold) this.#broker.park(hold, hold.trouble);
  }

  #trouble(error: unknown): void {
    if (this.tenure.loss) return;
    this.#broker.trouble(error);
    // A final error, such as refused credentials, would meet every waiter in turn. Holders keep their lease's time.
    if (error instanceof LockError) for (const hold of this.holds()) hold.fail(error);
  }

  #track(entry: Entry): void {
    if (this.#entries.size === 0) this.#broker.activity.begin();
    this.#entries.set(entry.seq, entry);
  }

  #forget(entry: Entry): void {
    entry.stage = 'gone';
    entry.hold = undefined;
    entry.call = RESOLVED;
    if (!this.#entries.delete(entry.seq) || this.#entries.size > 0) return;
    if (this.tenure.loss) void this.close();
    else this.#broker.activity.end();
  }

  #retire(loss: Loss): void {
    const wasActive = this.#entries.size > 0;
    for (const entry of this.#entries.values()) {
      const { hold, stage } = entry;
      if (stage === 'held' && hold) continue;
      if (stage === 'queued') this.#rechecks.delete(entry);
      this.#forget(entry);
      if (hold) this.#broker.park(hold, loss.cause ?? loss.reason, 0);
    }
    for (const batcher of [this.#adds, this.#removes, this.#abandons]) batcher.abort(loss.reason);
    for (const hold of this.holds()) hold.lose(loss);
    // Closing lets the next holders in, so ours first get their time to stop.
    if (this.#entries.size === 0) void this.close();
    else setTimeout(() => void this.close(), stopMargin(this.lease.leaseMs)).unref();
    if (wasActive) this.#broker.activity.end();
  }
}
