import { offsetClock } from '../../test/support/clock.js';
import { startProxy } from '../../test/support/proxy.js';
import { hostList, type RedisServer, startRedis, stopAll } from '../../test/support/servers/redis.js';
import { startReplica } from '../../test/support/servers/redis-replicated.js';
import { confirm } from './confirm.js';
import type { Deployment, Server } from './deployment.js';

type Node = RedisServer & Server;

async function startNode(name: string, { env, set } = offsetClock()): Promise<Node> {
  const node = await startRedis({ env });
  return { ...node, name, clock: { set, read: async () => 1000 * (await node.call('time'))[0] } };
}

export async function deployRedis(): Promise<Deployment> {
  const clock = offsetClock();
  const primary = await startNode('Redis', clock);
  const { port } = primary;
  const started: { stop(): Promise<void> }[] = [primary];
  return {
    servers: [primary],
    url: (route) => `redis://${hostList([port], route)}`,
    async staleReplica() {
      const replication = await startProxy(port);
      const replica = await startReplica({ ...primary, port: replication.port }, { env: clock.env });
      started.push(replication, replica);
      replication.hold();
      const marker = `missed-by-${replica.port}`;
      await primary.call('set', marker, 1);
      const promote = async (): Promise<void> => {
        await replica.call('replicaof', 'no', 'one');
        confirm((await replica.call('exists', marker)) === 0, 'the replica is stale');
      };
      return {
        async takeOver() {
          await primary.process.kill();
          await promote();
          await replica.call('config', 'set', 'port', port);
        },
        promoteBesidePrimary: () => promote().then(() => replica.plainUrl),
      };
    },
    stop: async () => void (await Promise.all(started.map((part) => part.stop()))),
  };
}

export async function deployRedlock(): Promise<Deployment> {
  const nodes = await Promise.all([1, 2, 3, 4, 5].map((number) => startNode(`Redis ${number}`)));
  const ports = nodes.map(({ port }) => port);
  return { servers: nodes, url: (route) => `redlock://${hostList(ports, route)}`, stop: () => stopAll(nodes) };
}
