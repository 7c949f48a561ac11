import { refuseOtherParams, type StoreUrl } from '../../clients/url.js';
import type { Connection, Store, StoreSettings } from '../../store/contract.js';
import { memoryConnection } from './connection.js';
import { Space } from './space.js';

/** Locks within this process. */
class MemoryStore implements Store {
  readonly kind = 'memory';
  readonly spaces = new Map<string, Space>();
  isDown = false;

  async connect(settings: StoreSettings): Promise<Connection> {
    const space = this.spaces.get(settings.namespace) ?? new Space();
    this.spaces.set(settings.namespace, space);
    return memoryConnection(() => {
      if (this.isDown) throw new Error('a test has taken it down');
      return space;
    }, settings);
  }
}

const named = new Map<string, MemoryStore>();

/** One name is one shared store, and no name a fresh one. */
export function memoryStore(name: string): MemoryStore {
  const store = named.get(name) ?? new MemoryStore();
  if (name !== '') named.set(name, store);
  return store;
}

export function fromUrl(url: StoreUrl): Store {
  refuseOtherParams(url);
  // memory://NAME is a natural way to type memory:NAME.
  return memoryStore(url.hosts.map(({ host, port }) => (port ? `${host}:${port}` : host)).join() + url.path);
}
