import { connect } from '../../src/index.js';
import type { ServerProcess } from '../../test/support/process.js';
import { startProxy } from '../../test/support/proxy.js';
import { startEtcd } from '../../test/support/servers/etcd.js';
import { startMariadb } from '../../test/support/servers/mysql.js';
import { startPostgres } from '../../test/support/servers/postgres.js';
import { startRedis, startRedlock } from '../../test/support/servers/redis.js';
import type { TestStore } from '../../test/support/servers/server.js';
import { startSqlite } from '../../test/support/servers/sqlite.js';
import { startZookeeper } from '../../test/support/servers/zookeeper.js';
import type { StoreName } from '../subjects/index.js';

type Started = TestStore & { readonly nodes?: readonly { process: ServerProcess }[] };

const START: Record<StoreName, () => Started | Promise<Started>> = {
  sqlite: startSqlite,
  redis: startRedis,
  redlock: () => startRedlock(5),
  mysql: startMariadb,
  postgres: startPostgres,
  zookeeper: () => startZookeeper({ durable: true }),
  etcd: () => startEtcd({ durable: true }),
};

const NO_GRACE = '?grace=0';

/** A store's servers, ready to grant. */
export interface Servers {
  readonly store: StoreName;
  readonly url: string;
  /** The Redis nodes of Redlock. Empty for other stores. */
  readonly nodes: readonly ServerProcess[];
  /** Gives the work a URL on which each round trip takes `ms` longer. */
  delayed<T>(ms: number, work: (url: string) => Promise<T>): Promise<T>;
  stop(): Promise<void>;
}

export async function startServers(store: StoreName, skipGrace = false): Promise<Servers> {
  const started = await START[store]();
  const urlOf: TestStore['url'] = (route) => started.url(route).replace(NO_GRACE, skipGrace ? NO_GRACE : '');
  // The namespace's first client waits for grace, so that no measured one does.
  if (urlOf() !== started.url()) await (await connect(urlOf())).close();
  return {
    store,
    url: urlOf(),
    nodes: started.nodes?.map((node) => node.process) ?? [],
    async delayed(ms, work) {
      const proxy = await startProxy(started.ports);
      proxy.delay(ms, 'requests');
      return work(urlOf(proxy.route)).finally(() => proxy.stop());
    },
    stop: () => started.stop(),
  };
}
