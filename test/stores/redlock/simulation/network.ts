import type { ClaimResult } from '../../../../src/stores/redis/protocol.js';
import type {
  ClaimUpdate,
  Node,
  NodeRequest,
  NodeSession,
  NodeSessionListener,
} from '../../../../src/stores/redlock/node.js';
import { ModelQueues } from './model.js';
import type { World } from './world.js';

export const LEASE_MS = 1000;

interface StoredSession {
  renewedAt: number;
  lastCall: number;
  /** Set for a detached lease. */
  ttlMs?: number;
  wake(seq: number, result: ClaimResult): void;
}

type Run<T> = (stored: StoredSession, isLatest: boolean, number: number) => T;

/** What matters of a copy of a node's data, since a new epoch voids its leases and claims. */
export interface Copy {
  readonly counter: number;
  readonly grantedEpoch: number;
}

/** A node that evicts a lease at the first moment that it may, and restarts empty or from a copy. */
export class SimulatedServer {
  clockAheadMs = 0;
  graceEndsAt = 0;
  downUntil = 0;
  epoch = 1;
  /** The last epoch that is known to have made an ordinary grant. */
  grantedEpoch = 0;
  readonly leaseMs: number;
  readonly sessions = new Map<string, StoredSession>();
  queues = this.#emptyQueues();
  /** Runs after each request. */
  readonly audit: () => void;
  readonly #world: World;

  constructor(world: World, leaseMs: number, audit: () => void) {
    this.leaseMs = leaseMs;
    this.#world = world;
    this.audit = audit;
  }

  get clockMicros() {
    return Math.floor((1e9 + this.#world.now + this.clockAheadMs) * 1000);
  }

  /** Until when no rival can take a claim's place here, if its client falls silent now. */
  guardsUntil(name: string, lease: number, seq: number) {
    const holders = this.queues.locks.get(name)?.holders ?? [];
    const claim = holders.find((claim) => claim.seq === seq && claim.session.startsWith(`${lease}n`));
    return claim ? this.sessions.get(claim.session)!.renewedAt + this.leaseMs : this.graceEndsAt;
  }

  copy(): Copy {
    return { counter: this.queues.counter, grantedEpoch: this.grantedEpoch };
  }

  restart({ counter, grantedEpoch }: Copy = { counter: 0, grantedEpoch: 0 }, downMs = 0) {
    this.sessions.clear();
    this.queues = this.#emptyQueues();
    this.queues.counter = counter;
    this.grantedEpoch = grantedEpoch;
    this.epoch++;
    this.downUntil = this.#world.now + downMs;
    this.graceEndsAt = this.downUntil + this.leaseMs;
  }

  evict() {
    for (const [id, { renewedAt, ttlMs = this.leaseMs }] of this.sessions) {
      if (this.#world.now - renewedAt > ttlMs) this.end(id);
    }
  }

  end(id: string) {
    this.sessions.delete(id);
    this.queues.remove(({ session }) => session === id);
  }

  /** Gives what is left of grace. */
  heartbeat(session: StoredSession) {
    const { now } = this.#world;
    session.renewedAt = now;
    if (now < this.graceEndsAt + this.leaseMs) this.queues.counter = Math.max(this.queues.counter, this.clockMicros);
    return this.graceEndsAt - now;
  }

  #emptyQueues() {
    return new ModelQueues(({ session, seq }, result) => this.sessions.get(session)?.wake(seq, result));
  }
}

/** How badly messages fare. It can change during a run. */
export interface Weather {
  lossOdds: number;
  delayOdds: number;
  wakeUpLossOdds: number;
  /** That a renewal comes across a claim of its session. At 0, a claim that is left by mistake stays to be seen. */
  findOdds: number;
  /** Whether every semaphore counts as large, so that its holders are listed only on request. */
  summarizes: boolean;
}

/** `stranded` waits on an old connection for a whole lease. `slow` is answered after up to a lease. */
export type Mishap = 'unanswered' | 'stranded' | 'slow';

function copyOf({ seq, name, mode, limit, weight, memo, mayQueue, isDetachable, ticket }: NodeRequest) {
  return { seq, name, mode, limit, weight, memo, mayQueue, isDetachable, ticket };
}

/** For each session, the epoch in which its claims held. A successor has its predecessor's until it is renewed. */
const heldEpochs = new WeakMap<object, number>();

/** One client's way to one node. Requests keep their order unless their call fails. Replies and wake-ups keep none. */
export class Route implements Node {
  readonly address: string;
  cutUntil = 0;
  /** What befalls the next adds, whatever the weather. */
  readonly addMishaps: Mishap[] = [];
  readonly reclaimMishaps: Mishap[] = [];
  /** False for a client with `grace=0`. */
  waitsForGrace = true;
  readonly #world: World;
  readonly #server: SimulatedServer;
  readonly #weather: Weather;
  #lastArrival = 0;

  constructor(world: World, server: SimulatedServer, address: string, weather: Weather) {
    this.#world = world;
    this.#server = server;
    this.address = address;
    this.#weather = weather;
  }

  session(id: string, listener: NodeSessionListener): NodeSession {
    const world = this.#world;
    const server = this.#server;
    const weather = this.#weather;
    const { addMishaps, reclaimMishaps, waitsForGrace } = this;
    let epoch = 0;
    let calls = 0;
    let graceEndsAt = 0;
    let isListening = false;

    const wake = (seq: number, result: ClaimResult) => {
      if (!isListening || world.now < this.cutUntil || world.chance(this.#weather.wakeUpLossOdds)) return;
      world.after(this.#delay(), () => listener.granted(seq, result));
    };
    /** Gives undefined if the node does not have the session. */
    const call = async <T>(run: Run<T>, mishap?: Mishap) => {
      const number = ++calls;
      const reply = await this.#send(() => {
        const stored = server.sessions.get(id);
        const value = stored && run(stored, number > stored.lastCall, number);
        return stored && { value, counter: server.queues.counter };
      }, mishap);
      if (reply) session.counter = Math.max(session.counter, reply.counter);
      else listener.ended();
      return reply?.value;
    };
    const beat = (stored: StoredSession) => ({ graceMs: server.heartbeat(stored), clock: server.clockMicros });
    const heard = (reply: ReturnType<typeof beat> | undefined) => {
      if (!reply) return false;
      graceEndsAt = reply.graceMs > 0 ? Math.min(graceEndsAt || Infinity, world.now + reply.graceMs) : 0;
      session.clockMicros = reply.clock;
      return true;
    };
    const absent = (claims: readonly unknown[]) => claims.map((): ClaimResult => ({ state: 'retry', value: 0 }));
    /** Like an add, it is refused once a later call has run. */
    const guarded = async <T>(run: () => T) => {
      const reply = await call((stored, isLatest, number) => {
        if (!isLatest) return undefined;
        stored.lastCall = number;
        return { value: run() };
      });
      return reply ? reply.value : Promise.reject(new Error('the call came late, or the session has ended'));
    };
    const detachedBlockers = (claims: readonly ClaimUpdate[]) =>
      claims.flatMap(({ seq, name }) => {
        const head = server.queues.locks.get(name)?.holders[0];
        return head && server.sessions.get(head.session)?.ttlMs ? [[seq, head.session] as const] : [];
      });
    const onClaims = async (claims: readonly ClaimUpdate[], run: Run<ClaimResult[] | undefined>, mishap?: Mishap) => {
      // No waiter here needs to evict, so one that is behind others can always be quiet.
      const withQuiet = (result: ClaimResult, index: number) => {
        const first = server.queues.locks.get(claims[index].name)?.waiters[0];
        const isFirst = first?.session === id && first.seq === claims[index].seq;
        return result.state === 'queued' && !isFirst ? { ...result, quietMs: Infinity } : result;
      };
      const reply = await call(
        (...args) => ({ results: run(...args)?.map(withQuiet), blockers: detachedBlockers(claims) }),
        mishap,
      );
      for (const [seq, leaseId] of reply?.blockers ?? []) listener.blockedByDetached(seq, leaseId);
      return reply?.results ?? absent(claims);
    };
    const remove = (claims: readonly ClaimUpdate[]) =>
      server.queues.remove((claim) => claim.session === id && claims.some(({ seq }) => seq === claim.seq));
    const unused = () => Promise.reject(new Error('not simulated'));

    const session = {
      serverId: this.address,
      clockMicros: 0,
      counter: 0,
      async open(previous) {
        heard(
          await route(() => {
            const stored = { renewedAt: 0, lastCall: 0, wake };
            server.sessions.set(id, stored);
            epoch = server.epoch;
            return beat(stored);
          }),
        );
        heldEpochs.set(session, previous ? heldEpochs.get(previous)! : epoch);
      },
      async renew(expected) {
        const reply = await call((stored) => ({
          ...beat(stored),
          missing: expected.filter((claim) => server.queues.check(id, claim).state === 'retry'),
          found: server.queues.claims().filter((claim) => claim.session === id && world.chance(weather.findOdds)),
        }));
        if (!heard(reply)) return false;
        heldEpochs.set(session, epoch);
        for (const { seq } of reply!.missing) listener.missing(seq);
        listener.found(reply!.found);
        return true;
      },
      async reclaim(claims): Promise<boolean[]> {
        if (claims.length === 0) return [];
        const copies = claims.map((claim) => ({ ...copyOf(claim), token: claim.token }));
        const heldEpoch = heldEpochs.get(session)!;
        const results = await call((stored, isLatest, number) => {
          if (!isLatest) return undefined;
          stored.lastCall = number;
          const isOpen = server.grantedEpoch !== server.epoch && server.grantedEpoch <= heldEpoch;
          return copies.map((claim) => server.queues.reclaim(id, claim, isOpen));
        }, reclaimMishaps.shift());
        return results ?? Promise.reject(new Error('the reclaim came late, or the session has ended'));
      },
      graceLeftMs: () => (waitsForGrace ? Math.max(0, graceEndsAt - world.now) : 0),
      stop: () => {
        isListening = false;
      },
      listen: () => {
        isListening = true;
      },
      recheckMs: () => 128,
      add(requests) {
        const copies = requests.map(copyOf);
        const run: Run<ClaimResult[] | undefined> = (stored, isLatest, number) => {
          if (!isLatest) return undefined;
          stored.lastCall = number;
          server.grantedEpoch = server.epoch;
          return copies.map((request) => server.queues.add(id, request));
        };
        return onClaims(copies, run, addMishaps.shift());
      },
      check(claims) {
        return onClaims(claims, (stored, isLatest, number) => {
          for (const claim of claims) if (isLatest && server.queues.amend(id, claim)) stored.lastCall = number;
          return claims.map((claim) => server.queues.check(id, claim));
        });
      },
      remove: (claims, isUncertain) =>
        call((stored, isLatest, number) => {
          if (isUncertain && isLatest) stored.lastCall = number;
          remove(claims);
        }),
      async holders(names, withGrants) {
        const readings = await call(() => names.map((name) => server.queues.holders(name)));
        if (!readings) throw new Error('the session has ended');
        return withGrants || !weather.summarizes ? readings : readings.map(({ grants, ...summary }) => summary);
      },
      detach: ({ seq, name, token }, to) =>
        guarded(() => {
          if (server.queues.move(id, { seq, name }, { session: to.id, seq: 1, token })) {
            server.sessions.set(to.id, { renewedAt: world.now, ttlMs: to.ttlMs, lastCall: 0, wake() {} });
          }
          return server.sessions.has(to.id) ? 'detached' : 'gone';
        }),
      adopt: ({ seq, name, token }, from) =>
        guarded(() => {
          if (server.queues.move(from, { seq: 1, name }, { session: id, seq, token })) server.end(from);
          return server.queues.claims().find((claim) => claim.session === id && claim.seq === seq)?.memo;
        }),
      discard: (_, leaseId) => route(() => server.end(leaseId)),
      markByVersion: unused,
      marked: unused,
      close: () => route(() => server.end(id)),
    } satisfies NodeSession;
    const route = <T>(run: () => T) => this.#send(run);
    return session;
  }

  #delay() {
    const world = this.#world;
    return world.chance(this.#weather.delayOdds) ? world.between(10, this.#server.leaseMs / 2) : world.between(0.1, 4);
  }

  #send<T>(run: () => T, mishap?: Mishap): Promise<T> {
    const world = this.#world;
    const { leaseMs } = this.#server;
    const isDown = () => world.now < this.#server.downUntil;
    const arrive = () => {
      if (isDown()) return undefined as T;
      this.#server.evict();
      const reply = run();
      this.#server.audit();
      return reply;
    };
    return new Promise((resolve, reject) => {
      const fail = () => world.after(world.between(0, leaseMs / 4), () => reject(new Error('no answer')));
      if (world.now < this.cutUntil) return fail();
      if (mishap === 'stranded') {
        world.after(leaseMs, arrive);
        return fail();
      }
      if (world.chance(this.#weather.lossOdds)) {
        // It is lost, or stranded on an old connection, to arrive after later calls.
        if (world.chance(0.5)) world.after(world.between(0, leaseMs), arrive);
        return fail();
      }
      this.#lastArrival = Math.max(this.#lastArrival + 0.001, world.now + this.#delay());
      world.after(this.#lastArrival - world.now, () => {
        if (isDown()) return reject(new Error('connection refused'));
        const reply = arrive();
        if (mishap === 'slow') world.after(world.between(0, leaseMs), () => resolve(reply));
        else if (mishap || world.chance(this.#weather.lossOdds)) fail();
        else world.after(this.#delay(), () => resolve(reply));
      });
    });
  }
}
