import { driverOf, type RedisClient } from '../clients/redis/client.js';
import { sameSlotSuffix } from '../clients/redis/slot.js';
import { LockUsageError } from '../errors.js';
import { quote } from '../util/text.js';
import { type FencedLock, type Grant, grantsOf, staleToken } from './grants.js';

// Sent with EVAL each time: it is short, and a retry after NOSCRIPT could reorder the caller's writes.
const FENCE = `
local key, record_key = KEYS[1], KEYS[2]
local grants = cjson.decode(ARGV[1]) -- { name, token } pairs. Tokens are text, as cjson keeps only 14 digits.
local value = ARGV[2]

local stored = redis.call('GET', record_key)
if stored then
  local ok, record = pcall(cjson.decode, stored)
  if not ok or type(record) ~= 'table' or record.format ~= 1 then return { 'format' } end

  -- A lock on many names has a token for each, and tokens are only guaranteed to increase within one name.
  local recorded, highest = {}, '0'
  for _, grant in ipairs(record.grants) do
    recorded[grant.name] = grant.token
    if tonumber(grant.token) > tonumber(highest) then highest = grant.token end
  end
  local shares_a_name, newest = false, 1
  for index, grant in ipairs(grants) do
    local last = recorded[grant.name]
    if last and tonumber(last) > tonumber(grant.token) then return { 'stale', last, index } end
    if last then shares_a_name = true end
    if tonumber(grant.token) > tonumber(grants[newest].token) then newest = index end
  end
  if not shares_a_name and tonumber(highest) > tonumber(grants[newest].token) then
    return { 'stale', highest, newest }
  end
end

-- Write the record first, because a script that fails half-way is not rolled back.
redis.call('SET', record_key, '{"format":1,"grants":' .. ARGV[1] .. '}')
if value then
  redis.call('SET', key, value)
  return { 'passed' }
end
return { 'passed', redis.call('GET', key) }
`;

/**
 * Reads a string, and records the lock's token for the key, so that no earlier holder can write it from now on.
 * Throws `StaleTokenError` if a later holder has read or written it. Gives null if there is no such key.
 */
export async function fencedGet(client: RedisClient, lock: FencedLock, key: string): Promise<string | null> {
  const value = await runFence(client, lock, key);
  return value === null || value === undefined ? null : String(value);
}

/**
 * Writes a value as SET does, and records the lock's token for the key. Throws `StaleTokenError`, and writes nothing,
 * if a later holder has read or written it.
 */
export async function fencedSet(
  client: RedisClient,
  lock: FencedLock,
  key: string,
  value: string | number | Uint8Array,
): Promise<void> {
  if (typeof value !== 'string' && !Number.isFinite(value) && !(value instanceof Uint8Array)) {
    throw new LockUsageError('fencedSet needs a string, a finite number or a Buffer. Use JSON.stringify for the rest.');
  }
  await runFence(client, lock, key, value instanceof Uint8Array ? Buffer.from(value) : String(value));
}

/** Writes `value` if there is one, and otherwise reads. */
async function runFence(client: RedisClient, lock: FencedLock, key: string, value?: string | Buffer): Promise<unknown> {
  const caller = value === undefined ? 'fencedGet' : 'fencedSet';
  const driver = driverOf(client, caller);
  const grants = grantsOf(lock);
  if (typeof key !== 'string') throw new LockUsageError(`${caller} needs the key as a string, after the lock.`);
  // Await only if necessary, or the caller's next command could overtake this one.
  const pendingPrefix = driver.keyPrefix(key);
  const prefix = typeof pendingPrefix === 'string' ? pendingPrefix : await pendingPrefix;
  const recordKey = key + sameSlotSuffix(prefix + key, ':fence:');
  const tokens = JSON.stringify(grants.map(({ name, token }) => ({ name, token: String(token) })));
  const args = value === undefined ? [tokens] : [tokens, value];
  const [status, detail, index] = (await driver.eval(FENCE, [key, recordKey], args)) as unknown[];
  if (String(status) === 'passed') return detail;
  if (String(status) === 'stale') throw staleToken(grants[Number(index) - 1] as Grant, Number(String(detail)));
  throw new LockUsageError(
    `The fence's record ${quote(recordKey)} has a format that this version of fencepost does not know. Upgrade it.`,
  );
}
