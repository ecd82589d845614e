-- One operation on one name, in full. Each may run twice or late with no harm.
--
-- Each returns nothing for its usual outcome (held, released), or else one of:
--   granted <token> <span>
--   busy | foreign <look_again_ms> <holder's record>
--   closed <opens_in_ms> <cause>     only the grace period is in the way
--   mismatch <permits in use>
--   lost | revoked | migrating | deferred

local Holders = require('holders')
local Lock = require('lock')
local Queue = require('queue')
local Record = require('record')
local Tables = require('tables')

local max, min = math.max, math.min

local DAY_MS = 86400000
-- How long a semaphore's former count is still accepted, after the last acquire that named it.
local CHANGE_OF_COUNT_MS = 3600000
local RIVAL_RESUMES_MS = 20

local Operations = {}

-- How soon a waiter must look again, because what blocks it may end without a message.
local function look_again_ms(call, lock, first_waiter)
  local soonest = first_waiter and first_waiter.expires and first_waiter.expires - call.now_ms or DAY_MS
  if not lock.table.open then
    soonest = lock.table.grace_left_ms
  elseif lock.count > lock.counted and lock.table.grace_left_ms > 0 then
    soonest = min(soonest, lock.check_at - call.now_ms, lock.table.grace_left_ms)
  elseif lock.count > 0 then
    soonest = min(soonest, lock.check_at - call.now_ms)
  elseif lock.mirror == 'foreign' then
    local left = redis.call('PTTL', lock.key)
    soonest = left >= 0 and min(soonest, left) or soonest
  end
  return max(0, min(soonest, DAY_MS)) + 1
end

local function closed(call, lock)
  return 'closed', look_again_ms(call, lock), require('origin').cause(lock.table)
end

local function refuse(call, lock, terms, id, first_waiter)
  if terms.verb == 'wait' then
    Queue.join(call, lock, Record.new(call, lock.table, terms, id, 'w', 0), terms.span)
  end
  local only_grace = not lock.table.open and Holders.is_compatible(lock, terms.mode)
  if only_grace and lock.mirror ~= 'foreign' then
    return closed(call, lock)
  end
  local outcome = lock.mirror == 'foreign' and 'foreign' or 'busy'
  return outcome, look_again_ms(call, lock, first_waiter), lock.count == 1 and Record.encode(lock.first) or ''
end

-- The number that goes with the acquire's privilege, if it has one of this kind.
local function privilege(terms, kind)
  return terms.privilege and terms.privilege.kind == kind and terms.privilege.number
end

-- Whether an acquire has another count of permits than the holders, by accident. During a change on purpose the two
-- counts take turns, since holders of different kinds never fit together.
local function is_mismatch(call, lock, terms)
  local _, count = Holders.weigh(terms.mode)
  local in_use, former = lock.kind, privilege(terms, 'c')
  if lock.counted > 0 and count ~= in_use and former ~= in_use and tonumber(count) and tonumber(in_use) then
    local change = require('notes').read(call, lock, 'counts')
    return change ~= count .. ' ' .. in_use and change ~= in_use .. ' ' .. count
  elseif former then
    require('notes').write(lock, 'counts', call.now_ms + CHANGE_OF_COUNT_MS, former .. ' ' .. count)
  end
end

local function grant(call, lock, terms, id)
  local token, span = Tables.take_tokens(call, lock.table, terms.span)
  Holders.add(lock, Record.new(call, lock.table, terms, id, terms.granted_state, token))
  return token, span
end

-- Grants beside a reservation, which stays until a caller has seen the grant. The reservation may have come back from
-- old data, so this too waits until any later holder has had the grace period to say so.
local function resume(call, lock, terms, id, token)
  if not lock.table.open then
    return closed(call, lock)
  elseif lock.mirror == 'foreign' or not Holders.reservation(call, lock, token) then
    return 'lost'
  elseif lock.count > 1 then
    return 'busy', RIVAL_RESUMES_MS, ''
  end
  return 'granted', grant(call, lock, terms, id)
end

local function acquire(call, lock, terms, id)
  local tbl = lock.table
  if tbl.migrating then
    return 'migrating'
  end
  local checked = Holders.expire(call, lock)
  local own = Holders.find(call, lock, id)
  if own and not tbl.open then
    return closed(call, lock) -- it does not queue, or a hand-off could give it a second seat
  elseif own and own.epoch == tbl.epoch and lock.mirror ~= 'foreign' then
    -- A resend, or a hand-off that was missed.
    Holders.amend(lock, own, { expires = max(own.expires, call.now_ms + terms.ms) })
    return 'granted', own.token, 1
  elseif own then
    Holders.remove(lock, own)
  end
  if privilege(terms, 'r') then
    return resume(call, lock, terms, id, tonumber(terms.privilege.number))
  end

  local first_waiter, unfinished = Queue.advance(call, lock, id)
  local fits = Holders.has_room(lock, terms.mode)
  if fits and lock.counted > 0 and privilege(terms, 'j') then
    first_waiter = { id = id }
  end
  if unfinished or not (checked or fits) then
    return 'deferred'
  elseif is_mismatch(call, lock, terms) then
    return 'mismatch', tonumber(lock.kind)
  elseif not (tbl.open and fits) or lock.mirror == 'foreign' or first_waiter and first_waiter.id ~= id then
    return refuse(call, lock, terms, id, first_waiter)
  end

  local token, span = grant(call, lock, terms, id)
  if first_waiter then
    Queue.leave(call, lock, id)
    Queue.advance(call, lock)
  end
  return 'granted', token, span
end

-- Makes room for a guard that a caller has seen, by removing a quorum's offers, which none has. Returns the outcome if
-- it cannot.
local function make_room(call, lock, mode)
  local checked = Holders.expire(call, lock)
  while checked and lock.offers == lock.count and not Holders.is_compatible(lock, mode) do
    Holders.remove(lock, Holders.in_seat(lock, lock.count))
    call.budget = call.budget - 0.5
    checked = call.budget > 0
  end
  if not Holders.is_compatible(lock, mode) then
    return checked and 'lost' or 'deferred'
  end
end

-- Without a record of this epoch it is a write-back, which goes beside older records and displaces none.
--
-- The exception is a parked record, which would outlast the grace period. Tokens tell which of the two came later. Only
-- a renewal comes from a guard that a caller has seen.
local function renew(call, lock, terms, id, token)
  if Record.is_parked_alone(lock.first) and lock.first.token >= token then
    return 'lost'
  elseif terms.verb == 'renew' then
    Holders.supersede(lock, token)
  end
  local own = Holders.find(call, lock, id)
  local record, refusal = Record.renew(call, lock.table, terms, own, id, token)
  if not record or lock.mirror == 'foreign' then
    return refusal or 'lost'
  elseif own and own.epoch == lock.table.epoch then
    Holders.replace(lock, own, record)
    if record.mode ~= own.mode or own.state == 'o' then
      lock.changed = true
      Queue.advance(call, lock)
    end
  else
    -- Its older record stays if this is refused, as the holder may not hear of that.
    refusal = make_room(call, lock, record.mode)
    if refusal then
      return refusal
    end
    own = own and Holders.read(lock, id) -- it may have changed its seat
    Queue.leave(call, lock, id)
    if own then
      Holders.replace(lock, own, record)
      Queue.advance(call, lock)
    else
      Holders.add(lock, record)
    end
  end
  Tables.note_tokens(call, lock.table, token, terms.span)
end

-- A quorum's node may have only its own offer, and is given the `token` that the holder had.
local function park(call, lock, own, ms, token)
  if own.state ~= 'p' then
    Holders.amend(lock, own, { state = 'p', expires = call.now_ms + ms, token = token })
    Tables.note_tokens(call, lock.table, token or 0, 1)
  end
  Queue.nudge_first(call, lock)
end

-- Ends a hold or a wait. With `terms.ms`, the hold is parked for that long instead.
-- A quorum's holder may pass on an `agreed_token`. If that passes its record's, it passes all that this node has
-- granted.
local function release(call, lock, terms, id, agreed_token)
  local own = Holders.find(call, lock, id)
  if own and terms.ms > 0 then
    return park(call, lock, own, terms.ms, agreed_token)
  elseif own then
    Holders.remove(lock, own)
  elseif lock.table.migrating then
    return 'migrating' -- a waiter's entry is out of reach
  else
    Queue.leave(call, lock, id)
  end
  local checked = Holders.expire(call, lock)
  local usable_token = own and agreed_token and own.token < agreed_token and agreed_token
  local _, unfinished = Queue.advance(call, lock, nil, usable_token)
  if unfinished or not checked and Queue.may_exist(call, lock) then
    return 'deferred'
  end
  return (not own or lock.mirror == 'foreign') and 'lost' or nil
end

local VERBS = { wait = acquire, try = acquire, renew = renew, commit = renew, release = release }

-- Runs the operations that bulk.lua left over, in their order, for as long as the budget lasts. Returns the first
-- error.
-- Redis has no rollback, so an error must not keep tokens out of the table, or grants from their waiters.
function Operations.run(call, batch)
  local lock, failure
  local function run(leftover, key)
    if call.budget <= 0 then
      return 'deferred'
    end
    call.budget = call.budget - 1
    lock = lock or Lock.load(call, leftover.table, key)
    local index = leftover.index
    return VERBS[leftover.terms.verb](call, lock, leftover.terms, batch.ids[index], batch.tokens[index])
  end

  for at, leftover in ipairs(batch.leftovers) do
    local key, following = batch.keys[leftover.index], batch.leftovers[at + 1]
    local ran, outcome, one, other = pcall(run, leftover, key)
    if not ran then
      failure = failure or outcome
    elseif outcome then
      table.insert(batch.exceptions, { leftover.index, outcome, one, other })
    end
    -- Neighbours often have one name, as a hand-off and its holder's return to the queue do. They load and save it
    -- once.
    if lock and not (ran and following and batch.keys[following.index] == key) then
      local saved, problem = pcall(Lock.save, call, lock)
      lock, failure = nil, failure or not saved and problem
    end
  end
  return failure
end

return Operations
