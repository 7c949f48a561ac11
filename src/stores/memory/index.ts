import { refuseOtherParams, type StoreUrl } from '../../clients/url.js';
import type { Connection, Store, StoreSettings } from '../../store/contract.js';
import { memoryConnection } from './connection.js';
import { Namespace } from './namespace.js';

/** Locks within this process. */
class MemoryStore implements Store {
  readonly kind = 'memory';
  readonly namespaces = new Map<string, Namespace>();
  isDown = false;

  async connect(settings: StoreSettings): Promise<Connection> {
    const namespace = this.namespaces.get(settings.namespace) ?? new Namespace();
    this.namespaces.set(settings.namespace, namespace);
    return memoryConnection(() => {
      if (this.isDown) throw new Error('a test has taken it down');
      return namespace;
    }, settings);
  }
}

const storesByName = new Map<string, MemoryStore>();

/** Callers with the same name share a store. An empty name gives a new one. */
export function memoryStore(name: string): MemoryStore {
  const store = storesByName.get(name) ?? new MemoryStore();
  if (name !== '') storesByName.set(name, store);
  return store;
}

export function fromUrl(url: StoreUrl): Store {
  refuseOtherParams(url);
  // memory://NAME is a natural way to type memory:NAME.
  return memoryStore(url.hosts.map(({ host, port }) => (port ? `${host}:${port}` : host)).join() + url.path);
}
