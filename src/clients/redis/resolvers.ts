import { setTimeout as sleep } from 'node:timers/promises';
import { LockError, LockUsageError } from '../../errors.js';
import { quote, reasonOf } from '../../util/text.js';
import type { Address } from '../url.js';
import { showAddress } from '../url.js';
import { ReconnectingConnection } from './connection.js';
import { type AddressMap, type Dial, type DriverConnection, mapAddress, type PrimaryResolver } from './deployment.js';
import { slotOf } from './slot.js';

/** A server that the caller named. `resolve` gives the address to dial, where the caller has its own DNS lookup. */
export interface Seed extends Address {
  resolve?(): Promise<Address>;
}

/** The servers that can be asked where the primary is. The functions read the caller's settings as they are now. */
interface Seeds {
  readonly dial: Dial;
  seeds(): readonly Seed[];
  addressMap(): AddressMap | null | undefined;
}

interface Sentinels extends Seeds {
  readonly name: string;
  /** Whether to learn of the other Sentinels, for when none of the seeds answers. */
  readonly discover: boolean;
}

type SlotNode = [host: string | null, port: number];
type SlotRange = [first: number, last: number, primary: SlotNode, ...replicas: SlotNode[]];

const STRAGGLER_MS = 50;
const MAX_NODES_ASKED = 5;

export function sentinelResolver(
  { seeds, dial, addressMap, name, discover }: Sentinels,
  leaseMs: number,
): PrimaryResolver {
  const connections = new Map<string, ReconnectingConnection>();
  let learned: Address[] = [];
  let latest: Address | undefined;
  let closed = false;
  async function learn(connection: DriverConnection): Promise<void> {
    const peers = (await connection.send('sentinel', ['sentinels', name])) as string[][];
    learned = peers.map((fields) => {
      const field = (key: string): string => fields[fields.indexOf(key) + 1] as string;
      return mapAddress(addressMap(), { host: field('ip'), port: Number(field('port')) });
    });
  }
  async function ask(at: Address, onConnect?: (connection: DriverConnection) => void): Promise<Address> {
    const key = showAddress(at);
    const connection =
      connections.get(key) ??
      new ReconnectingConnection({ address: `Sentinel at ${key}`, leaseMs, dial, resolveAddress: () => at, onConnect });
    connections.set(key, connection);
    const reply = (await connection.send('sentinel', ['get-master-addr-by-name', name])) as [string, string] | null;
    if (!reply) throw new Error(`Sentinel knows no primary named ${quote(name)}.`);
    return mapAddress(addressMap(), { host: reply[0], port: Number(reply[1]) });
  }
  function closeAllBut(wanted: readonly Address[]): void {
    for (const [key, connection] of connections) {
      if (wanted.some((at) => showAddress(at) === key)) continue;
      connection.close();
      connections.delete(key);
    }
  }
  const onSeedConnect = discover
    ? (connection: DriverConnection): void => void learn(connection).catch(() => {})
    : undefined;
  return {
    needsPolling: true,
    async resolve() {
      const named = seeds();
      closeAllBut([...named, ...learned]);
      // The two groups do not vote together: a seed can be among the learned under another name, and would count twice.
      const questions = named.map((at) => ask(at, onSeedConnect));
      latest = await mostCommon(questions, latest).catch((error: unknown) => {
        if (closed || learned.length === 0) throw error;
        const others = learned.map((at) => ask(at));
        return mostCommon(others, latest);
      });
      return latest;
    },
    close() {
      closed = true;
      closeAllBut([]);
    },
  };
}

export function clusterResolver({ seeds, dial, addressMap }: Seeds, key: string, leaseMs: number): PrimaryResolver {
  const slot = slotOf(key);
  const connections = new Set<ReconnectingConnection>();
  // The nodes that the cluster told of. They still answer when every node that the caller named has gone.
  let learned: Address[] = [];
  async function ask(seed: Seed): Promise<Address> {
    let at: Address = seed;
    async function find(): Promise<Address> {
      at = (await seed.resolve?.()) ?? seed;
      return at;
    }
    const connection = new ReconnectingConnection({
      address: `Redis at ${showAddress(seed)}`,
      leaseMs,
      dial,
      resolveAddress: find,
    });
    connections.add(connection);
    const ranges = (await connection.send('cluster', ['slots']).catch((error: unknown) => {
      if (!reasonOf(error).includes('cluster support disabled')) throw error;
      throw new LockUsageError(`Redis at ${showAddress(at)} is not part of a cluster. Use a redis:// URL.`);
    })) as SlotRange[];
    const addressOf = ([host, port]: SlotNode): Address => mapAddress(addressMap(), { host: host || at.host, port });
    const range = ranges.find(([first, last]) => first <= slot && slot <= last);
    if (!range) throw new Error(`No node of the cluster serves slot ${slot}.`);
    learned = ranges.flatMap(([, , ...nodes]) => nodes.map(addressOf));
    return addressOf(range[2]);
  }
  function close(): void {
    for (const connection of connections) connection.close();
    connections.clear();
  }
  let asking: Promise<Address> | undefined;
  return {
    needsPolling: false,
    resolve() {
      const known = new Map([...seeds(), ...learned].map((at) => [showAddress(at), at]));
      asking ??= mostCommon(sample([...known.values()], MAX_NODES_ASKED).map(ask)).finally(() => {
        asking = undefined;
        close();
      });
      return asking;
    },
    close,
  };
}

/** The answer given most often, as one informant may be cut off and out of date. It waits for no frozen one. */
async function mostCommon(questions: Promise<Address>[], onTie?: Address): Promise<Address> {
  const answers: Address[] = [];
  const recorded = questions.map(async (question) => answers.push(await question));
  await Promise.any(recorded).catch(({ errors }: AggregateError) => {
    throw errors.find((error) => error instanceof LockError) ?? errors[0];
  });
  await Promise.race([Promise.allSettled(recorded), sleep(STRAGGLER_MS, undefined, { ref: false })]);
  const isSame = (a: Address, b: Address): boolean => showAddress(a) === showAddress(b);
  const votes = (at: Address): number =>
    answers.filter((other) => isSame(at, other)).length + (onTie && isSame(at, onTie) ? 0.5 : 0);
  return answers.reduce((best, at) => (votes(at) > votes(best) ? at : best));
}

function sample<T>(items: T[], count: number): T[] {
  while (items.length > count) items.splice(Math.floor(Math.random() * items.length), 1);
  return items;
}
