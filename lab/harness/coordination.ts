import { connect } from '../../src/index.js';
import { offsetClock } from '../../test/support/clock.js';
import type { TestEnsemble } from '../../test/support/servers/ensemble.js';
import { startEtcd } from '../../test/support/servers/etcd.js';
import { startZookeeper } from '../../test/support/servers/zookeeper.js';
import type { Deployment, Server, ServerClock } from './deployment.js';

const NODES = 3;

function deploymentOf(product: string, ensemble: TestEnsemble, clock?: ServerClock): Deployment {
  const servers = ensemble.servers.map(
    (process, index): Server => ({
      name: `${product} ${index + 1}`,
      port: ensemble.ports[index] as number,
      process,
      clock,
    }),
  );
  return {
    servers,
    url: ensemble.url,
    leader: async () => servers[await ensemble.leader()] as Server,
    isolate: (server) => ensemble.isolate(servers.indexOf(server)),
    stop: ensemble.stop,
  };
}

/** The three servers share one adjustable clock. */
export async function deployZookeeper(): Promise<Deployment> {
  const { env, set } = offsetClock();
  const ensemble = await startZookeeper({ nodes: NODES, env });
  // ZooKeeper shows its time only as the timestamp of a node that has just been written.
  async function read(): Promise<number> {
    await using locks = await connect(ensemble.url(), { namespace: 'clock' });
    return Date.now() + Number((await locks.diagnose()).clockAheadMs);
  }
  return deploymentOf('ZooKeeper', ensemble, { set, read });
}

export async function deployEtcd(): Promise<Deployment> {
  return deploymentOf('etcd', await startEtcd({ nodes: NODES }));
}
