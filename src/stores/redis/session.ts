import type { PrimaryClient } from '../../clients/redis/primary.js';
import type { Script } from '../../clients/redis/scripts.js';
import { LockUsageError } from '../../errors.js';
import type { ClaimRef, Mark, StoreSettings } from '../../store/contract.js';
import { FailureDetector } from '../../store/failure-detector.js';
import { pagesOf } from '../../util/collections.js';
import { ignore } from '../../util/promises.js';
import type { ClaimUpdate, NodeRequest, NodeResult, NodeSession, SessionListener } from '../redlock/node.js';
import type { Grace } from './grace.js';
import { ADD, CHECK, HOLDERS, REMOVE } from './lua/claims.js';
import { CLOSE, MARK, MARKED, OPEN, RENEW, SWEEP } from './lua/leases.js';
import {
  encodeRefs,
  encodeRequests,
  LOCK_PREFIX,
  lockFields,
  MARK_PREFIX,
  MAX_PER_CALL,
  type Notice,
  type Reply,
  type ServerStatus,
  type Suspect,
  translateError,
} from './protocol.js';

/** With wake-ups, a waiter checks only for dead holders and lost messages. */
const RECHECK_MS = 300;
const POLL_MS = 128;
const SUBSCRIBING = { recheckMs: 16, forMs: 250 };

const RETRY: NodeResult = { state: 'retry', value: 0 };

/** One lease on one server. The Redis store has one for each lease, and Redlock one on each node. */
export class RedisSession implements NodeSession {
  serverId = '';
  clockMicros = 0;
  counter = 0;
  readonly #client: PrimaryClient;
  readonly #settings: StoreSettings;
  readonly #grace: Grace;
  readonly #id: string;
  readonly #listener: SessionListener;
  readonly #failureDetector = new FailureDetector();
  #epoch: string;
  #calls = 0;
  #revoked: number[] = [];
  #subscription: { readonly since: number; readonly stop: () => void } | undefined;
  #isListening = false;
  #isSweeping = false;
  #isClosed = false;

  constructor(client: PrimaryClient, settings: StoreSettings, grace: Grace, id: string, listener: SessionListener) {
    this.#client = client;
    this.#settings = settings;
    this.#grace = grace;
    this.#id = id;
    this.#listener = listener;
    this.#epoch = grace.epoch;
  }

  async open(): Promise<void> {
    const { label, leaseMs } = this.#settings;
    const seenLeaseMs = this.#epoch === '' ? 0 : this.#grace.history.longestMs;
    const reply = await this.#run(OPEN, [label, leaseMs, Date.now(), seenLeaseMs]);
    this.#epoch = (reply.status as ServerStatus).epoch;
    this.serverId = reply.serverId as string;
    this.#afterHeartbeat(reply);
  }

  async renew(expected: readonly ClaimRef[]): Promise<boolean> {
    const args = `[${Date.now()},${this.#grace.forgottenLeaseMs},[${this.#revoked.splice(0)}],${encodeRefs(expected)}]`;
    const reply = await this.#send(RENEW, args, (reply) => reply);
    if (reply.status) this.#afterHeartbeat(reply);
    this.#reportAudit(reply);
    return !reply.ended;
  }

  graceLeftMs(): number {
    return this.#grace.leftMs();
  }

  listen(): void {
    if (this.#subscription || this.#isClosed) return;
    const stop = this.#client.subscribe(
      `:${this.#id}`,
      (message) => this.#announce(parseNotices(message)),
      () => {
        this.#isListening = true;
      },
    );
    this.#subscription = { since: performance.now(), stop };
  }

  /** Read it before a call: only a waiter that was read while the subscription stood is sure to hear of its turn. */
  recheckMs(): number {
    if (this.#isListening) return RECHECK_MS;
    const isNew = !this.#subscription || performance.now() - this.#subscription.since < SUBSCRIBING.forMs;
    return isNew ? SUBSCRIBING.recheckMs : POLL_MS;
  }

  // The busiest calls avoid `async`, which costs two more promises each time.
  add(requests: readonly NodeRequest[]): Promise<NodeResult[]> {
    return this.#send(ADD, encodeRequests(requests), (reply) => this.#results(requests, reply));
  }

  check(claims: readonly ClaimUpdate[], dead: readonly Suspect[] = []): Promise<NodeResult[]> {
    const entries = claims.map(({ seq, yieldUpTo = 0, token = 0, isHeld = false }) =>
      yieldUpTo > 0 || token > 0 || isHeld ? [seq, yieldUpTo, token, isHeld] : [seq],
    );
    const args = JSON.stringify([lockFields(claims), entries, dead]);
    return this.#send(CHECK, args, (reply) => this.#results(claims, reply));
  }

  remove(claims: readonly ClaimRef[], isUncertain: boolean): Promise<void> {
    return this.#send(REMOVE, `[${encodeRefs(claims)},${isUncertain}]`, ignore);
  }

  async holders(names: readonly string[]): Promise<string[][]> {
    const fields = names.map((name) => LOCK_PREFIX + name);
    const reply = await this.#run(HOLDERS, fields);
    if (!reply.holders) throw this.#endedError();
    this.#sweepIfNeeded(reply);
    return reply.holders.map((ids) => ids.split(' ').filter((id) => id !== ''));
  }

  async mark(marks: readonly Mark[]): Promise<void> {
    const fields = marks.map(({ name }) => MARK_PREFIX + name);
    this.#sweepIfNeeded(await this.#run(MARK, [fields, marks.map(({ keepMs }) => Math.ceil(keepMs))]));
  }

  async marked(names: readonly string[]): Promise<boolean[]> {
    const fields = names.map((name) => MARK_PREFIX + name);
    const { marked } = await this.#run(MARKED, fields);
    if (!marked) throw this.#endedError();
    return marked;
  }

  /** The lease goes first, so that no late add can follow, and none of the locks goes to another of its claims. */
  async close(claims: readonly ClaimRef[]): Promise<void> {
    this.#isClosed = true;
    this.#subscription?.stop();
    await Promise.all([this.#run(CLOSE), ...pagesOf(claims, MAX_PER_CALL).map((page) => this.remove(page, false))]);
  }

  #run(script: Script, args: readonly unknown[] = []): Promise<Reply> {
    return this.#send(script, JSON.stringify(args), (reply) => reply);
  }

  #send<T>(script: Script, argsJson: string, read: (reply: Reply) => T | Promise<T>): Promise<T> {
    return this.#client.run(script, [`["${this.#id}","${this.#epoch}","${++this.#calls}",${argsJson}]`]).then(
      (text) => {
        const reply = JSON.parse(text as string) as Reply;
        this.counter = Math.max(this.counter, Number(reply.counter ?? reply.token ?? 0));
        if (reply.beat !== undefined) this.#failureDetector.saw(reply.beat);
        if (reply.notices) this.#announce(reply.notices);
        if (reply.ended && !this.#isClosed) this.#listener.ended();
        return read(reply);
      },
      (error: unknown) => {
        throw translateError(this.#client, error);
      },
    );
  }

  #endedError(): Error {
    return new Error(`Redis at ${this.#client.address} no longer has the lease.`);
  }

  #announce(notices: Notice[]): void {
    for (const [seq, state, token] of notices) {
      if (state === 'held' || state === 'contested') this.#listener.granted(seq, { state, value: Number(token) });
      else if (state === 'revoked') this.#listener.revoked(seq);
    }
  }

  #reportAudit({ revoked = [], missing = [], found }: Reply): void {
    for (const seq of revoked) {
      this.#revoked.push(seq);
      this.#listener.revoked(seq);
    }
    for (const seq of missing) this.#listener.missing(seq);
    if (found) this.#listener.found(found.map(([seq, field]) => ({ seq, name: field.slice(LOCK_PREFIX.length) })));
  }

  #results(claims: readonly ClaimRef[], reply: Reply): NodeResult[] | Promise<NodeResult[]> {
    const { token, results, suspects } = reply;
    const dead = suspects && this.#deadOf(reply);
    if (dead?.length) {
      // It requests again with a check, never an add: the claims may have been abandoned meanwhile.
      const refs = claims.map(({ seq, name }) => ({ seq, name }));
      return this.check(refs, dead);
    }
    const usual: NodeResult = token === undefined ? RETRY : { state: 'held', value: Number(token) };
    return claims.map((_, index) => {
      const answer = results?.[index];
      return answer ? { state: answer[0], value: Number(answer[1] ?? 0), later: answer[2] } : usual;
    });
  }

  #deadOf({ suspects = [] }: Reply): Suspect[] {
    return suspects.filter((suspect) => this.#failureDetector.isDead(suspect));
  }

  #afterHeartbeat(reply: Reply): void {
    const status = reply.status as ServerStatus;
    if (status.infoDenied && this.#settings.graceMs !== 0) {
      throw new LockUsageError(
        `Redis at ${this.#client.address} denies INFO, which shows whether it has restarted or failed over and forgotten locks. Allow it (+info in the ACL), or set grace=0 to do without.`,
      );
    }
    this.clockMicros = Number(status.nowMicros);
    this.#grace.update(status);
    this.#sweepIfNeeded(reply);
  }

  /** Evicts the dead that a sweep came across, and goes on for as long as there is much to drop. */
  #sweepIfNeeded(reply: Reply): void {
    const dead = this.#deadOf(reply);
    if (this.#isSweeping || this.#isClosed || (dead.length === 0 && !reply.sweepAgain)) return;
    this.#isSweeping = true;
    this.#run(SWEEP, dead)
      .finally(() => {
        this.#isSweeping = false;
      })
      .then((next) => this.#sweepIfNeeded(next), ignore);
  }
}

/** Anyone can publish on the channel, and a stray message must not throw in the background. */
function parseNotices(message: string): Notice[] {
  try {
    return (JSON.parse(message) as Notice[]).filter(Array.isArray) as Notice[];
  } catch {
    return [];
  }
}
