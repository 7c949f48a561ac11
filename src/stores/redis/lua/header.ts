// A namespace is one hash with no TTL, and another for its marks: see marks.ts. The first one's fields:
//
//   format           the version of this layout
//   epoch            a number: see store/recovery.ts. Leases of other epochs are void. A rollback deletes it.
//   granted          the last epoch that may have made an ordinary grant, as opposed to a reclaim
//   primary, server  the server's replication and run ids, which reveal a restart or failover
//   token            the token counter: the highest token so far
//   state            the heartbeat counter (`beat`), the sweep's cursor and turn, the epoch's age, the replica count
//                    and when it last fell, and the long leases that grace must cover: see grace.ts
//   lease:ID         a client's label, its last heartbeat, an observation of that, and claims for its next audit.
//                    For a detached lease, see detaching.ts.
//   calls:ID         the late-add guard: the number of the lease's latest call. An earlier add is then rejected.
//   lock:NAME        an uncontended claim, inline as `LEASE TOKEN SINCE SEQ TICKET MODE LIMIT MAY_QUEUE MEMO`,
//                    or a record with the ends of a queue. `LIMIT` is `LIMIT:WEIGHT` unless the weight is 1.
//   claim:ID-SEQ     a claim in a queue
//   holders:NAME     the leases that hold a large semaphore: see semaphore.ts
//   mark:NAME        a mark that has yet to move to the other hash
//   marks            while there may be marks: the cursors of their sweep, and when it last ran
//
// A claim's `ticket` is the token that a Redlock client proposed. On plain Redis it is 0, and the server chooses:
// a waiter's token is `reserved` when it is queued.
//
// Records are MessagePack, because Lua's JSON keeps 14 digits and a token has 16. A reader ignores the keys
// that it does not know.
//
// Format 1 has the same locks, claims and leases, so every script reads it. Only `OPEN` migrates it.

export const FORMAT = '2';

/**
 * Starts every script. Its first argument is JSON: the caller's lease and epoch, the call's number, `args`, and for a
 * lease the highest add and token that had been acknowledged when the call was sent. A second argument is the time, for
 * a server that denies TIME to scripts: see clients/redis/clock.ts.
 */
export const ARGUMENTS = `
local key, leaseId, knownEpoch, call, args, ackedAdd, ackedToken = KEYS[1], unpack(cjson.decode(ARGV[1]))
`;

/** An expression. It is nil if the server does not show one. */
export const RUN_ID = `string.match(tostring(redis.pcall('INFO', 'server')), 'run_id:(%x+)')`;

export const HEADER_FIELDS = 6;

/**
 * Sets `epoch` (false if the hash is missing, is an older copy, or another server wrote it), `counter` (the highest
 * token), `isAlive` (the caller's lease exists in this epoch) and `isInOrder` (the call passes the late-add guard).
 * `moreFields` is Lua for fields to read in the same command. Their values are in `stored`, after `HEADER_FIELDS` others.
 */
export const header = (moreFields = ''): string => `
local callsField = 'calls:' .. leaseId
local stored = redis.call('HMGET', key, 'format', 'epoch', 'primary', 'token', 'granted', callsField${moreFields && `, ${moreFields}`})
local format, epoch, primary, counter, granted, lastCall = unpack(stored, 1, ${HEADER_FIELDS})
if format and format ~= '${FORMAT}' and format ~= '1' then return redis.error_reply('FORMAT ' .. format) end
counter = tonumber(counter) or 0
local counterAtStart, storedEpoch, isRolledBack = counter, epoch, format and not epoch

-- INFO may be denied, or lack these fields. See hosting.ts.
local replication = redis.pcall('INFO', 'replication')
if type(replication) ~= 'string' then
  replication = ''
elseif not string.find(replication, 'role:master', 1, true) then
  if string.find(replication, 'role:active-replica', 1, true) then return redis.error_reply('PRIMARIES are several.') end
  if string.find(replication, 'role:', 1, true) then return redis.error_reply('READONLY This server is a replica.') end
elseif epoch and not string.find(replication, primary, 1, true) and string.find(replication, 'master_replid:', 1, true) then
  -- A restart, a promotion and a first replica each change the replication id. Only a restart changes the run id, and
  -- only a promotion sets the second replication id.
  local runId, promotedFrom = string.match(redis.call('HGET', key, 'server'), '(%w*) (%w*)')
  local second = string.match(replication, 'master_replid2:(%x+)') or ''
  local isSameRun = ${RUN_ID} == runId
  if not isSameRun or (second ~= promotedFrom and string.find(second, '[^0]')) then
    epoch = false
  elseif leaseId ~= '' then -- A caller without a lease may be read-only.
    redis.call('HDEL', key, 'primary') -- lets a full server write, as in commit()
    redis.call('HSET', key, 'primary', string.match(replication, 'master_replid:%x+'))
  end
end

-- Within an epoch these only rise, so however late a call is, a server that is behind it has been given an older copy
-- of the hash. Every call checks, because an add would cover up the difference.
lastCall = tonumber(lastCall)
if epoch == knownEpoch and (counter < ackedToken or (lastCall and lastCall < ackedAdd)) then
  redis.call('HDEL', key, 'epoch')
  epoch, isRolledBack = false, true
end

local isAlive = epoch == knownEpoch and lastCall
local isInOrder = isAlive and tonumber(call) > lastCall
local nowMicros = ARGV[2] and tonumber(ARGV[2])
if not nowMicros then
  local time = redis.pcall('TIME')
  if not time[1] then return redis.error_reply('NOCLOCK Scripts may not call TIME.') end
  nowMicros = time[1] * 1000000 + time[2]
end
local now = math.floor(nowMicros / 1000)
`;

export const HEADER = header();

/** An expression, after `HEADER`: whether it could not notice a restart or failover. */
export const IS_UNIDENTIFIED = `not (string.find(replication, 'master_replid:', 1, true) and ${RUN_ID})`;

export const REQUIRE_LEASE = `
if not isAlive then return '{"ended":true}' end
`;
