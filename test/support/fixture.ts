import type { SpawnOptions } from 'node:child_process';
import { afterAll, beforeAll, type TestContext, test } from 'vitest';
import { parseStoreUrl } from '../../src/clients/url.js';
import { ClientFixture, LONG } from '../../src/conformance/fixture.js';
import { type ConnectOptions, createLocks, type Locks, type LocksOptions, type Store } from '../../src/index.js';
import type { ClaimRequest, StoreSettings } from '../../src/store/contract.js';
import { PLAIN_CLAIM } from '../../src/store/plain-claim.js';
import { randomId } from '../../src/store/random-id.js';
import { storeFromUrl } from '../../src/stores/index.js';
import { within } from './helpers.js';
import { launch } from './launch.js';
import { startProxy, TcpProxy } from './proxy.js';
import type { TestStore } from './servers/server.js';

export { untilClaims } from '../../src/conformance/fixture.js';
export { LONG };

/** A store built on a client of the caller's own. */
export interface OwnClient {
  store: Store;
  /** Closes the caller's client, even if its server does not respond. */
  close(): unknown;
}

export interface FixtureOptions {
  /** By default a new, random one. */
  namespace?: string;
  /** Clients get neither the long lease nor the parameters of the store's URL. */
  productionDefaults?: boolean;
  /** Connects this process through a client of the caller's own, in place of the URL. */
  factory?(url: string): OwnClient | Promise<OwnClient>;
  /** Fails the test if a client takes longer than this to close, unless the test used a proxy. */
  maxCloseMs?: number;
}

/** One test's namespace, and its clients, proxies, processes and servers. They end with the test, last first. */
export class Fixture extends ClientFixture {
  readonly #context: TestContext;
  readonly #store: TestStore | string | undefined;
  readonly #options: FixtureOptions;
  readonly #proxies: TcpProxy[] = [];

  /** `store` may be only a URL. A test that starts its own servers can leave it out, and use `connectTo`. */
  constructor(context: TestContext, store?: TestStore | string, options: FixtureOptions = {}) {
    super(options.namespace, options.productionDefaults ? {} : LONG);
    this.#context = context;
    this.#store = store;
    this.#options = options;
  }

  get store(): TestStore {
    if (typeof this.#store !== 'object') throw new Error('This fixture was not given a TestStore.');
    return this.#store;
  }

  url(proxy?: TcpProxy): string {
    const url = typeof this.#store === 'string' ? this.#store : this.store.url(proxy?.route);
    // A kubeconfig is the store's address, not a setting.
    return this.#options.productionDefaults ? url.replace(/\?(?!kubeconfig=).*/, '') : url;
  }

  /** How many records the namespace has. */
  size(): Promise<number> {
    return this.store.size(this.namespace);
  }

  onEnd(cleanUp: () => unknown) {
    this.#context.onTestFinished(async () => {
      for (const proxy of this.#proxies) proxy.heal();
      await cleanUp();
    });
  }

  /** Waits for a server, or the like, to start, and stops it when the test ends. */
  async own<T extends { stop(): unknown }>(starting: T | Promise<T>): Promise<T> {
    const started = await starting;
    this.onEnd(() => started.stop());
    return started;
  }

  /** Starts a program, and kills it when the test ends. */
  launch(command: string, args: readonly string[], options?: SpawnOptions) {
    const started = launch(command, args, options);
    this.onEnd(() => started.child.kill('SIGKILL'));
    return started;
  }

  /** The first argument for fencepost's `connect`: the URL, or a store made by the factory. */
  async source(proxy?: TcpProxy): Promise<string | Store> {
    const own = await this.#options.factory?.(this.url(proxy));
    if (!own) return this.url(proxy);
    this.onEnd(() => own.close());
    return own.store;
  }

  /** `via` may be a proxy too. */
  override async connect(options: ConnectOptions = {}, via?: TcpProxy | string | Store): Promise<Locks> {
    return super.connect(options, via instanceof TcpProxy ? await this.source(via) : via);
  }

  protected override close(locks: Locks) {
    const { maxCloseMs } = this.#options;
    return maxCloseMs && this.#proxies.length === 0 ? within(maxCloseMs, locks.close()) : locks.close();
  }

  /** A client that connects in the background. */
  async create(options: LocksOptions = {}, proxy?: TcpProxy): Promise<Locks> {
    const locks = createLocks(await this.source(proxy), { ...this.clientOptions, ...options });
    this.onEnd(() => locks.close());
    return locks;
  }

  /** A proxy in front of these ports. It is healed before the clean-up, so that clients can close. */
  async proxy(ports: number | readonly number[] = this.store.ports): Promise<TcpProxy> {
    const proxy = await this.own(startProxy(ports));
    this.#proxies.push(proxy);
    return proxy;
  }

  /** A client behind a proxy of its own. It has locked once, so its connections are open. */
  async proxied(options: ConnectOptions = {}): Promise<[Locks, TcpProxy]> {
    const proxy = await this.proxy();
    const locks = await this.connect(options, proxy);
    await locks.withLock('warm-up', () => {});
    return [locks, proxy];
  }

  /** A store's connection without the core. It has no lease, like that of a command that only reads. */
  async bareConnection(source: string | Store = this.url(), settings: Partial<StoreSettings> = {}) {
    const store = typeof source === 'string' ? await storeFromUrl(parseStoreUrl(source)) : source;
    const defaults = { namespace: this.namespace, label: 'bare', leaseMs: LONG.lease, graceMs: undefined };
    const connection = await store.connect({ ...defaults, ...settings }, new AbortController().signal);
    this.onEnd(() => connection.close());
    return connection;
  }

  /** A lease without the core, so nothing renews it and its calls can come in any order. */
  async bareLease(leaseMs = LONG.lease, url = this.url()) {
    const connection = await this.bareConnection(url, { leaseMs });
    const id = randomLeaseId();
    const granted: number[] = [];
    const lease = await connection.open(id, { granted: (seq) => granted.push(seq), lost() {}, found() {}, ended() {} });
    return { id, lease, connection, granted };
  }
}

export const randomLeaseId = randomId;

/** A claim to add through a bare lease. By default it is exclusive, and may queue. */
export function claimRequest<T extends ClaimRequest>(seq: number, name: string, rest: Partial<T> = {}) {
  return { seq, name, ...PLAIN_CLAIM, ...rest } as T;
}

/** Adds a test that gets a fixture. */
export type Check = (title: string, body: (fixture: Fixture) => Promise<unknown>) => void;

/** Makes a `Check` for this store. Its tests run concurrently, unless `add` is the plain `test`. */
export function checksOn(
  store: () => TestStore | string | undefined,
  add: typeof test.concurrent = test.concurrent,
): Check {
  return (title, body) => add(title, async (context) => void (await body(new Fixture(context, store()))));
}

/** Adds a concurrent test that starts its own servers. */
export const checkOwnServers = checksOn(() => undefined);

/** Starts one store for all the tests of the enclosing `describe`. */
export function sharedStore<T extends TestStore>(start: () => Promise<T>): () => T {
  let store: T;
  beforeAll(async () => {
    store = await start();
  });
  afterAll(() => store?.stop());
  return () => store;
}
