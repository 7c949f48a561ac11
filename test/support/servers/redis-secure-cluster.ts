import type { Certificates } from '../certificates.js';
import { freePort, LOOPBACK } from '../ports.js';
import { until } from '../until.js';
import { startRedis, stopAll } from './redis.js';

/** Two primaries that need TLS and a password. The second has every slot, so a client must find it through the first. */
export async function startSecureCluster(tls: Certificates, password: string) {
  const busPorts = [await freePort(), await freePort()] as const;
  const start = (busPort: number) =>
    startRedis({
      tls,
      password,
      args: ['--cluster-enabled', 'yes', '--tls-cluster', 'yes', '--cluster-port', `${busPort}`],
    });
  const [seed, owner] = await Promise.all([start(busPorts[0]), start(busPorts[1])]);
  await owner.call('cluster', 'addslotsrange', 0, 16383);
  await seed.call('cluster', 'meet', LOOPBACK, owner.port, busPorts[1]);
  for (const node of [seed, owner]) {
    const formed = async () => /cluster_state:ok.*known_nodes:2/s.test(await node.call('cluster', 'info'));
    await until(formed, { what: 'the cluster to form', timeoutMs: 30_000, everyMs: 100 });
  }
  return { seed, owner, stop: () => stopAll([seed, owner]) };
}
