import { defineScript } from '../../../clients/redis/scripts.js';
import { ARGUMENTS, HEADER, REQUIRE_LEASE } from './header.js';
import { QUEUE, WAITING } from './queue.js';
import { RECORDS } from './records.js';

// `add` and `remove` deal with uncontended names first, and return before the queue's functions are even defined.

/**
 * Takes lock fields, an entry `SEQ TICKET MODE LIMIT WAITS MEMO` for each, and the highest ticket. Claims on free names
 * share `token`; the others have `answers`, by index.
 */
export const ADD = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}
if not isInOrder then return '{"late":true}' end
local fields, entries, ticket = unpack(args)
local values = redis.call('HMGET', key, unpack(fields))
local token = math.max(counter + 1, ticket > 0 and ticket or nowMicros)
local tokenText = string.format('%d', token)
local prefix = string.format('%s %016d %013d ', leaseId, token, now)

local writes, size, taken, contended = { callsField, call, 'token', tokenText }, 4, {}, {}
for index = 1, #fields do
  local field = fields[index]
  if values[index] or taken[field] then
    contended[#contended + 1] = index
  else
    local value = prefix .. entries[index]
    writes[size + 1], writes[size + 2], taken[field] = field, value, value
    size = size + 2
  end
end
redis.call('HSET', key, unpack(writes))
if #contended == 0 then return '{"token":"' .. tokenText .. '"}' end
counter = token
${RECORDS}${QUEUE}${WAITING}

-- Tells a Redlock client whether the holders in its way are rivals that came later, and may yet leave.
local function refusal(lock, claim)
  if claim.ticket == 0 or claim.ticket > lock.ticket or lock.waiter then return { 'busy' } end
  local digest, later, holder = 1, 0, getClaim(lock.head)
  while holder do
    if precedes(claim, holder) then later = later + 1 end
    -- Readers come and go, and one is as good a reason as all.
    digest = lock.mode == claim.mode and digest + holder.ticket % 1e9 or math.max(digest, holder.ticket)
    holder = neighbor(holder, 'after')
  end
  return later > 0 and { 'busy', digits(digest), later } or { 'busy' }
end

local suspectedDepth = {}
local function addToQueue(index)
  local field = fields[index]
  local claim, mayQueue = parseClaim(field, leaseId, now, entries[index])
  local lock = getLock(field, values[index] or taken[field])
  if findClaim(field, claim.id) then return resultFor(lock, getClaim(claim.id)) end
  promoteWaiters(lock)

  local function isMismatch() return claim.limit > 0 and lock.semaphores > 0 and claim.limit ~= lock.limit end
  local function isFree() return not lock.waiter and admits(lock.mode, lock.holders, claim) end
  -- A claim that waits will be checked, so only one that is turned away needs every holder looked at now.
  local depth = mayQueue and not isMismatch() and 16 or math.huge
  if (isMismatch() or not isFree()) and depth > (suspectedDepth[field] or 0) then
    suspectedDepth[field] = depth
    suspectBlockers(lock, depth, isMismatch() and 100 or 1)
  end

  if isMismatch() then return { 'mismatch', digits(lock.limit) } end
  if isFree() then
    insertClaim(lock, claim, getClaim(lock.tail))
    grant(lock, claim)
  elseif mayQueue then
    enqueue(lock, claim)
  else
    return refusal(lock, claim)
  end
  return resultFor(lock, claim)
end

reply.token, reply.results = tokenText, {}
for _, index in ipairs(contended) do reply.results[tostring(index - 1)] = addToQueue(index) end
return commit()
`);

/** Takes lock fields, an entry `[seq]` or `[seq, yieldUpTo, token, isHeld]` for each, and heartbeats to evict. */
export const CHECK = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${QUEUE}${WAITING}
local fields, entries, dead = unpack(args)
evict(dead)

local function amend(lock, claim, yieldUpTo, token, isHeld)
  local yields = claim.token and claim.token <= yieldUpTo
  if yields or (isHeld and not claim.token) then
    -- The next grant has a higher token, so that the client can tell it from news of this one.
    if yields then setToken(lock, claim, yieldUpTo) end
    removeClaim(lock, claim)
    claim.token, claim.isHeld = nil, isHeld or nil
    enqueue(lock, claim)
  elseif claim.token and token > 0 then
    setToken(lock, claim, token)
  end
  put(callsField, call)
end

for index, entry in ipairs(entries) do
  local lock = getLock(fields[index])
  local claim = findClaim(fields[index], leaseId .. '-' .. digits(entry[1]))
  if isInOrder and claim and entry[2] then amend(lock, claim, unpack(entry, 2)) end
end

-- Where one client has died, more may have: look further, so that they do not cost a round trip each.
local depth, looked = #dead > 0 and 100 or 1, {}
reply.results = {}
for index, field in ipairs(fields) do
  local lock = getLock(field)
  if not looked[lock] then
    looked[lock] = true
    promoteWaiters(lock)
    if lock.waiter or #dead > 0 then suspectBlockers(lock, math.huge, depth) end
  end
  reply.results[tostring(index - 1)] = resultFor(lock, findClaim(field, leaseId .. '-' .. digits(entries[index][1])))
end
return commit()
`);

/** Sorts the caller's claims in `fields` and `seqs` into `inline`, by field, and `others`, by index. */
export const FIND_INLINE = `
local values = #fields > 0 and redis.call('HMGET', key, unpack(fields))
-- An inline claim starts with its lease, 16 digits of token, 13 of time, and its seq. A pattern would take five times as long.
local find, ownLease, seqAt = string.find, leaseId .. ' ', #leaseId + 33

local inline, size, others = {}, 0, {}
for index = 1, #fields do
  local value = values[index]
  if value and find(value, ownLease, 1, true) == 1 and find(value, seqs[index], seqAt, true) == seqAt then
    size = size + 1
    inline[size] = fields[index]
  else
    others[#others + 1] = index
  end
end
`;

/** Takes lock fields, a seq and a space for each, and whether an add of any of them may still be on its way. */
export const REMOVE = defineScript(`${ARGUMENTS}
local fields, seqs, isUncertain = unpack(args)
${FIND_INLINE}
-- Freeing one's own lock is right on any server that allows it. But a claim's absence means nothing on a replica, or
-- on a server that does not have the lease.
if #inline > 0 then redis.call('HDEL', key, unpack(inline)) end
if #others == 0 and not isUncertain then return '{}' end
${HEADER}${RECORDS}${QUEUE}
reply.ended = not isAlive or nil
if isUncertain and isInOrder then put(callsField, call) end

-- All leave before the lock is handed on, or it might go to one of them.
for _, index in ipairs(others) do
  local claim = findClaim(fields[index], leaseId .. '-' .. string.sub(seqs[index], 1, -2))
  if claim then removeClaim(getLock(claim.lock), claim) end
end
for _, lock in pairs(locks) do promoteWaiters(lock) end
return commit()
`);

/** Takes lock fields. Gives the holders of each, as `TICKET-LEASE`, with spaces between. */
export const HOLDERS = defineScript(`${ARGUMENTS}${HEADER}${REQUIRE_LEASE}${RECORDS}${QUEUE}
for _, field in ipairs(args) do
  local ids, claim = {}, getClaim(getLock(field).head)
  while claim and claim.token do
    if getLease(claim.lease) then
      suspect(claim.lease)
      ids[#ids + 1] = digits(claim.ticket) .. '-' .. string.match(claim.lease, '^%x+')
    end
    claim = neighbor(claim, 'after')
  end
  append(reply, 'holders', table.concat(ids, ' '))
end
return commit()
`);
