import { FORMAT } from './header.js';
import { FEW_HOLDERS, SEMAPHORE } from './semaphore.js';

/** How many claims one script may grant, clear away or walk past, beyond those that it was asked about. */
const MAX_STEPS = 200;

/** The admission rule. A test keeps it equal to `admits` in store/admission.ts. */
export const ADMITS = `
local function admits(holderMode, heldWeight, claim)
  if heldWeight == 0 then return true end
  if claim.mode ~= holderMode then return false end
  return claim.mode == 'shared' or heldWeight + (claim.weight or 1) <= claim.limit
end
`;

/**
 * The claims on a name, as a doubly linked list: holders, then waiters. Only holders have a token. `lock.waiter`
 * is the id of the first waiter, `lock.holders` is a count of claims, and `lock.changes` counts insertions and removals.
 * `claim.lock` is the name's hash field, and `before` and `after` are its links. `generation` changes when a broken list
 * is repaired. A queue from format 1 has none until then. A weight of 1 is not stored, as in format 1.
 *
 * Any field may have been deleted by hand. So follow links with `neighbor`, and look claims up with `findClaim`.
 *
 * A script that runs out of steps leaves the queue sound, and names it in `unfinished`. Its caller goes on with
 * `CONTINUE`. If that client dies, the next add or check on the name takes over.
 */
export const QUEUE = `${ADMITS}
local locks, unfinished, stepsLeft = {}, {}, ${MAX_STEPS}

local function takeStep(field)
  stepsLeft = stepsLeft - 1
  if stepsLeft >= 0 then return true end
  if not unfinished[field] then append(reply, 'unfinished', field) end
  unfinished[field] = true
  return false
end

local function holdersField(field)
  return 'holders:' .. string.sub(field, 6)
end

local function getClaim(id)
  return id and get('claim:' .. id)
end

local function saveClaim(claim)
  put('claim:' .. claim.id, claim)
end

local function parseClaim(field, lease, since, entry)
  local seq, ticket, mode, limit, weight, mayQueue, memo =
    string.match(entry, '^(%d+) (%d+) (%l+) (%d+):?(%d*) (%d) (.*)$')
  return {
    id = lease .. '-' .. seq, lock = field, lease = lease, seq = tonumber(seq), since = tonumber(since),
    ticket = tonumber(ticket), mode = mode, limit = tonumber(limit), weight = tonumber(weight), memo = memo,
  }, mayQueue == '1'
end

-- The same on every Redlock node.
local function grantId(claim)
  return digits(claim.ticket) .. '-' .. string.match(claim.lease, '^%x+')
end

-- Only Redlock starts a summary of a semaphore's holders: see its HOLDERS script.
local function summarize(summary, claim, sign)
  summary.digest = (summary.digest + sign * tonumber(string.sub(redis.sha1hex(grantId(claim)), 1, 13), 16)) % 2 ^ 52
  summary.smallestLimit = math.min(summary.smallestLimit or claim.limit, claim.limit)
end

-- The sign is 1 for a new holder, and -1 for one that leaves.
local function countHolder(lock, claim, sign)
  lock.holders = lock.holders + sign
  if lock.summary then
    if lock.holders > 0 then summarize(lock.summary, claim, sign) else lock.summary = nil end
  end
  if claim.weight then lock.extraWeight = (lock.extraWeight or 0) + sign * (claim.weight - 1) end
end

local function hasRoom(lock, claim)
  return admits(lock.mode, lock.holders + (lock.extraWeight or 0), claim)
end

-- Call before changing a lock. It turns an inline claim into a queue of one.
local function markChanged(lock, field)
  if lock.inline then saveClaim(getClaim(lock.head)) end
  lock.inline = nil
  put(field, lock)
end

local function setAdjacent(lock, before, after)
  if before then before.after = after and after.id; saveClaim(before) else lock.head = after and after.id end
  if after then after.before = before and before.id; saveClaim(after) else lock.tail = before and before.id end
end

local function finishRepair(lock, field)
  local holders, waiters = lock.repair.holders, lock.repair.waiters
  lock.repair, lock.waiter = nil, waiters.first
  lock.head, lock.tail = holders.first or waiters.first, waiters.last or holders.last
  local before, after = getClaim(holders.last), getClaim(waiters.first)
  if before then before.after = waiters.first; saveClaim(before) end
  if after then after.before = holders.last; saveClaim(after) end
  if not lock.head then put(field, false) end
end

-- Rebuilds a broken queue from the claims that can still be reached: from each anchor it goes back as far as it can,
-- and then forward. The others keep the old generation, by which findClaim knows that they are cut off. If it runs
-- out of steps, lock.repair says how far it got.
local function continueRepair(lock, field, steps)
  markChanged(lock, field)
  if not lock.repair then
    lock.repair = { holders = {}, waiters = {} }
    for _, anchor in ipairs({ 'tail', 'waiter', 'head' }) do append(lock.repair, 'anchors', lock[anchor]) end
    lock.generation = math.max((lock.generation or 0) + 1, nowMicros)
    lock.holders, lock.extraWeight, lock.scan, lock.summary = 0, nil, nil, nil
  end
  local job = lock.repair
  for _ = 1, steps do
    local claim = getClaim(job.at)
    if not claim or claim.generation == lock.generation then
      job.at = table.remove(job.anchors)
      job.backFrom = job.at
      if not job.at then return finishRepair(lock, field) end
    elseif job.backFrom then
      local before = getClaim(claim.before)
      local isLinked = before and before.after == claim.id and before.generation ~= lock.generation
      if isLinked and before.id ~= job.backFrom then job.at = before.id else job.backFrom = nil end
    else
      local list = claim.token and job.holders or job.waiters
      local last = getClaim(list.last)
      if last then last.after = claim.id; saveClaim(last) end
      job.at, claim.before, claim.after, claim.generation = claim.after, list.last, nil, lock.generation
      list.first, list.last = list.first or claim.id, claim.id
      saveClaim(claim)
      if claim.token then countHolder(lock, claim, 1) end
    end
  end
end

-- A long queue cannot be used until REPAIR has rebuilt it, so the script fails, and commits nothing. Clients of
-- format 1 could not read a half-repaired queue.
local function repair(field)
  local lock = locks[field]
  local generation = lock.generation or 0
  if not lock.repair then continueRepair(lock, field, format == '${FORMAT}' and ${MAX_STEPS} or math.huge) end
  if not lock.repair then return end
  local hex = string.gsub(field, '.', function(byte) return string.format('%02x', string.byte(byte)) end)
  error('BROKEN ' .. digits(generation) .. ' ' .. hex)
end

-- The side is 'before' or 'after'.
local function neighbor(claim, side)
  local other = getClaim(claim[side])
  if other ~= false then return other end
  repair(claim.lock)
  return getClaim(claim[side])
end

-- lock.token is an upper bound on the name's past and reserved tokens, and lock.ticket on its holders' tickets.
local function getLock(field, value)
  if locks[field] then return locks[field] end
  value = value or redis.call('HGET', key, field)
  local lock = { holders = 0, token = counterAtStart, ticket = 0, generation = nowMicros }
  local lease, token, since, entry = string.match(value or '', '^(%w+) (%d+) (%d+) (.*)$')
  if lease then
    local claim = parseClaim(field, lease, since, entry)
    claim.token, claim.generation = tonumber(token), lock.generation
    records['claim:' .. claim.id] = claim
    lock.inline, lock.head, lock.tail, lock.mode = true, claim.id, claim.id, claim.mode
    lock.token, lock.ticket = math.max(lock.token, claim.token), claim.ticket
    countHolder(lock, claim, 1)
  elseif value then
    lock = cmsgpack.unpack(value)
  end
  locks[field] = lock
  local isBroken = getClaim(lock.head) == false or getClaim(lock.waiter) == false or getClaim(lock.tail) == false
  if isBroken or lock.repair then repair(field) end
  return lock
end

-- Returns the claim if it is in the queue, and deletes it if it has been cut off.
local function findClaim(field, id)
  local lock = getLock(field)
  local claim = getClaim(id)
  if not claim or claim.lock ~= field then return nil end
  if claim.generation == lock.generation then
    local before, after = getClaim(claim.before), getClaim(claim.after)
    local isLinked = before ~= false and (before or { after = lock.head }).after == id
      and after ~= false and (after or { before = lock.tail }).before == id
    if isLinked then return claim end
    repair(field)
    if claim.generation == lock.generation then return claim end
  end
  put('claim:' .. id, false)
end

local function insertClaim(lock, claim, before)
  local after
  if before then after = neighbor(before, 'after') else after = getClaim(lock.head) end
  markChanged(lock, claim.lock)
  claim.generation = lock.generation
  setAdjacent(lock, before, claim)
  setAdjacent(lock, claim, after)
  lock.changes = (lock.changes or 0) + 1
end

local function removeClaim(lock, claim)
  markChanged(lock, claim.lock)
  setAdjacent(lock, neighbor(claim, 'before'), neighbor(claim, 'after'))
  if lock.waiter == claim.id then lock.waiter = claim.after end
  if claim.token then countHolder(lock, claim, -1) end
  lock.changes = (lock.changes or 0) + 1
  put('claim:' .. claim.id, false)
  if lock.scan and lock.scan.last == claim.id then lock.scan.last = claim.before end
  if lock.head then return end
  if lock.scan then put(holdersField(claim.lock), false) end
  lock.scan = nil
  put(claim.lock, false)
end

local function setToken(lock, claim, token)
  markChanged(lock, claim.lock)
  claim.token = token
  saveClaim(claim)
  lock.token, counter = math.max(lock.token, token), math.max(counter, token)
end

local function hold(lock, claim, token)
  setToken(lock, claim, token)
  countHolder(lock, claim, 1)
  lock.mode, lock.ticket = claim.mode, math.max(lock.ticket, claim.ticket)
  local lease = lock.scan and lock.scan.to and getLease(claim.lease)
  if lease then lock.scan.to = math.min(lock.scan.to, lease.renewedAt + lease.leaseMs) end
end

-- Tokens follow the clock, as tickets do, so they keep rising even if the counter is lost.
local function nextToken(lock, claim)
  return math.max(lock.token + 1, claim.ticket > 0 and claim.ticket or nowMicros)
end

local function grant(lock, claim)
  hold(lock, claim, claim.reserved or nextToken(lock, claim))
  -- The counter rises at every grant, so that the header can tell a copy that lacks one.
  if claim.reserved then claim.reserved, claim.grantedAt, counter = nil, nowMicros, counter + 1 end
end

local function removeEndedHeads(lock)
  local head = getClaim(lock.head)
  while head and not getLease(head.lease) and takeStep(head.lock) do
    removeClaim(lock, head)
    head = getClaim(lock.head)
  end
end

-- Grants the lock to the waiters that it now admits.
local function promoteWaiters(lock)
  removeEndedHeads(lock)
  while lock.waiter do
    local claim = getClaim(lock.waiter)
    local lease = getLease(claim.lease)
    if (lease and not hasRoom(lock, claim)) or not takeStep(claim.lock) then return end
    if lease then
      local after = neighbor(claim, 'after')
      lock.waiter = after and after.id
      grant(lock, claim)
      notify(claim, 'held')
    else
      removeClaim(lock, claim)
    end
  end
end
`;

/**
 * A queue policy, which is how `ADD` and `CHECK` can be extended. It is Lua that defines these four functions:
 * where a new waiter goes, what happens once it is there, and the results for a holder and for a rejected try-lock.
 */
export const FIFO_POLICY = `
local function predecessorFor(lock, claim) return getClaim(lock.tail) end

-- Tokens must rise along the queue, so none is reserved behind a waiter from format 1, which gets its own later.
local function afterEnqueue(lock, claim)
  local before = getClaim(claim.before)
  if claim.token or (before and not (before.token or before.reserved)) then return end
  claim.reserved = nextToken(lock, claim)
  lock.token, counter = claim.reserved, math.max(counter, claim.reserved)
end

local function heldResult(lock, claim) return { 'held', digits(claim.token) } end
local function busyResult(lock, claim) return { 'busy' } end
`;

/** Adds waiters, and finds the leases that block them. It needs `QUEUE` and a queue policy. */
export const WAITING = `${SEMAPHORE}
local function enqueue(lock, claim)
  local before = predecessorFor(lock, claim)
  insertClaim(lock, claim, before)
  if not before or before.token then lock.waiter = claim.id end
  promoteWaiters(lock)
  afterEnqueue(lock, claim)
end

local function resultFor(lock, claim)
  if not claim then return { 'retry' } end
  if claim.token then return heldResult(lock, claim) end
  local state = claim.id == lock.waiter and 'queued' or 'behind'
  local before = claim.reserved and claim.mode == 'exclusive' and getClaim(claim.before)
  local isSuccessor = before and before.lease == claim.lease and before.mode == 'exclusive'
  return isSuccessor and { state, digits(claim.reserved), before.seq } or { state }
end

-- Only its owner knows whether a claim is still wanted, so the owner's next audit reports claims that block a queue.
-- A lease has 32 buckets for them. The winner of a collision changes with each heartbeat, so that no claim is starved.
local function reportToOwner(claim)
  local lease, bucket = getLease(claim.lease), digits(claim.seq % 32)
  lease.blocking = lease.blocking or {}
  local occupant = lease.blocking[bucket]
  local function rank(seq) return redis.sha1hex(seq .. ' ' .. lease.beat) end
  if occupant and (occupant.seq == claim.seq or rank(occupant.seq) < rank(claim.seq)) then return end
  lease.blocking[bucket] = { seq = claim.seq, lock = claim.lock }
  put('lease:' .. claim.lease, lease)
end

-- For each lock, the blockers whose lease has expired by this server's clock.
local overdue = {}

-- Calls suspect() for up to count holders, or waiters, starting at id. Removes claims whose lease has ended.
local function suspectRange(lock, id, count, ofHolders)
  local claim, head = getClaim(id), getClaim(lock.head)
  -- Reports cost a write, so make them only if the head has held for 250 ms. A token that was not reserved is its time.
  local isSlow = head and math.abs(nowMicros - (head.grantedAt or head.token or 0)) > 250000
  while claim and count > 0 and (claim.token ~= nil) == ofHolders do
    local lease = getLease(claim.lease)
    if lease then
      suspect(claim.lease)
      if now - lease.renewedAt > lease.leaseMs then append(overdue, lock, claim) end
      if isSlow and not lease.isDetached then reportToOwner(claim) end
      count = count - 1
    elseif takeStep(claim.lock) then
      removeClaim(lock, claim)
    else
      return
    end
    claim = neighbor(claim, 'after')
  end
end

-- Any dead holder of a semaphore frees a permit. Readers must all leave, so checking the first is enough.
local function suspectBlockers(lock, depth)
  local isSemaphore = lock.mode == 'semaphore'
  suspectRange(lock, lock.head, isSemaphore and lock.holders <= ${FEW_HOLDERS} and lock.holders or depth, true)
  if isSemaphore and lock.holders > ${FEW_HOLDERS} then
    for _, id in ipairs(overdueHolders(lock, getClaim(lock.head).lock)) do
      suspect(id)
      append(overdue, lock, { lease = id, token = true })
    end
    -- The failure detector watches the counter meanwhile, so that it can judge a lease as soon as that is reported.
    reply.beat = get('state').beat
  end
  promoteWaiters(lock)
  suspectRange(lock, lock.waiter, depth, false)
end
`;
