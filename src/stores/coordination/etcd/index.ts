import type { Ensemble } from '../../../clients/ensemble/dialer.js';
import type { StoreUrl } from '../../../clients/url.js';
import type { Store } from '../../../store/contract.js';
import { type EnsembleOptions, ensembleFromOptions, ensembleFromUrl } from '../options.js';
import { EtcdConnection } from './connection.js';

const DEFAULT_PORT = 2379;

/** Options of `etcdStore`. */
export type EtcdOptions = EnsembleOptions;

/** A store on an etcd cluster, for `connect`. Needs etcd 3.4 or later, and no driver. */
export function etcdStore(options: EtcdOptions): Store {
  return createStore(ensembleFromOptions(options, DEFAULT_PORT));
}

export function fromUrl(url: StoreUrl): Store {
  return createStore(ensembleFromUrl(url, DEFAULT_PORT));
}

function createStore(ensemble: Ensemble): Store {
  return { kind: 'etcd', connect: async (settings) => new EtcdConnection(ensemble, settings) };
}
