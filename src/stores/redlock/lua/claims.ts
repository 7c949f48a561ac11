// Redlock's additions to the Redis store's scripts. A node has the same layout, but orders its waiters by ticket, so
// that all nodes agree on the order. The stored flag `isHeld` marks a waiter that holds the lock on a quorum.

import { addScript, checkScript } from '../../redis/lua/claims.js';

/** A holder that has no quorum yet is among a node's latest, so a search for those need go no further back. */
const LATEST_HOLDERS = 64;

/** Replaces the Redis store's `FIFO_POLICY`. */
const TICKET_POLICY = `
local function precedes(a, b)
  if a.isHeld ~= b.isHeld then return a.isHeld end
  return a.ticket < b.ticket or (a.ticket == b.ticket and a.ticket > 0 and a.id < b.id)
end

local function latestHolders(lock)
  local holders, waiter = {}, getClaim(lock.waiter)
  local holder = waiter and neighbor(waiter, 'before') or (not waiter and getClaim(lock.tail))
  while holder and #holders < ${LATEST_HOLDERS} do
    holders[#holders + 1] = holder
    holder = neighbor(holder, 'before')
  end
  return holders
end

-- If the claim comes to hold the lock, its client knows that the detached one is a leftover.
local function reportDetached(lock, claim)
  local head = not claim.token and getClaim(lock.head)
  local lease = head and getLease(head.lease)
  if lease and lease.isDetached then append(reply, 'detached', { claim.seq, head.lease }) end
end

-- The search starts at the claim inserted last, so that a batch passes each waiter once.
local lastInserted = {}
local function predecessorFor(lock, claim)
  local before = getClaim(lastInserted[lock]) or getClaim(lock.tail)
  local after = before and neighbor(before, 'after')
  while after and (after.token or precedes(after, claim)) do before, after = after, neighbor(after, 'after') end
  while before and not before.token and precedes(claim, before) do before = neighbor(before, 'before') end
  lastInserted[lock] = claim.id
  return before
end

-- Notifies the holders that a new first waiter precedes. Those without a quorum then yield.
local function afterEnqueue(lock, claim)
  reportDetached(lock, claim)
  if claim.ticket == 0 or lock.waiter ~= claim.id or (claim.ticket > lock.ticket and not claim.isHeld) then return end
  for _, holder in ipairs(latestHolders(lock)) do
    if precedes(claim, holder) then notify(holder, 'contested') end
  end
end

local function heldResult(lock, claim)
  local isContested = lock.waiter and precedes(getClaim(lock.waiter), claim)
  return { isContested and 'contested' or 'held', digits(claim.token) }
end

-- Counts the holders with later tickets, which may yet yield. The digest is equal on nodes with the same holders.
local function busyResult(lock, claim)
  reportDetached(lock, claim)
  if claim.ticket == 0 or claim.ticket > lock.ticket or lock.waiter then return { 'busy' } end
  local digest, later = 1, 0
  for _, holder in ipairs(latestHolders(lock)) do
    if precedes(claim, holder) then later = later + 1 end
    -- Any one holder of another mode blocks the claim, and readers change often, so only the latest counts.
    digest = lock.mode == claim.mode and digest + holder.ticket % 1e9 or math.max(digest, holder.ticket)
  end
  return later > 0 and { 'busy', digits(digest), later } or { 'busy' }
end
`;

/** The fourth argument has, for each claim, false or its `ClaimUpdate` as `[yieldUpTo, token, isHeld]`. */
const APPLY_UPDATE = `
if isInOrder and claim and args[4][index] then
  local lock, yieldUpTo, token, isHeld = getLock(field), unpack(args[4][index])
  local yields = claim.token and claim.token <= yieldUpTo
  if yields or (isHeld and not claim.token) then
    -- The next grant gets a higher token, so that the client can tell it from a late notice of this one.
    if yields then setToken(lock, claim, yieldUpTo) end
    removeClaim(lock, claim)
    claim.token, claim.isHeld = nil, isHeld or nil
    enqueue(lock, claim)
    -- It has entered already, so holders that came later with larger limits must not keep it, and its queue, waiting.
    if isHeld and lock.waiter == claim.id then
      local limit = 0
      for _, holder in ipairs(latestHolders(lock)) do limit = math.max(limit, holder.limit) end
      if hasRoom(lock, { mode = claim.mode, weight = claim.weight, limit = limit }) then
        lock.waiter = claim.after
        grant(lock, claim)
      end
    end
  elseif token > 0 and lock.inline then
    -- It stays inline, so that its removal stays cheap.
    claim.token, lock.token, counter = token, math.max(lock.token, token), math.max(counter, token)
    put(field, string.format('%s %016d', leaseId, token) .. string.sub(redis.call('HGET', key, field), #leaseId + 18))
  elseif claim.token and token > 0 then
    setToken(lock, claim, token)
  end
  put(callsField, call)
elseif claim then
  reportDetached(getLock(field), claim)
end
`;

export const ADD = addScript(TICKET_POLICY);
export const CHECK = checkScript(TICKET_POLICY, APPLY_UPDATE);
