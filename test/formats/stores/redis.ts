import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { offsetClock } from '../../support/clock.js';
import { LOOPBACK } from '../../support/ports.js';
import { type RedisServer, startRedlock } from '../../support/servers/redis.js';
import type { SampledStore } from '../sample.js';

const FIFTY_YEARS_MS = 50 * 365 * 86_400_000;

export const redis = sampled(1);
export const redlock = sampled(3);

function sampled(count: number): SampledStore {
  const fileOf = (index: number) => `node-${index + 1}.json`;
  return {
    needs: ['redis-server'],
    entry: 'redis',
    async start(folder) {
      // Tokens start at the server's clock. Only a counter that is ahead of it can show that the counter was read.
      const clock = folder ? undefined : offsetClock(FIFTY_YEARS_MS);
      const { nodes, url, stop } = await startRedlock(count, { env: clock?.env });
      if (folder) await Promise.all(nodes.map((node, index) => restore(node, join(folder, fileOf(index)))));
      return {
        url: count === 1 ? nodes[0].url : url,
        stop,
        correctClock: () => clock?.set(0),
        save: async () =>
          Object.fromEntries(await Promise.all(nodes.map(async (node, index) => [fileOf(index), await dump(node)]))),
        fence: (entry, grant) => withClient(nodes[0], (client) => entry.fencedSet(client, grant, 'balance', 100)),
      };
    },
  };
}

/** JSON of every key. Values are partly MessagePack, so their other bytes are written as %XX. */
function dump(node: RedisServer) {
  return withClient(node, async (client) => {
    const keys = {};
    for (const key of (await client.keys('*')).sort()) {
      if ((await client.pttl(key)) !== -1) throw new Error(`The key ${key} has a TTL, which a sample cannot keep.`);
      if ((await client.type(key)) === 'string') keys[key] = encode((await client.getBuffer(key))!);
      else {
        const fields = Object.entries(await client.hgetallBuffer(key)).map(([field, value]) => [field, encode(value)]);
        keys[key] = Object.fromEntries(fields.sort());
      }
    }
    return `${JSON.stringify(keys, null, 2)}\n`;
  });
}

function restore(node: RedisServer, file: string) {
  return withClient(node, async (client) => {
    for (const [key, value] of Object.entries<any>(JSON.parse(readFileSync(file, 'utf8')))) {
      if (typeof value === 'string') await client.set(key, decode(value));
      else for (const field of Object.keys(value)) await client.hset(key, field, decode(value[field]));
    }
    // The sample names the server that wrote it, and on any other its claims are void. An upgrade of the clients leaves
    // the server running, so this one takes that server's place.
    const info = await client.info();
    const [replicationId, secondId, runId] = ['master_replid', 'master_replid2', 'run_id'].map(
      (name) => new RegExp(`^${name}:(\\w+)`, 'm').exec(info)![1],
    );
    await client.hset('fencepost:locks', { primary: `master_replid:${replicationId}`, server: `${runId} ${secondId}` });
  });
}

function encode(bytes: Buffer) {
  return bytes.toString('latin1').replace(/[^ -~]|%/g, (byte) => `%${Buffer.from(byte, 'latin1').toString('hex')}`);
}

function decode(text: string) {
  const bytes = text.replace(/%(..)/g, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
  return Buffer.from(bytes, 'latin1');
}

async function withClient<T>({ port }: RedisServer, use: (client: Redis) => Promise<T>) {
  const client = new Redis({ host: LOOPBACK, port, protocol: 2 });
  try {
    return await use(client);
  } finally {
    client.disconnect();
  }
}
