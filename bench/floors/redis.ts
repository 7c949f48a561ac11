import type { Redis } from 'ioredis';
import type { Subject } from '../subjects/subject.js';
import { type Claim, FLOOR, newLeaseId, QUEUE_FLOOR, queueLocker, uncontendedLocker } from './client.js';

export const KEY = 'floor';
export const ONE_NODE = { size: 64, maxInFlight: 8 };
export const SEVERAL_NODES = { size: 128, maxInFlight: 4 };

/** Checks the server's identity, the lease and the late-add guard, and reads `names` in the same command. */
export const CHECKS = `
local stored = redis.call('HMGET', KEYS[1], 'primary', 'token', lease, unpack(names))
if not string.find(redis.call('INFO', 'replication'), stored[1], 1, true) then return 0 end
if not stored[3] or tonumber(stored[3]) >= call then return 0 end`;

/** A claim is one field, and a batch shares its token. A removal deletes only the caller's own claim. */
const UNCONTENDED = `
local lease, call, proposed, names, oldNames, oldTokens = unpack(cjson.decode(ARGV[1]))
if #oldNames > 0 then
  for index, value in ipairs(redis.call('HMGET', KEYS[1], unpack(oldNames))) do
    if value ~= lease .. oldTokens[index] then return redis.error_reply('not the holder') end
  end
  redis.call('HDEL', KEYS[1], unpack(oldNames))
end
if #names == 0 then return 0 end
${CHECKS}
local token = math.max(stored[2] + 1, proposed)
local text = string.format('%d', token)
local writes, value = { lease, call, 'token', text }, lease .. text
for index, name in ipairs(names) do
  if stored[3 + index] then return 0 end
  writes[3 + 2 * index], writes[4 + 2 * index] = name, value
end
redis.call('HSET', KEYS[1], unpack(writes))
return token`;

/** A queue is a list of `LEASE SEQ`. Gives the first token, and then `ahead` for each add. */
const QUEUE = `
local lease, call, names, seqs, oldNames = unpack(cjson.decode(ARGV[1]))
${CHECKS}
for _, name in ipairs(oldNames) do
  redis.call('LPOP', 'floor:' .. name)
  local owner, seq = string.match(redis.call('LINDEX', 'floor:' .. name, 0) or '', '(%w+) (%d+)')
  if owner and owner ~= lease then redis.call('PUBLISH', owner, seq) end
end
local reply = { stored[2] + 1 }
for index, name in ipairs(names) do
  local owner, seq = string.match(redis.call('LINDEX', 'floor:' .. name, -1) or '', '(%w+) (%d+)')
  reply[index + 1] = not owner and 0 or owner == lease and tonumber(seq) or -1
  redis.call('RPUSH', 'floor:' .. name, lease .. ' ' .. seqs[index])
end
if #names > 0 then redis.call('HSET', KEYS[1], lease, call, 'token', string.format('%d', stored[2] + #names)) end
return reply`;

const namesOf = (claims: Claim[]): string[] => claims.map(({ name }) => name);

/** Opens a lease on each node. */
export async function connect(url: string, lease: string, script: string): Promise<{ nodes: Redis[]; sha: string }> {
  const { Redis } = await import('ioredis');
  const nodes = [...url.matchAll(/127\.0\.0\.1:(\d+)/g)].map(([, port]) => new Redis(Number(port), '127.0.0.1'));
  let sha = '';
  for (const node of nodes) {
    const [primary = ''] = /master_replid:\w+/.exec(await node.info('replication')) ?? [];
    await node.hset(KEY, 'primary', primary, lease, 0);
    await node.hsetnx(KEY, 'token', 0);
    sha = (await node.script('LOAD', script)) as string;
  }
  return { nodes, sha };
}

/** The answer that a majority gives. */
export function quorumOf(replies: Promise<unknown>[]): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const answers: unknown[] = [];
    function count(answer: unknown): void {
      answers.push(answer);
      if (answers.filter((other) => other === answer).length > replies.length / 2) resolve(answer);
    }
    for (const reply of replies) reply.then(count, reject);
  });
}

/** For Redis and Redlock. The client proposes each token, so that the nodes agree on it. */
export const redisFloor: Subject = {
  ...FLOOR,
  async open(url) {
    const lease = newLeaseId();
    const { nodes, sha } = await connect(url, lease, UNCONTENDED);
    const firstToken = Date.now() * 1000;
    let call = 0;
    return uncontendedLocker(nodes.length > 1 ? SEVERAL_NODES : ONE_NODE, async (adds, removes) => {
      const oldTokens = removes.map(({ token }) => `${token}`);
      const args = JSON.stringify([lease, ++call, firstToken + call, namesOf(adds), namesOf(removes), oldTokens]);
      const replies = nodes.map((node) => node.evalsha(sha, 1, KEY, args));
      const token = Number(await (nodes.length > 1 ? quorumOf(replies) : replies[0]));
      for (const claim of adds) claim.token = token;
    });
  },
};

export const redisQueueFloor: Subject = {
  ...QUEUE_FLOOR,
  async open(url) {
    const lease = newLeaseId();
    const { nodes, sha } = await connect(url, lease, QUEUE);
    const node = nodes[0] as Redis;
    let call = 0;
    const locker = queueLocker(ONE_NODE, async (adds, removes) => {
      const args = JSON.stringify([lease, ++call, namesOf(adds), adds.map(({ seq }) => seq), namesOf(removes)]);
      const [first = 0, ...aheads] = (await node.evalsha(sha, 1, KEY, args)) as number[];
      for (const [index, claim] of adds.entries()) [claim.token, claim.ahead] = [first + index, aheads[index] ?? 0];
    });
    await node
      .duplicate()
      .on('message', (_, seq) => locker.grant(Number(seq)))
      .subscribe(lease);
    return locker;
  },
};
