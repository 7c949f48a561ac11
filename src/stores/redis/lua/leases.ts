import { defineScript } from '../../../clients/redis/scripts.js';
import { MIN_GRACE_MS } from '../../../store/recovery.js';
import { FIND_INLINE } from './claims.js';
import { ENSURE_EPOCH } from './epoch.js';
import { FORGOTTEN } from './grace.js';
import { ARGUMENTS, HEADER, IS_UNIDENTIFIED, REQUIRE_LEASE } from './header.js';
import { QUEUE } from './queue.js';
import { RECORDS } from './records.js';

/** Deletes garbage from the hash's next fields. The cursor is shared, so that short-lived clients make progress too. */
const SWEEP_STEP = `${QUEUE}
-- Returns true if the field was garbage.
local function sweepField(field, value)
  local kind, name = string.match(field, '^(%l+):(.*)$')
  if kind == 'holders' then
    if getLock('lock:' .. name).scan then return false end
    put(field, false)
  elseif kind == 'lease' then
    local lease = getLease(name)
    if lease then
      if isOverdue(lease) then suspect(name) end
      return false
    end
    -- Its owner may yet try to reclaim what was revoked.
    lease = get(field)
    if lease and lease.revoked and granted ~= epoch and get('state').ageMs <= lease.leaseMs then return false end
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

/** Sentinel leaves a replaced primary writable for about 11 s. */
const REPLICA_LEFT_MS = 30_000;

const SWEEPS_PER_ROUND = 16;

/** How often one of the namespace's clients is told to sweep marks. */
const MARK_SWEEP_MS = 1000;

const HEARTBEAT = `${SWEEP_STEP}${FORGOTTEN}
-- A primary cannot know that it has been replaced, but it sees the promoted replica leave. The count is in the hash, so
-- that a client that comes afterwards is told too. In a new epoch, only a backlog shows that there was a replica.
local function hasReplicaLeft(state)
  local replicas = tonumber(string.match(replication, 'connected_slaves:(%d+)'))
  if not replicas then return nil end
  local before = state.replicas or tonumber(string.match(replication, 'repl_backlog_active:(%d)')) or 0
  if replicas < before then state.replicaLeftAt = now end
  state.replicas = replicas
  return state.replicaLeftAt and math.abs(now - state.replicaLeftAt) < ${REPLICA_LEFT_MS} or nil
end

-- However many clients there are, about ${SWEEPS_PER_ROUND} sweep between two renewals of one. It counts renewals and
-- not beats, because a detach takes a beat but does not sweep.
local function takeSweepTurn(state, lease)
  local renewals = (state.renewals or 0) + 1
  local clients = math.max(1, renewals - (lease.renewals or renewals))
  state.renewals, lease.renewals = renewals, renewals
  return renewals % math.ceil(clients / ${SWEEPS_PER_ROUND}) == 0
end

-- ownerStamp is the caller's wall clock.
local function heartbeat(lease, ownerStamp)
  local state = get('state')
  -- The epoch ages by the smaller of the server's and the clients' elapsed time, so one clock that jumps ahead cannot
  -- shorten grace. Summing the steps lets grace end even if a clock was set back.
  local since = state.serverStamp or now
  state.ageMs = state.ageMs + math.max(0, math.min(now - since, ownerStamp - state.clientStamp))
  state.clientStamp = ownerStamp
  if not ARGV[2] then
    state.serverStamp = now
  elseif state.serverStamp or epoch == knownEpoch then
    -- A time that was passed in is as old as its call, which may have been sent before the last one, or the epoch's start.
    state.serverStamp = math.max(now, since)
  end
  lease.renewedAt, lease.ownerStamp, lease.observed = now, ownerStamp, nil
  put('lease:' .. leaseId, lease)
  if takeSweepTurn(state, lease) then sweep(100) end
  local marks = get('marks')
  if marks and math.abs(now - marks.sweptAt) >= ${MARK_SWEEP_MS} then
    marks.sweptAt, reply.sweepMarks = now, true
    put('marks', marks)
  end
  local leases, forgottenLeaseMs = longLeases(state)
  reply.status = {
    epoch = epoch, ageMs = state.ageMs, forgottenLeaseMs = forgottenLeaseMs, longLeases = leases[1] and leases,
    hasReplicaLeft = hasReplicaLeft(state), nowMicros = digits(nowMicros),
  }
  -- By the end of grace this exceeds every lost token, even one from a clock that was a little ahead.
  if state.ageMs < math.max(${MIN_GRACE_MS}, forgottenLeaseMs, lease.leaseMs) then counter = math.max(counter, nowMicros) end
  state.beat = state.beat + 1
  lease.beat = state.beat
  put('state', state)
  reply.beat = state.beat
end
`;

/**
 * Takes the label, the lease's length and the caller's wall clock. Then what the caller saw in `knownEpoch`: the long
 * leases, the last beat and the highest token. Then the epoch of the lease that this one replaces, or 0. Last, a random
 * text, which names a server that shows no run id. Its epoch would not do: one client's clock can number two alike.
 */
export const OPEN = defineScript(`${ARGUMENTS}${HEADER}${RECORDS}${HEARTBEAT}
local label, leaseMs, ownerStamp, seenLeases, seenBeat, seenToken, heldEpoch, nonce = unpack(args)
${ENSURE_EPOCH}
if epoch ~= knownEpoch then addForgotten(get('state'), seenLeases) end

local lease = getLease(leaseId)
if not lease then
  lease = { epoch = epoch, label = label, leaseMs = leaseMs }
  lease.isReturning = heldEpoch > 0 and heldEpoch ~= tonumber(epoch) or nil
  put(callsField, call)
  countLease(leaseId, lease, 1)
end
local state = get('state')
if not runId then state.serverId = state.serverId or nonce end
heartbeat(lease, ownerStamp)
reply.serverId, reply.isUnidentified = runId or state.serverId, ${IS_UNIDENTIFIED} or nil
return commit()
`);

/**
 * Reports which of the claims in `ownFields` and `seqs` are `missing`. No index lists a lease's claims, so `found` is a
 * sample: those that were revoked, those that block others, and those in the next fields of the hash.
 */
const AUDIT = `${FIND_INLINE}
for _, index in ipairs(others) do
  local seq = string.sub(seqs[index], 1, -2)
  if not findClaim(ownFields[index], leaseId .. '-' .. seq) then append(reply, 'missing', tonumber(seq)) end
end

local function report(field, seq)
  if findClaim(field, leaseId .. '-' .. digits(seq)) then append(reply, 'found', { seq, field }) end
end

for seq, field in pairs(lease.revoked or {}) do
  append(reply, 'revoked', tonumber(seq))
  report(field, tonumber(seq))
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
 * Takes the caller's wall clock, the revocations to acknowledge, the claims to audit, as `REMOVE` takes them,
 * and the beat of the lease's last acknowledged heartbeat.
 */
export const RENEW = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${HEARTBEAT}
local ownerStamp, acknowledged, ownFields, seqs, ackedBeat = unpack(args)
local lease = getLease(leaseId)
if not lease then return '{"ended":true}' end
if lease.beat < ackedBeat then
  redis.call('HDEL', key, 'epoch') -- An older copy has been restored, as in the header.
  return '{"ended":true}'
end
-- A delayed renewal would set ownerStamp back, and then eviction would depend on the server's clock alone.
if tonumber(call) < (lease.renewal or 0) then return '{"late":true}' end
lease.renewal = tonumber(call)
if lease.revoked then
  for _, seq in ipairs(acknowledged) do lease.revoked[digits(seq)] = nil end
end
-- A reopened lease is renewed only after its reclaims, so grace need not wait for it any longer.
if lease.isReturning then countReturn(get('state'), lease) end
lease.isReturning = nil
${AUDIT}
heartbeat(lease, ownerStamp)
return commit()
`);

/**
 * Takes whether grace need not wait for this client any longer. Only a lease of the current epoch can record that, so
 * any other is then left as it is, and the reply is `ended`.
 */
export const CLOSE = defineScript(`${ARGUMENTS}${HEADER}${RECORDS}${FORGOTTEN}
if args[1] then
  if epoch ~= knownEpoch then return '{"ended":true}' end
  local lease, state = getLease(leaseId), get('state')
  if lease and lease.isReturning then
    countReturn(state, lease)
    put('state', state)
  end
end
endLease(leaseId)
return commit()
`);

/** Takes the caller's wall clock, and leases as it saw them. See `needsObservation` in store/failure-detector.ts. */
export const OBSERVE = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}
local clientStamp, suspects = unpack(args)
for _, seen in ipairs(suspects) do
  local lease = getLease(seen.id)
  if lease and lease.beat == seen.beat then
    lease.observed = { at = now, clientStamp = clientStamp }
    put('lease:' .. seen.id, lease)
  end
end
return commit()
`);

/** Takes dead leases to evict. */
export const SWEEP = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${SWEEP_STEP}
evict(args)
sweep(500)
return commit()
`);
