import { connect, type Lock, type LockOptions, type Locks } from '../../../../src/index.js';
import { admits, countHolders } from '../../../../src/store/admission.js';
import type { Connection } from '../../../../src/store/contract.js';
import type { Claim } from '../../../../src/stores/redlock/claim.js';
import { QuorumLease } from '../../../../src/stores/redlock/lease.js';
import { quorumOf } from '../../../../src/stores/redlock/quorum.js';
import { range } from '../../../support/helpers.js';
import { weightOf } from './model.js';
import { LEASE_MS, Route, SimulatedServer, type Weather } from './network.js';
import { Observer } from './observer.js';
import { World } from './world.js';

const CALM: Weather = { lossOdds: 0, delayOdds: 0, wakeUpLossOdds: 0, findOdds: 0, summarizes: false };

/** The real core and quorum logic, on simulated nodes. */
export class Cluster {
  readonly world: World;
  readonly weather = { ...CALM };
  readonly servers: SimulatedServer[];
  readonly routes: Route[][] = [];
  readonly faults = new Set<string>();
  grants = 0;
  readonly leaseMs: number;
  /** A client with `grace=0` has connected, so a node may vote twice. */
  #isGraceSkipped = false;
  readonly #quorumLeases: QuorumLease[] = [];
  readonly #quorum: number;
  readonly #locks: Lock[] = [];
  #inside: Lock[] = [];
  readonly #places = new Map<Lock, { limit: number; weight: number }>();
  /** A node takes a holder under the limit of any other, which may since have left. */
  #largestLimit = 0;
  /** By the core's id, which is random: the id that the nodes get, how long the store has promised, and what it heard. */
  readonly #leases = new Map<string, { number: number; endsAt: number; observer: Observer }>();

  constructor(seed: number, quorumShortBy: number, leaseMs = LEASE_MS) {
    this.leaseMs = leaseMs;
    this.world = new World(seed);
    this.servers = range(this.world.pick([3, 4, 5, 5])).map(
      () => new SimulatedServer(this.world, leaseMs, () => this.#audit()),
    );
    this.#quorum = quorumOf(this.servers.length) - quorumShortBy;
    this.weather.summarizes = seed % 2 === 1;
    for (const server of this.servers) server.clockAheadMs = this.world.between(-20, 20);
  }

  connect({ waitsForGrace = true } = {}): Promise<Locks> {
    const { leaseMs } = this;
    this.#isGraceSkipped ||= !waitsForGrace;
    const routes = this.servers.map((server, index) => new Route(this.world, server, `${index}`, this.weather));
    for (const route of routes) route.waitsForGrace = waitsForGrace;
    this.routes.push(routes);
    const connection: Pick<Connection, 'batching' | 'open' | 'read' | 'close'> = {
      batching: { size: 4, maxInFlight: 2 },
      open: async (id, listener) => {
        const observer = new Observer(routes, this.#quorum, leaseMs);
        const promised = { number: this.#leases.size + 1, endsAt: this.world.now + leaseMs, observer };
        this.#leases.set(id, promised);
        const lease = new QuorumLease(observer.nodes, this.#quorum, `${promised.number}`, leaseMs, listener);
        this.#quorumLeases.push(lease);
        const renew = lease.renew.bind(lease);
        lease.renew = async (expected) => {
          const endsAt = this.world.now + leaseMs;
          const isRenewed = await renew(expected);
          if (isRenewed) promised.endsAt = Math.max(promised.endsAt, endsAt);
          return isRenewed;
        };
        await lease.open().catch((error) => {
          lease.close().catch(() => {});
          throw error;
        });
        return lease;
      },
      read: async () => [],
      close: async () => {},
    };
    return connect({ kind: 'simulated', connect: async () => connection as Connection }, { lease: leaseMs });
  }

  /** Cuts every client off from a minority of the nodes, or from fewer. */
  loseMinority() {
    const lost = Math.floor(this.world.between(0, this.servers.length - quorumOf(this.servers.length) + 1));
    for (const routes of this.routes) for (const route of routes.slice(0, lost)) route.cutUntil = Infinity;
    return this.servers.slice(lost);
  }

  entered(lock: Lock, limit = 0, weight = 1) {
    this.#places.set(lock, { limit, weight });
    this.grants++;
    const earlier = this.#locks.filter(({ name }) => name === lock.name);
    const inside = earlier.filter(({ held }) => held);
    // If the holders fit their limits in any order, they do in this one.
    const queue = [...inside, lock].map((holder) => ({ mode: holder.mode, ...this.#places.get(holder)! }));
    const fits = countHolders(queue.sort((a, b) => a.limit - b.limit)) === queue.length;
    if (lock.held && !fits) this.faults.add(`overlap: ${lock.mode} beside ${inside.map(({ mode }) => mode)}`);
    if (lock.held && lock.mode === 'exclusive' && earlier.some(({ token }) => token >= lock.token)) {
      this.faults.add('falling token');
    }
    this.#locks.push(lock);
    this.#inside.push(lock);
    this.#audit();
  }

  /** Also checks the claim's own limit, against those that hold from before the call until after it. */
  async acquire(locks: Locks, name: string, options: LockOptions) {
    const { limit = 0, weight = 1 } = options;
    this.#largestLimit = Math.max(this.#largestLimit, limit);
    const before = this.#inside.filter((lock) => lock.name === name);
    const lock = await locks.acquire(name, options);
    const throughout = before.filter(({ held }) => held).map((lock) => this.#places.get(lock)!);
    if (lock.held && limit > 0 && weightOf(throughout) + weight > limit) this.faults.add('beyond its own limit');
    this.entered(lock, limit, weight);
    return lock;
  }

  /** An adopter goes on with the last holder's token. */
  adopted(lock: Lock) {
    const last = this.#locks.findLastIndex(({ name }) => name === lock.name);
    if (this.#locks[last].token === lock.token && !this.#locks[last].held) this.#locks.splice(last, 1);
    this.entered(lock);
  }

  /** An overlap needs a rival at just the right moment. This finds the opening for one, whether or not it comes. */
  #audit() {
    const { now } = this.world;
    this.#inside = this.#inside.filter(({ held }) => held);
    for (const { name, id, mode } of this.#inside) {
      const [lease, seq] = id.split('-');
      const { number, endsAt, observer } = this.#leases.get(lease)!;
      const guards = this.servers.filter((server) => server.guardsUntil(name, number, Number(seq)) >= endsAt);
      if (guards.length < this.#quorum) this.faults.add('held without a quorum');
      const fault = observer.faultOf(name, Number(seq), mode === 'semaphore');
      if (fault) this.faults.add(fault);
      const claim: Claim | undefined = (this.#quorumLeases[number - 1] as any).claims.get(Number(seq));
      if (this.servers.some((_, node) => claim?.isGrantedBy(node) && !observer.hasGrant(node, claim.seq))) {
        this.faults.add('a vote counted after a late or refused reclaim');
      }
    }
    if (this.#isGraceSkipped) return;
    for (const [index, { graceEndsAt, epoch, grantedEpoch }] of this.servers.entries()) {
      if (now < graceEndsAt && grantedEpoch === epoch) this.faults.add('a grant during grace');
      if (epoch > 1 && this.#hasConflictingVotes(index)) this.faults.add('conflicting votes from one node');
    }
  }

  /** Quorums exclude each other only if no node's unexpired grants conflict, as the clients count them. */
  #hasConflictingVotes(node: number) {
    const counted: Claim[] = [];
    for (const { nodes, claims } of this.#quorumLeases as any[]) {
      if (this.world.now >= nodes[node].renewedAt + this.leaseMs) continue;
      for (const claim of claims.values()) {
        this.#largestLimit = Math.max(this.#largestLimit, claim.limit);
        if (!claim.isGrantedBy(node) || claim.isMoving) continue;
        const others = counted.filter(({ name }) => name === claim.name);
        if (!admits(others[0]?.mode, weightOf(others), { ...claim.request, limit: this.#largestLimit })) return true;
        counted.push(claim);
      }
    }
    return false;
  }

  async run(story: () => Promise<unknown>) {
    if (!(await this.world.run(story, 30 * this.leaseMs))) this.faults.add('stuck');
    return { faults: [...this.faults], grants: this.grants };
  }
}
