import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, type Locks } from '../../src/index.js';
import { startProxy, type TcpProxy } from '../support/proxy.js';
import type { TestStore } from '../support/servers/server.js';
import { Child, type ChildOptions } from './child.js';
import { background, LONG, now, within } from './suite.js';
import type { Target } from './target.js';

let scenes = 0;

/** One test's own namespace, and the clients, proxies and processes that end with the test. */
export class Scene {
  readonly namespace = `t${++scenes}_${randomBytes(2).toString('hex')}`;
  /** Other tests share it, unless this one was added by `withOwnStore`. */
  readonly store: TestStore;
  readonly #target: Target;
  readonly #defaults: boolean;
  readonly #proxies: TcpProxy[] = [];
  readonly #cleanUps: (() => Promise<unknown>)[] = [];
  #observer: Promise<Locks> | undefined;

  /** With `defaults`, clients get neither the long lease nor the parameters of the store's URL. */
  constructor(target: Target, store: TestStore, { defaults = false } = {}) {
    this.#target = target;
    this.store = store;
    this.#defaults = defaults;
  }

  get servers(): number {
    return this.store.ports.length;
  }

  url(proxy?: TcpProxy): string {
    const url = this.store.url(proxy?.route);
    return this.#defaults ? url.split('?')[0]! : url;
  }

  get #options() {
    return { namespace: this.namespace, ...(!this.#defaults && LONG) };
  }

  /** What `connect` takes: the URL, or a store made by the target's factory. */
  async source(proxy?: TcpProxy) {
    const own = await this.#target.factory?.(this.url(proxy));
    if (!own) return this.url(proxy);
    this.#cleanUps.push(async () => own.close());
    return own.store;
  }

  async connect(options = {}, proxy?: TcpProxy): Promise<Locks> {
    return this.adopt(await connect(await this.source(proxy), { ...this.#options, ...options }));
  }

  /** Closes the client when the test ends. With no faults staged, that must not take until the core gives up. */
  adopt(locks: Locks): Locks {
    this.#cleanUps.push(() => (this.#proxies.length > 0 ? locks.close() : within(4000, locks.close())));
    return locks;
  }

  /** Clients labelled `client 0`, `client 1` and so on. */
  clients(count: number, options = {}): Promise<Locks[]> {
    return Promise.all(Array.from({ length: count }, (_, n) => this.connect({ label: `client ${n}`, ...options })));
  }

  async proxy(): Promise<TcpProxy> {
    const proxy = await startProxy(this.store.ports);
    this.#proxies.push(proxy);
    return proxy;
  }

  /** A client behind a proxy of its own. It has locked once, so that its connections are open. */
  async proxied(options = {}): Promise<[Locks, TcpProxy]> {
    const proxy = await this.proxy();
    const locks = await this.connect(options, proxy);
    await locks.withLock('warm-up', () => {});
    return [locks, proxy];
  }

  /** Another process, playing one of the roles in roles.mjs. */
  spawn(role: string, args = {}, { options, ...rest }: Partial<ChildOptions> = {}): Child {
    const child = new Child(role, args, {
      url: this.url(),
      options: { ...this.#options, ...options },
      embedded: this.servers === 0,
      ...rest,
    });
    this.#cleanUps.push(() => child.kill());
    return child;
  }

  /** As a client that takes no part sees it. */
  async inspect(name: string) {
    this.#observer ??= this.connect({ label: 'observer' });
    return (await this.#observer).inspect(name);
  }

  /** Waits until the store shows this many claims on the name. */
  async untilClaims(name: string, holders: number, waiters = 0) {
    // Not `until`, which would hide a failed `inspect`.
    const deadline = now() + 20_000;
    for (;;) {
      const state = await this.inspect(name);
      if (state.holders.length === holders && state.waiters.length === waiters) return state;
      if (now() > deadline) throw new Error(`Not ${holders} holders and ${waiters} waiters: ${JSON.stringify(state)}`);
      await sleep(40);
    }
  }

  /** Makes a call that has to wait, and comes back once the store has recorded it. */
  async enqueue<T>(name: string, call: () => Promise<T>) {
    const { holders, waiters } = await this.inspect(name);
    const entered = background(call());
    await this.untilClaims(name, holders.length, waiters.length + 1);
    return { entered };
  }

  size(): Promise<number> {
    return this.store.size(this.namespace);
  }

  async end() {
    for (const proxy of this.#proxies) proxy.heal();
    const failures: unknown[] = [];
    for (const cleanUp of this.#cleanUps.reverse()) await cleanUp().catch((error) => failures.push(error));
    for (const proxy of this.#proxies) await proxy.stop();
    if (failures.length > 0) throw failures[0];
  }
}
