import type { SrvRecord } from 'node:dns';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import { LockUsageError } from '../../errors.js';
import { type Address, showAddress } from '../url.js';
import { type Deployment, type Dial, unreadableSetting } from './deployment.js';
import { connectionLike, directTo, type Ioredis, type IoredisOptions, loadIoredis } from './ioredis.js';
import { clusterResolver, type Seed } from './resolvers.js';

type StartupNode = string | number | object;
type Lookup<T> = (hostname: string, callback: (error: Error | null, result: T) => void) => void;

interface NodeOptions {
  readonly username?: string | null | undefined;
  readonly password?: string | null | undefined;
  readonly tls?: object | undefined;
}

interface ClusterOptions extends Pick<IoredisOptions, 'keyPrefix' | 'natMap'> {
  readonly redisOptions?: NodeOptions;
  readonly enableAutoPipelining?: boolean;
  readonly dnsLookup?: Lookup<string>;
  readonly useSRVRecords?: boolean;
  readonly resolveSrv?: Lookup<SrvRecord[]>;
}

interface ClusterSettings {
  readonly options: ClusterOptions;
  /** Not public API, so its absence is checked for. */
  readonly startupNodes?: readonly StartupNode[];
}

export interface IoredisCluster extends ClusterSettings, Pick<Ioredis, 'call'> {
  readonly isCluster: true;
  pipeline(commands: unknown[][]): { exec(): Promise<[[error: Error | null, reply: unknown]]> };
}

/** ioredis 5 routes an auto-pipelined EVAL by its script and not its key, which fails the whole pipeline. */
export async function clusterEval(cluster: IoredisCluster, args: readonly (string | Buffer)[]): Promise<unknown> {
  if (!cluster.options.enableAutoPipelining) return cluster.call('eval', args);
  const [[error, reply]] = await cluster.pipeline([['eval', ...args]]).exec();
  if (error) throw error;
  return reply;
}

export async function clusterDeployment(cluster: ClusterSettings): Promise<Deployment> {
  const create = await loadIoredis();
  const prefix = String(cluster.options.keyPrefix ?? '');
  /** The address that each startup node's name last resolved to. */
  const resolved = new Map<string, string>();

  function startupNodes(): readonly StartupNode[] {
    if (!Array.isArray(cluster.startupNodes)) throw unreadableSetting('ioredis', "a Cluster's startup nodes");
    return cluster.startupNodes;
  }
  function addressOf(node: StartupNode): Address {
    const { host, port } = create(node, { host: '127.0.0.1' }).options;
    return { host: host || '127.0.0.1', port: port || 6379 };
  }
  function seedOf(node: StartupNode): Seed {
    const named = addressOf(node);
    async function resolve(): Promise<Address> {
      const at = await lookUp(named, cluster.options);
      resolved.set(showAddress(named), showAddress(at));
      return at;
    }
    return { ...named, resolve };
  }
  const seeds = (): Seed[] => startupNodes().map(seedOf);
  const dial: Dial = (at, onBroken) => {
    const redisOptions = forMerging(cluster.options.redisOptions ?? {});
    const own = startupNodes().find((node) => {
      const named = showAddress(addressOf(node));
      return [named, resolved.get(named)].includes(showAddress(at as Address));
    });
    // As in the driver, a startup node's own settings override `redisOptions`. For any other node, the first startup
    // node fills in what `redisOptions` lacks, so that a rediss:// URL's password is never sent without TLS.
    const template = own === undefined ? create(redisOptions, startupNodes()[0]) : create(own, redisOptions);
    return connectionLike(template, { db: 0, ...directTo(at) }, onBroken);
  };
  const addressMap = (): ClusterOptions['natMap'] => cluster.options.natMap;

  if (startupNodes().length === 0) throw new LockUsageError('The Cluster client has no startup nodes.');
  return {
    address: seeds().map(showAddress).join(','),
    keyPrefix: () => prefix,
    dial,
    resolver: (key, leaseMs) => clusterResolver({ seeds, dial, addressMap }, key, leaseMs),
  };
}

/** A merge fills in only `undefined`. This keeps a startup node's password with its own TLS and user name. */
function forMerging(options: NodeOptions): NodeOptions {
  const { username, password, tls } = options;
  return { ...options, tls: tls || undefined, username: password ? (username ?? null) : username };
}

/** The driver resolves the names of startup nodes with these options, and leaves other names to Node. */
async function lookUp(named: Address, { dnsLookup, useSRVRecords, resolveSrv }: ClusterOptions): Promise<Address> {
  if (isIP(named.host) || !dnsLookup) return named;
  const lookup = (host: string): Promise<string> =>
    new Promise((resolve, reject) => dnsLookup(host, (error, address) => (error ? reject(error) : resolve(address))));
  if (!useSRVRecords || !resolveSrv) return { host: await lookup(named.host), port: named.port };

  const records = await promisify(resolveSrv)(named.host);
  // Random within a priority, so that a retry does not meet the same dead node.
  const ranked = records.map((record) => ({ ...record, rank: record.priority + Math.random() }));
  for (const { name, port } of ranked.sort((a, b) => a.rank - b.rank)) {
    const host = await lookup(name).catch(() => undefined);
    if (host) return { host, port };
  }
  throw new Error('no SRV record leads to an address');
}
