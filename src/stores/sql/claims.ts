import type { ClaimRef, ClaimRequest, LeaseListener, Outcome } from '../../store/contract.js';
import { LEASE_GONE } from '../../store/contract.js';
import type { Database } from './database.js';
import { type Front, headOf, isAdmitted, readFronts } from './front.js';
import type { Reaper } from './reaper.js';
import { Waiters } from './waiters.js';

const BUSY: Outcome = { state: 'busy' };
const RETRY: Outcome = { state: 'retry' };
/** A race rarely repeats this often. */
const RETRIES_BEFORE_REPAIR = 4;

/** Puts one lease's claims into their queues, and takes them out again. */
export class Claims {
  readonly waiters: Waiters;
  readonly #database: Database;
  readonly #lease: string;
  readonly #reaper: Reaper;
  readonly #listener: LeaseListener;
  /** Adds up to this `seq` that are still under way have been abandoned. */
  #floor = 0;
  /** How many adds in a row had to be asked again. */
  #retries = 0;

  constructor(database: Database, lease: string, reaper: Reaper, listener: LeaseListener) {
    this.#database = database;
    this.#lease = lease;
    this.#reaper = reaper;
    this.#listener = listener;
    this.waiters = new Waiters(database, lease, reaper, listener);
  }

  /** The core sends one add at a time, which keeps the claims on a name in `seq` order. */
  async add(asks: readonly ClaimRequest[]): Promise<Outcome[]> {
    // The first ask for each name most likely finds it free, and then this one statement is all.
    const names = new Set<string>();
    const hopeful = asks.filter(({ name }) => !this.waiters.lineOf(name) && !names.has(name) && names.add(name));
    const tokens = hopeful.length > 0 ? await this.#database.append(this.#lease, hopeful, true) : new Map();
    const others = asks.filter(({ seq }) => !tokens.has(seq));
    const outcomes = others.length > 0 ? await this.#contend(others) : undefined;
    if (outcomes && [...outcomes.values()].includes(RETRY)) await this.#beforeRetry();
    else this.#retries = 0;
    return asks.map((ask) => outcomes?.get(ask) ?? { state: 'held', token: tokens.get(ask.seq) });
  }

  async remove(claims: readonly ClaimRef[]): Promise<void> {
    const lines = claims.flatMap(({ name }) => this.waiters.lineOf(name) ?? []);
    const from = lines.length === claims.length ? Math.min(...lines.map((line) => line.from)) : 0;
    for (const claim of claims) this.waiters.forget(claim);
    const seqs = claims.map(({ seq }) => seq);
    await this.#database.remove(this.#lease, seqs, from);
    this.waiters.stir(lines);
  }

  async abandon(claims: readonly ClaimRequest[]): Promise<void> {
    this.#floor = Math.max(this.#floor, ...claims.map(({ seq }) => seq));
    // This waits for an add that has passed the gate, and turns away one that has not.
    await this.#database.run(
      'claims',
      `UPDATE ${this.#database.tables.gates} SET floor_seq = ${this.#floor}
       WHERE lease = '${this.#lease}' AND floor_seq < ${this.#floor}`,
    );
    await this.remove(claims);
  }

  /** Adds claims whose names are in use. */
  async #contend(asks: readonly ClaimRequest[]): Promise<Map<ClaimRequest, Outcome>> {
    const outcomes = await this.#screen(asks.filter((ask) => !ask.mayQueue || ask.mode === 'semaphore'));
    const joining = asks.filter((ask) => !outcomes.has(ask));
    if (joining.length > 0) for (const [ask, outcome] of await this.#join(joining)) outcomes.set(ask, outcome);
    return outcomes;
  }

  /** Turns away, without a write, the asks that must not join the queue as it stands. */
  async #screen(asks: readonly ClaimRequest[]): Promise<Map<ClaimRequest, Outcome>> {
    const outcomes = new Map<ClaimRequest, Outcome>();
    if (asks.length === 0) return outcomes;
    const names = [...new Set(asks.map(({ name }) => name))];
    const probes = names.map((name) => this.waiters.lineOf(name) ?? { name, from: 0 });
    const fronts = await readFronts(this.#database, probes);
    const obstacles: Front[] = [];
    for (const ask of asks) {
      const front = fronts[names.indexOf(ask.name)] as Front;
      const refusal = refusalOf(ask, front, isAdmitted(front, ask, Infinity));
      if (refusal) obstacles.push(front);
      // Asked again, it goes in only if the name is still free, so nobody sees it queue even for a moment.
      const hasCleared = !ask.mayQueue && headOf(front) === Infinity && !this.waiters.lineOf(ask.name);
      if (refusal || hasCleared) outcomes.set(ask, refusal ?? RETRY);
    }
    return (await this.#reaper.evictFrom(obstacles)) ? this.#screen(asks) : outcomes;
  }

  /** Queues claims, reads where they stand, and takes back those that lost a race since they were screened. */
  async #join(asks: readonly ClaimRequest[]): Promise<[ClaimRequest, Outcome][]> {
    const { waiters } = this;
    waiters.listen();
    const tokens = await this.#database.append(this.#lease, asks, false);
    if (tokens.size === 0 || asks.some(({ seq }) => seq <= this.#floor)) return asks.map((ask) => [ask, RETRY]);
    const lines = [...new Set(asks.map((ask) => waiters.enter(ask, tokens.get(ask.seq) as number)))];
    const fronts = await waiters.refresh(lines, new Set(asks));

    const refused: ClaimRequest[] = [];
    const outcomes = asks.map((ask): [ClaimRequest, Outcome] => {
      const outcome = waiters.outcomeOf(ask);
      const front = fronts[lines.findIndex(({ name }) => name === ask.name)] as Front;
      const refusal = outcome.state === 'queued' ? refusalOf(ask, front, false) : undefined;
      if (refusal || outcome.state === 'retry') refused.push(ask);
      return [ask, refusal ?? outcome];
    });
    if (refused.length > 0) await this.remove(refused);
    return outcomes;
  }

  /** An add stores nothing if its gate or a row that all adds need was deleted, and the core would ask for ever. */
  async #beforeRetry(): Promise<void> {
    const gate = `SELECT 1 FROM ${this.#database.tables.gates} WHERE lease = '${this.#lease}'`;
    const isOpen = (await this.#database.run('claims', gate)).length > 0;
    if (!isOpen) this.#listener.ended(LEASE_GONE);
    else if (++this.#retries % RETRIES_BEFORE_REPAIR === 0) await this.#database.prepare();
  }
}

function refusalOf(ask: ClaimRequest, front: Front, holds: boolean): Outcome | undefined {
  if (ask.mode === 'semaphore' && front.limit !== 0 && front.limit !== ask.limit) {
    return { state: 'mismatch', limit: front.limit };
  }
  return ask.mayQueue || holds ? undefined : BUSY;
}
