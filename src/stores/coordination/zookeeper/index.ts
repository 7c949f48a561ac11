import type { Ensemble } from '../../../clients/ensemble/dialer.js';
import type { StoreUrl } from '../../../clients/url.js';
import { LockUsageError } from '../../../errors.js';
import type { Store } from '../../../store/contract.js';
import { type EnsembleOptions, ensembleFromOptions, ensembleFromUrl } from '../options.js';
import { ZookeeperConnection } from './connection.js';
import { checkRoot } from './layout.js';

const DEFAULT_PORT = 2181;

/** Options of `zookeeperStore`. */
export type ZookeeperOptions = EnsembleOptions;

/** A store on a ZooKeeper ensemble, for `connect`. Needs ZooKeeper 3.6 or later, and no driver. */
export function zookeeperStore(options: ZookeeperOptions): Store {
  return createStore(ensembleFromOptions(options, DEFAULT_PORT));
}

export function fromUrl(url: StoreUrl): Store {
  return createStore(ensembleFromUrl(url, DEFAULT_PORT));
}

function createStore(ensemble: Ensemble): Store {
  checkRoot(ensemble.root);
  if (ensemble.login?.username.includes(':')) throw new LockUsageError('A ZooKeeper user name cannot have a colon.');
  return { kind: 'zookeeper', connect: async (settings) => new ZookeeperConnection(ensemble, settings) };
}
