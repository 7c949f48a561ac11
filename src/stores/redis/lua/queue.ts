/** The twin of `admits` in core/admission.ts. */
export const ADMITS = `
local function admits(holderMode, holderCount, claim)
  if holderCount == 0 then return true end
  if claim.mode ~= holderMode then return false end
  return claim.mode == 'shared' or holderCount < claim.limit
end
`;

/**
 * The claims on a name, as a doubly linked list: the holders, then from `lock.waiter` on the waiters. Only holders have
 * a token. Waiters are in order of arrival, or on a Redlock node in order of the tickets that their clients chose.
 *
 * Any field may have been deleted by hand. So follow links with `neighbor`, and look claims up with `findClaim`.
 */
export const QUEUE = `${ADMITS}
local locks = {}

local function getClaim(id)
  return id and get('claim:' .. id)
end

local function saveClaim(claim)
  put('claim:' .. claim.id, claim)
end

local function parseClaim(field, lease, since, entry)
  local seq, ticket, mode, limit, mayQueue, memo = string.match(entry, '^(%d+) (%d+) (%l+) (%d+) (%d) (.*)$')
  return {
    id = lease .. '-' .. seq, lock = field, lease = lease, seq = tonumber(seq), since = tonumber(since),
    ticket = tonumber(ticket), mode = mode, limit = tonumber(limit), memo = memo,
  }, mayQueue == '1'
end

-- Call before changing a lock. It turns an inline claim into a queue of one.
local function markChanged(lock, field)
  lock.generation = lock.generation or nowMicros
  if lock.inline then
    getClaim(lock.head).generation = lock.generation
    saveClaim(getClaim(lock.head))
  end
  lock.inline = nil
  put(field, lock)
end

local function setAdjacent(lock, before, after)
  if before then before.after = after and after.id; saveClaim(before) else lock.head = after and after.id end
  if after then after.before = before and before.id; saveClaim(after) else lock.tail = before and before.id end
end

-- Rebuilds a broken queue from the claims that can still be reached. The others keep the old generation.
local function repair(field)
  local lock, holders, waiters, reached = locks[field], {}, {}, {}
  for _, anchor in ipairs({ 'head', 'waiter', 'tail' }) do
    local claim, passed = getClaim(lock[anchor]), {}
    local before = claim and getClaim(claim.before)
    while before and before.after == claim.id and not passed[before] do
      passed[before] = true
      claim, before = before, getClaim(before.before)
    end
    while claim and not reached[claim] do
      reached[claim] = true
      table.insert(claim.token and holders or waiters, claim)
      claim = getClaim(claim.after)
    end
  end
  markChanged(lock, field)
  lock.generation = math.max(lock.generation + 1, nowMicros)
  lock.holders, lock.semaphores, lock.waiter = #holders, 0, waiters[1] and waiters[1].id
  local last
  for _, claims in ipairs({ holders, waiters }) do
    for _, claim in ipairs(claims) do
      if claim.limit > 0 then lock.semaphores = lock.semaphores + 1 end
      setAdjacent(lock, last, claim)
      claim.generation, last = lock.generation, claim
    end
  end
  setAdjacent(lock, last, nil)
  if not last then put(field, false) end
end

-- The side is 'before' or 'after'.
local function neighbor(claim, side)
  if getClaim(claim[side]) == false then repair(claim.lock) end
  return getClaim(claim[side])
end

-- lock.token is at least every token that the name has had, and lock.ticket at least every holder's ticket.
local function getLock(field, value)
  if locks[field] then return locks[field] end
  value = value or redis.call('HGET', key, field)
  local lock = { holders = 0, semaphores = 0, token = counterAtStart, ticket = 0 }
  local lease, token, since, entry = string.match(value or '', '^(%w+) (%d+) (%d+) (.*)$')
  if lease then
    local claim = parseClaim(field, lease, since, entry)
    claim.token = tonumber(token)
    records['claim:' .. claim.id] = claim
    lock.inline, lock.head, lock.tail, lock.holders, lock.mode = true, claim.id, claim.id, 1, claim.mode
    lock.token, lock.ticket = math.max(lock.token, claim.token), claim.ticket
    if claim.limit > 0 then lock.semaphores, lock.limit = 1, claim.limit end
  elseif value then
    lock = cmsgpack.unpack(value)
  end
  locks[field] = lock
  if getClaim(lock.head) == false or getClaim(lock.waiter) == false or getClaim(lock.tail) == false then repair(field) end
  return lock
end

-- Gives the claim if it is in the queue, and deletes it if it has been cut off. Older clients store no generation.
local function findClaim(field, id)
  local lock = getLock(field)
  local claim = getClaim(id)
  if not claim then return nil end
  if not claim.generation or claim.generation == lock.generation then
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
  if claim.limit > 0 then lock.semaphores, lock.limit = lock.semaphores + 1, claim.limit end
end

local function removeClaim(lock, claim)
  markChanged(lock, claim.lock)
  setAdjacent(lock, neighbor(claim, 'before'), neighbor(claim, 'after'))
  if lock.waiter == claim.id then lock.waiter = claim.after end
  if claim.token then lock.holders = lock.holders - 1 end
  if claim.limit > 0 then lock.semaphores = lock.semaphores - 1 end
  put('claim:' .. claim.id, false)
  if not lock.head then put(claim.lock, false) end
end

local function setToken(lock, claim, token)
  markChanged(lock, claim.lock)
  claim.token = token
  saveClaim(claim)
  lock.token, counter = math.max(lock.token, token), math.max(counter, token)
end

-- The time, or a ticket drawn from it, keeps tokens rising when the counter is lost.
local function grant(lock, claim)
  setToken(lock, claim, math.max(lock.token + 1, claim.ticket > 0 and claim.ticket or nowMicros))
  lock.holders, lock.mode, lock.ticket = lock.holders + 1, claim.mode, math.max(lock.ticket, claim.ticket)
end

-- Drops garbage from the front, and hands the lock on.
local function promoteWaiters(lock)
  while lock.head and not getLease(getClaim(lock.head).lease) do removeClaim(lock, getClaim(lock.head)) end
  while lock.waiter do
    local claim = getClaim(lock.waiter)
    if not getLease(claim.lease) then
      removeClaim(lock, claim)
    elseif admits(lock.mode, lock.holders, claim) then
      local after = neighbor(claim, 'after')
      lock.waiter = after and after.id
      grant(lock, claim)
      notify(claim, 'held')
    else
      return
    end
  end
end
`;

/** What `add` and `check` need besides: joining the waiters, and finding who is in the way. */
export const WAITING = `
local function precedes(a, b)
  if a.isHeld ~= b.isHeld then return a.isHeld end
  return a.ticket < b.ticket or (a.ticket == b.ticket and a.ticket > 0 and a.id < b.id)
end

-- Tells holders that the first waiter comes before them. Those that have no majority yet give way.
local function contest(lock, claim)
  if claim.ticket == 0 or lock.waiter ~= claim.id or (claim.ticket > lock.ticket and not claim.isHeld) then return end
  local holder = getClaim(lock.head)
  while holder.token do
    if precedes(claim, holder) then notify(holder, 'contested') end
    holder = neighbor(holder, 'after')
  end
end

-- The search starts at the claim placed last, so that a batch passes each waiter once.
local placed = {}
local function enqueue(lock, claim)
  local before = getClaim(placed[lock]) or getClaim(lock.tail)
  local after = before and neighbor(before, 'after')
  while after and (after.token or precedes(after, claim)) do before, after = after, neighbor(after, 'after') end
  while before and not before.token and precedes(claim, before) do before = neighbor(before, 'before') end
  insertClaim(lock, claim, before)
  if not before or before.token then lock.waiter = claim.id end
  placed[lock] = claim.id
  promoteWaiters(lock)
  contest(lock, claim)
end

local function resultFor(lock, claim)
  if not claim then return { 'retry' } end
  if not claim.token then return { 'queued' } end
  local isContested = lock.waiter and precedes(getClaim(lock.waiter), claim)
  return { isContested and 'contested' or 'held', digits(claim.token) }
end

-- Only its owner knows whether a claim is still wanted, so its next renewal reports those that block a queue. The lease
-- has room for few. Which of two gets a bucket changes with each heartbeat, so that neither is starved.
local function reportToOwner(claim)
  local lease, bucket = getLease(claim.lease), digits(claim.seq % 32)
  lease.blocking = lease.blocking or {}
  local occupant = lease.blocking[bucket]
  local function rank(seq) return redis.sha1hex(seq .. ' ' .. lease.beat) end
  if occupant and (occupant.seq == claim.seq or rank(occupant.seq) < rank(claim.seq)) then return end
  lease.blocking[bucket] = { seq = claim.seq, lock = claim.lock }
  put('lease:' .. claim.lease, lease)
end

-- Reports the leases of at most count claims from id on, holders or waiters, and drops garbage among them.
local function suspectRange(lock, id, count, ofHolders)
  local claim, head = getClaim(id), getClaim(lock.head)
  -- A token is about the time of its grant. A queue that moves needs no reports, and is spared their writes.
  local isStalled = head and math.abs(nowMicros - (head.token or 0)) > 250000
  while claim and count > 0 and (claim.token ~= nil) == ofHolders do
    if getLease(claim.lease) then
      suspect(claim.lease)
      if isStalled then reportToOwner(claim) end
      count = count - 1
    else
      removeClaim(lock, claim)
    end
    claim = neighbor(claim, 'after')
  end
end

-- Any holder of a semaphore may be the one in the way. Of readers, the first is enough.
local function suspectBlockers(lock, semaphoreDepth, depth)
  suspectRange(lock, lock.head, lock.mode == 'semaphore' and semaphoreDepth or depth, true)
  promoteWaiters(lock)
  suspectRange(lock, lock.waiter, depth, false)
end
`;
