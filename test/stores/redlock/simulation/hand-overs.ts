import type { Lock, Locks } from '../../../../src/index.js';
import { quorumOf } from '../../../../src/stores/redlock/quorum.js';
import { range } from '../../../support/helpers.js';
import { Cluster } from './cluster.js';
import { LEASE_MS, type Mishap } from './network.js';

const DETACHABLE = { detachable: true };
const FOR_EVER = { ttl: '1h' };
const refused = () => undefined;

/** Gives the winner, if there is one. */
async function raceToAdopt(cluster: Cluster, clients: Locks[], ticket: string) {
  const adopt = async (locks: Locks) => {
    const lock = await locks.adopt(ticket).catch(refused);
    if (lock) cluster.adopted(lock);
    return lock;
  };
  const winners = (await Promise.all(clients.map(adopt))).filter((lock) => lock !== undefined);
  if (winners.length > 1) cluster.faults.add('adopted twice');
  return winners.at(0);
}

async function untilNoClaims({ world }: Cluster, servers: Cluster['servers']) {
  while (servers.some(({ queues }) => queues.locks.size > 0)) await world.sleep(200);
}

/** Locks pass from client to client through a storm, while others wait for them. A lock may be lost, but never shared. */
export function handOverStorm(seed: number) {
  const cluster = new Cluster(seed, 0);
  const { world, servers, routes, weather } = cluster;
  const restarts = world.chance(0.5);
  const endMs = 4 * LEASE_MS;
  /** Until when the name must stay taken. */
  let takenUntil = 0;

  function strike() {
    if (restarts && world.chance(0.6)) world.pick(servers).restart();
    else world.pick(world.pick(routes)).cutUntil = world.now + world.between(0, 2 * LEASE_MS);
  }

  async function handOver(lock: Lock, clients: Locks[]) {
    const [start, ttl] = [world.now, world.pick([50, 2 * LEASE_MS])];
    const ticket = await lock.detach({ ttl }).catch(refused);
    if (!ticket) return undefined;
    takenUntil = start + ttl;
    await world.sleep(world.pick([0, world.between(0, 3 * LEASE_MS)]));
    takenUntil = Math.min(takenUntil, world.now);
    const winner = await raceToAdopt(cluster, clients, ticket);
    if (winner) world.after(world.between(0, LEASE_MS), () => void replay(clients, ticket));
    return winner;
  }

  async function replay(clients: Locks[], ticket: string) {
    if (await world.pick(clients).adopt(ticket).catch(refused)) cluster.faults.add('adopted twice');
  }

  async function work(locks: Locks, _: number, clients: Locks[]) {
    while (world.now < endMs) {
      let lock: Lock | undefined = await cluster.acquire(locks, 'a', DETACHABLE);
      if (!restarts && lock.held && world.now < takenUntil) cluster.faults.add('entered within the ttl');
      for (const _ of range(2)) {
        await world.sleep(world.pick([0, 0, world.between(0, 1.5 * LEASE_MS)]));
        if (lock) lock = await handOver(lock, clients);
      }
      await lock?.release();
    }
  }

  return cluster.run(async () => {
    const clients = await Promise.all(range(3).map(() => cluster.connect()));
    weather.lossOdds = world.pick([0, 0.02, 0.1]);
    weather.delayOdds = world.pick([0, 0.03, 0.15]);
    weather.findOdds = world.pick([0, 1]);
    for (const route of routes.flat()) {
      if (world.chance(0.3)) route.reclaimMishaps.push(world.pick<Mishap>(['unanswered', 'stranded', 'slow']));
    }
    for (const _ of range(world.pick([0, 4, 12]))) world.after(world.between(0, endMs), strike);
    world.after(endMs, () => Object.assign(weather, { lossOdds: 0, delayOdds: 0 }));
    await Promise.all(clients.map(work));
    await untilNoClaims(cluster, servers);
  });
}

/**
 * A lock is detached as soon as it is won from rivals, and a minority then goes down. Exactly one adopter must get it,
 * and keep it, and its release must let the rivals in.
 */
export function adoptionRace(seed: number) {
  const cluster = new Cluster(seed, 0);
  const { world } = cluster;
  return cluster.run(async () => {
    const clients = await Promise.all(range(world.pick([2, 3, 6])).map(() => cluster.connect()));
    await world.sleep(20);
    let reachable: Cluster['servers'] | undefined;
    const visit = async (locks: Locks) => {
      const lock = await cluster.acquire(locks, 'a', DETACHABLE);
      const ticket = await lock.detach(FOR_EVER);
      reachable ??= cluster.loseMinority();
      const winner = await raceToAdopt(cluster, clients, ticket);
      await world.sleep(world.pick([0, 1.5 * LEASE_MS]));
      if (!winner?.held) cluster.faults.add(winner ? 'lost' : 'no winner');
      await winner?.release();
    };
    await Promise.all(clients.slice(0, 2).map(visit));
    await untilNoClaims(cluster, reachable!);
  });
}

/** A minority misses an adoption. The adopter, or else the next holder, must clear what is left there. */
export function leftovers(seed: number) {
  const cluster = new Cluster(seed, 0);
  const { world, servers, routes } = cluster;
  return cluster.run(async () => {
    const [first, adopter] = await Promise.all(range(2).map(() => cluster.connect()));
    const ticket = await (await cluster.acquire(first, 'a', DETACHABLE)).detach(FOR_EVER);
    const missed = routes[1].slice(quorumOf(servers.length));
    for (const route of missed) route.cutUntil = Infinity;
    await (await raceToAdopt(cluster, [adopter], ticket))!.release();
    if (world.chance(0.5)) for (const route of missed) route.cutUntil = 0;
    else {
      const lock = await cluster.acquire(first, 'a', { wait: world.pick([0, undefined]) });
      await world.sleep(10);
      await lock.release();
    }
    await untilNoClaims(cluster, servers);
  });
}

/** A minority misses an adoption and the next detach. Then other nodes restart, so that neither claim has a quorum. */
export function twoLeftovers(seed: number) {
  const cluster = new Cluster(seed, 0);
  const { world, servers, routes } = cluster;
  return cluster.run(async () => {
    const [first, adopter, ...others] = await Promise.all(range(4).map(() => cluster.connect()));
    const ticket = await (await cluster.acquire(first, 'a', DETACHABLE)).detach(FOR_EVER);
    for (const route of routes[1].slice(quorumOf(servers.length))) route.cutUntil = Infinity;
    await (await raceToAdopt(cluster, [adopter], ticket))!.detach(FOR_EVER);
    servers[0].restart();
    const isTry = world.chance(0.5);
    await world.sleep(isTry ? 2 * LEASE_MS : world.between(0, 2 * LEASE_MS));
    const visit = async (locks: Locks) =>
      (await cluster.acquire(locks, 'a', { wait: isTry ? 0 : undefined })).release();
    await Promise.all(others.slice(Number(isTry)).map(visit));
  });
}

/**
 * A waiter's answers from different nodes show the claims of different tickets. It must leave the latest on every node,
 * so that the lock outlives a minority.
 */
export function detachedAgain(seed: number) {
  const cluster = new Cluster(seed, 0);
  const { world, servers, routes } = cluster;
  return cluster.run(async () => {
    const [owner, waiter] = await Promise.all(range(2).map(() => cluster.connect()));
    let lock: Lock | undefined = await cluster.acquire(owner, 'a', DETACHABLE);
    void cluster.acquire(waiter, 'a', {}).then(() => cluster.faults.add('entered within the ttl'), refused);
    for (let round = 0; lock && round < 4; round++) {
      const ticket: string = await lock.detach(FOR_EVER);
      await world.sleep(world.between(0, 400));
      if (round === 3) for (const route of routes[0].slice(quorumOf(servers.length))) route.cutUntil = Infinity;
      lock = await raceToAdopt(cluster, [owner], ticket);
    }
    if (!lock) cluster.faults.add('no winner');
  });
}

/** Nodes restart while a lock is detached, or just before. It is adopted if, and only if, a majority has kept it. */
export function forgotten(seed: number) {
  const cluster = new Cluster(seed, 0);
  const { world, servers } = cluster;
  return cluster.run(async () => {
    const [first, adopter] = await Promise.all(range(2).map(() => cluster.connect()));
    const lock = await cluster.acquire(first, 'a', DETACHABLE);
    await world.sleep(LEASE_MS / 2);
    const isBefore = world.chance(0.5);
    let ticket = isBefore ? undefined : await lock.detach(FOR_EVER);
    const kept = servers.filter(() => world.chance(0.5));
    for (const server of servers) if (!kept.includes(server)) server.restart();
    ticket ??= await lock.detach(FOR_EVER);
    await world.sleep(world.between(0, 2 * LEASE_MS));
    const winner = await raceToAdopt(cluster, [adopter], ticket);
    const hasQuorum = kept.length >= quorumOf(servers.length);
    if (winner ? !hasQuorum && !isBefore : hasQuorum || isBefore) cluster.faults.add(winner ? 'revived' : 'no winner');
    await winner?.release();
    await untilNoClaims(cluster, servers);
  });
}
