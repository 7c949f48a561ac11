import type { TestContext } from 'vitest';
import type { ConnectOptions } from '../../../src/index.js';
import { Fixture } from '../../support/fixture.js';
import { range } from '../../support/helpers.js';
import { hostList, type RedisOptions, type RedisServer, startRedis } from '../../support/servers/redis.js';
import { until } from '../../support/until.js';

/** As safe as the defaults, in less time. */
export const BRIEF = { lease: '4s', grace: '4s' };

/** Starts Redlock nodes for one test. `optionsOf` gives each node's options. */
export async function startNodes(context: TestContext, count: number, optionsOf = (_: number): RedisOptions => ({})) {
  const fixture = new Fixture(context);
  const nodes = await Promise.all(range(count).map((index) => fixture.own(startRedis(optionsOf(index)))));
  const urlOf = (ports: number[]) => `redlock://${hostList(ports)}`;
  const url = urlOf(nodes.map(({ port }) => port));
  return {
    fixture,
    nodes,
    url,
    urlOf,
    direct: (options: ConnectOptions = { grace: 0 }) => fixture.connectTo(url, options),

    /** A client with a proxy in front of each node. It has a lease on all of them. */
    async remote(options: ConnectOptions = { grace: 0 }) {
      const proxies = await Promise.all(nodes.map(({ port }) => fixture.proxy(port)));
      const locks = await fixture.connectTo(urlOf(proxies.map(({ port }) => port)), options);
      const name = `everywhere ${proxies[0].port}`;
      await locks.withLock(name, () => untilOn(nodes, name));
      return { locks, proxies };
    },
  };
}

export const has = async (node: RedisServer, name: string) =>
  (await node.call('hexists', 'fencepost:locks', `lock:${name}`)) === 1;

export function untilOn(nodes: readonly RedisServer[], name: string) {
  return Promise.all(nodes.map((node) => until(() => has(node, name), { everyMs: 50, timeoutMs: 30_000 })));
}

export function untilNoClaims(nodes: readonly RedisServer[]) {
  const isEmpty = async (node: RedisServer) =>
    !(await node.call('hkeys', 'fencepost:locks')).some((field: string) => /^(lock|claim):/.test(field));
  return Promise.all(nodes.map((node) => until(() => isEmpty(node), { everyMs: 50 })));
}
