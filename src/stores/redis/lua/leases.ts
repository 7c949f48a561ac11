import { defineScript } from '../../../clients/redis/scripts.js';
import { FIND_INLINE } from './claims.js';
import { ARGUMENTS, FORMAT, HEADER, REQUIRE_LEASE } from './header.js';
import { QUEUE } from './queue.js';
import { RECORDS } from './records.js';

export const MIN_GRACE_MS = 10_000;

/** Deletes garbage from the hash's next fields. The cursor is shared, so that short-lived clients make progress too. */
const SWEEP_STEP = `${QUEUE}
-- Returns true if the field was garbage.
local function sweepField(field, value)
  local kind, name = string.match(field, '^(%l+):(.*)$')
  if kind == 'mark' then
    if tonumber(value) > now then return false end
    put(field, false)
  elseif kind == 'lease' then
    local lease = getLease(name)
    if lease then
      if now - lease.renewedAt > lease.leaseMs or now < lease.renewedAt then suspect(name) end
      return false
    end
    endLease(name)
  elseif kind == 'lock' then
    local inlineOwner = string.match(value, '^(%w+) ')
    if not inlineOwner or getLease(inlineOwner) then return false end
    promoteWaiters(getLock(field, value))
  elseif kind == 'claim' then
    if getLease(string.match(name, '^%w+')) then return false end
    local claim = getClaim(name)
    if claim then
      local lock = getLock(claim.lock)
      -- An older client's claim may be linked only to others that were cut off. It must not lower this queue's counts.
      if not claim.generation and (claim.token or claim.limit > 0) then
        repair(claim.lock)
        claim.generation = claim.generation or 0
      end
      if findClaim(claim.lock, name) then removeClaim(lock, getClaim(name)) end
      promoteWaiters(lock)
    end
  else
    return false
  end
  return true
end

local function sweep(count)
  local state, dropped = get('state'), 0
  local cursor, page = unpack(redis.call('HSCAN', key, state.cursor, 'COUNT', count))
  for index = 1, #page, 2 do
    if sweepField(page[index], page[index + 1]) then dropped = dropped + 1 end
  end
  if cursor ~= state.cursor then
    reply.sweepAgain = dropped > #page / 8 or #page == 0 or nil
    state.cursor = cursor
    put('state', state)
  end
end
`;

const HEARTBEAT = `${SWEEP_STEP}
-- ownerStamp is the caller's wall clock. seenLeaseMs is a lease that the caller saw and the server may have forgotten.
local function heartbeat(lease, ownerStamp, seenLeaseMs)
  local state = get('state')
  -- The epoch ages by the smaller of the server's and the clients' elapsed time, so one clock that jumps ahead cannot
  -- shorten grace. Summing the steps lets grace end even if a clock was set back.
  state.ageMs = state.ageMs + math.max(0, math.min(now - state.serverStamp, ownerStamp - state.clientStamp))
  state.serverStamp, state.clientStamp = now, ownerStamp
  if state.ageMs < state.graceMs then
    -- Once grace is over, a longer lease does not start it again, unless it was in use before the data was lost.
    state.graceMs = math.max(state.graceMs, lease.leaseMs)
    -- By the end of grace this exceeds every lost token, even one from a clock that was a little ahead.
    counter = math.max(counter, nowMicros)
  end
  state.graceMs = math.max(state.graceMs, seenLeaseMs)
  reply.status = {
    epoch = epoch, ageMs = state.ageMs, graceMs = state.graceMs, longestLeaseMs = state.longestLeaseMs,
    infoDenied = not replication, nowMicros = digits(nowMicros),
  }
  state.longestLeaseMs = math.max(state.longestLeaseMs, lease.leaseMs, seenLeaseMs)
  state.beat = state.beat + 1
  lease.beat, lease.renewedAt, lease.ownerStamp = state.beat, now, ownerStamp
  put('state', state)
  put('lease:' .. leaseId, lease)
  reply.beat = state.beat
  sweep(100)
end
`;

/** Takes the label, the lease's length, the caller's wall clock, and the longest lease that it saw in `knownEpoch` or before. */
export const OPEN = defineScript(`${ARGUMENTS}${HEADER}${RECORDS}${HEARTBEAT}
local label, leaseMs, ownerStamp, seenLeaseMs = unpack(args)

-- Whether the hash is missing only because nobody has used the namespace since the server started.
local function isUnused()
  if format or knownEpoch ~= '' or not replication then return false end
  local commands = redis.call('INFO', 'commandstats')
  for _, command in ipairs({ 'flushall', 'flushdb', 'swapdb', 'replicaof', 'slaveof' }) do
    if string.find(commands, 'cmdstat_' .. command .. ':calls=[1-9]') then return false end
  end
  return string.find(replication, 'master_replid2:0+%s') and string.find(redis.call('INFO', 'stats'), '\\nevicted_keys:0')
end

-- Uptime follows the wall clock, so it is too high if the clock was set forward after the start. Even an idle server
-- uses about 1 ms of CPU time a second, so far less than that reveals a large jump.
local function isUptimePlausible(uptime)
  local system, user = string.match(redis.call('INFO', 'cpu'), 'used_cpu_sys:([%d.]+)%s+used_cpu_user:([%d.]+)')
  return system and uptime < 20000 * (system + user)
end

local serverInfo = replication and redis.call('INFO', 'server') or ''
local runId = string.match(serverInfo, 'run_id:(%x+)')
if not epoch then
  local old = get('state') or { beat = 0, longestLeaseMs = 0 }
  local state = {
    beat = old.beat, cursor = '0', longestLeaseMs = old.longestLeaseMs,
    graceMs = math.max(${MIN_GRACE_MS}, old.longestLeaseMs, leaseMs), ageMs = 0, serverStamp = now, clientStamp = ownerStamp,
  }
  local uptime = tonumber(string.match(serverInfo, 'uptime_in_seconds:(%-?%d+)') or 0)
  if isUnused() and isUptimePlausible(uptime) then
    -- Count grace from the server's start, if the caller's clock agrees. Uptime is in whole seconds.
    local startedAt = (time[1] - uptime + 1) * 1000
    state.serverStamp, state.clientStamp = startedAt, startedAt
  end
  epoch = string.sub(redis.sha1hex(leaseId .. digits(nowMicros)), 1, 16)
  counter = math.max(counter, nowMicros)
  put('format', '${FORMAT}')
  put('epoch', epoch)
  put('primary', string.match(replication or '', 'master_replid:%x+') or 'unknown')
  put('server', (runId or '') .. ' ' .. (string.match(replication or '', 'master_replid2:(%x+)') or ''))
  put('state', state)
end

if not getLease(leaseId) then put(callsField, call) end
local lease = getLease(leaseId) or { epoch = epoch, label = label, leaseMs = leaseMs }
heartbeat(lease, ownerStamp, epoch == knownEpoch and 0 or seenLeaseMs)
reply.serverId = runId or epoch
return commit()
`);

/**
 * Reports which of the claims in `fields` and `seqs` are `missing`. No index lists a lease's claims, so `found` is a
 * sample: those that were revoked, those that block others, and those in the next fields of the hash.
 */
const AUDIT = `${FIND_INLINE}
for _, index in ipairs(others) do
  local seq = string.sub(seqs[index], 1, -2)
  if not findClaim(fields[index], leaseId .. '-' .. seq) then append(reply, 'missing', tonumber(seq)) end
end

local function report(field, seq)
  if findClaim(field, leaseId .. '-' .. digits(seq)) then append(reply, 'found', { seq, field }) end
end

for seq, field in pairs(lease.revoked or {}) do
  append(reply, 'revoked', tonumber(seq))
  -- Older clients store true in place of the field.
  if field ~= true then report(field, tonumber(seq)) end
end
for _, claim in pairs(lease.blocking or {}) do report(claim.lock, claim.seq) end
lease.blocking = nil

-- Each lease has its own cursor, because other clients would move the sweep's past this lease's claims.
local cursor, page = unpack(redis.call('HSCAN', key, lease.cursor or '0', 'COUNT', 100))
local ownClaim = 'claim:' .. leaseId .. '-'
lease.cursor = cursor
for index = 1, #page, 2 do
  local field, value = page[index], page[index + 1]
  if find(field, ownClaim, 1, true) == 1 then
    local claim = get(field)
    if claim then report(claim.lock, claim.seq) end
  elseif find(value, ownLease, 1, true) == 1 and find(field, 'lock:', 1, true) == 1 then
    append(reply, 'found', { tonumber(string.match(value, '%d+', seqAt)), field })
  end
end
`;

/**
 * Takes the caller's wall clock, a lease that grace must cover, the revocations to acknowledge, and the claims
 * to audit, as `REMOVE` takes them.
 */
export const RENEW = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${HEARTBEAT}
local ownerStamp, seenLeaseMs, acknowledged, fields, seqs = unpack(args)
local lease = getLease(leaseId)
if not lease then return '{"ended":true}' end
-- A delayed renewal would set ownerStamp back, and then eviction would depend on the server's clock alone.
if tonumber(call) < (lease.renewal or 0) then return '{"late":true}' end
lease.renewal = tonumber(call)
if lease.revoked then
  for _, seq in ipairs(acknowledged) do lease.revoked[digits(seq)] = nil end
end
${AUDIT}
heartbeat(lease, ownerStamp, seenLeaseMs)
return commit()
`);

export const CLOSE = defineScript(`${ARGUMENTS}${HEADER}
redis.call('HDEL', key, 'lease:' .. leaseId, 'calls:' .. leaseId)
return '{}'
`);

/** Takes dead leases to evict. */
export const SWEEP = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${SWEEP_STEP}
evict(args)
sweep(500)
return commit()
`);

/** Takes mark fields and how long to keep each. It sweeps several fields for each, so expired marks cannot pile up. */
export const MARK = defineScript(`${ARGUMENTS}${HEADER}${RECORDS}${SWEEP_STEP}
local fields, keepMs = unpack(args)
if isAlive then sweep(5 * #fields) end
for index, field in ipairs(fields) do put(field, digits(now + keepMs[index])) end
return commit()
`);

/** Takes mark fields. A server that has lost the lease may have lost marks too, so it does not answer. */
export const MARKED = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}
local marked = redis.call('HMGET', key, unpack(args))
for index, expiry in ipairs(marked) do marked[index] = expiry and tonumber(expiry) > now end
return cjson.encode({ marked = marked })
`);
