import { repeat } from '../worker/work.js';
import { newLeaseId } from './client.js';
import { connect, KEY, ONE_NODE } from './redis.js';

/** As many as fencepost evicts in one script. */
const EVICTED_AT_A_TIME = 200;
/** Runs one command on the fields from ARGV[2] to ARGV[3]. */
const SCRIPT = `
local args = {}
for seq = ARGV[2], ARGV[3] do
  args[#args + 1] = ARGV[4] .. seq
  if ARGV[1] == 'HSET' then args[#args + 1] = seq end
end
return redis.call(ARGV[1], KEYS[1], unpack(args))`;

/** The floor of `fleet-script`: it writes, reads and deletes a field for each claim, in batches of fencepost's sizes. */
export async function runBareScripts(url: string, claims: number): Promise<void> {
  const lease = newLeaseId();
  const { nodes, sha } = await connect(url, lease, SCRIPT);
  for (const [command, size] of Object.entries({
    HSET: ONE_NODE.size,
    HMGET: ONE_NODE.size,
    HDEL: EVICTED_AT_A_TIME,
  })) {
    let last = 0;
    await repeat(Math.ceil(claims / size), ONE_NODE.maxInFlight, async () => {
      const first = last + 1;
      last = Math.min(last + size, claims);
      await nodes[0]?.evalsha(sha, 1, KEY, command, first, last, lease);
    });
  }
  nodes[0]?.disconnect();
}
