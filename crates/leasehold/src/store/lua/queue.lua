-- The one queue, for all modes: nobody is granted ahead of a live waiter that arrived earlier.
--
-- Its keys expire, so Redis may evict them. A waiter then queues again at its next renewal, and has lost only its
-- place.
--   waiters:<key>   a sorted set of ids, by arrival
--   entries:<key>   a hash of id to <last request> <span> <grace, ms> <record>
--                   `span` is how many tokens the waiter wants reserved. `grace` is 0 if it waits for no grace period

local Call = require('call')
local Holders = require('holders')
local Messages = require('messages')
local Record = require('record')
local Slot = require('slot')
local Tables = require('tables')

local Queue = {}

function Queue.order_key(lock)
  return Slot.key_beside(lock.table, 'waiters', lock.key)
end

local function entries_key(lock)
  return Slot.key_beside(lock.table, 'entries', lock.key)
end

function Queue.may_exist(call, lock)
  return lock.queue_until >= call.now_ms and not lock.table.migrating
end

function Queue.first_id(call, lock)
  return Queue.may_exist(call, lock) and redis.call('ZRANGE', Queue.order_key(lock), '0', '0')[1] or nil
end

-- For a hold that may now end sooner than the first waiter expects.
function Queue.nudge_first(call, lock)
  local id = Queue.first_id(call, lock)
  if id then
    Messages.tell_ticket(call, id, lock.key, 'nudge')
  end
end

function Queue.read(lock, id)
  local text = redis.call('HGET', entries_key(lock), id)
  if text then
    local request, span, grace_ms, at = string.match(text, '^(%d+) (%d+) (%d+) ()')
    local waiter = Record.decode(text, at)
    waiter.request, waiter.span, waiter.grace_ms = request, tonumber(span), tonumber(grace_ms)
    return waiter
  end
end

function Queue.leave(call, lock, id)
  if Queue.may_exist(call, lock) then
    lock.blocked = lock.blocked and lock.blocked.id ~= id and lock.blocked
    redis.call('ZREM', Queue.order_key(lock), id)
    redis.call('HDEL', entries_key(lock), id)
  end
end

-- A waiter that is already there keeps its place. Tokens rise, so they order the new arrivals.
function Queue.join(call, lock, waiter, span)
  local order, entries = Queue.order_key(lock), entries_key(lock)
  local terms = string.format('%d %d %d ', call.request, span, lock.table.head.vouched and 0 or call.grace_ms)
  local is_new = redis.call('HSET', entries, waiter.id, terms .. Record.encode(waiter)) == 1
  local arrived_us = not is_new and redis.call('ZSCORE', order, waiter.id)
  if arrived_us then
    waiter.since = math.min(waiter.since, math.floor(arrived_us / 1000))
    redis.call('HSET', entries, waiter.id, terms .. Record.encode(waiter))
  else
    redis.call('ZADD', order, Call.digits(Tables.take_tokens(call, lock.table, 1)), waiter.id)
  end
  lock.blocked = lock.blocked and lock.blocked.id ~= waiter.id and lock.blocked
  lock.queue_until, lock.joined = math.max(lock.queue_until, waiter.expires), true
end

-- Ends the work on a queue: its keys expire with their last waiter, and a free name forgets a queue that is empty.
function Queue.finish(call, lock)
  if lock.joined then
    local expires = Call.digits(lock.queue_until)
    redis.call('PEXPIREAT', Queue.order_key(lock), expires)
    redis.call('PEXPIREAT', entries_key(lock), expires)
  elseif lock.count == 0 and not Queue.first_id(call, lock) and not lock.table.migrating then
    lock.queue_until = 0
  end
end

-- The hold ends when the wait would have, so any number of dead waiters cost one lease in all.
-- On a quorum it is an offer, unless all nodes were given the same token, `agreed`, which then needs no writing back.
local function hand_off(call, lock, waiter, agreed)
  Queue.leave(call, lock, waiter.id)
  local token, span = Tables.take_tokens(call, lock.table, waiter.span, agreed)
  waiter.state, waiter.token, waiter.since = Call.has(call, 'q') and not agreed and 'o' or 'h', token, call.now_ms
  Holders.add(lock, waiter)
  local details = string.format(agreed and '%s +%d %d ' or '%s %d %d ', waiter.request, token, span)
  Messages.tell_ticket(call, waiter.id, lock.key, 'granted', details)
end

-- Hands the lock to each waiter at the head that fits. Returns the one at which it stopped, which `caller` does too,
-- and whether the operation must come again because more dead waiters may follow.
function Queue.advance(call, lock, caller, agreed_token)
  local steps = 0
  while lock.table.open and lock.mirror ~= 'foreign' and not (lock.counted > 0 and lock.kind == 'x') do
    local known = lock.blocked -- the first waiter, once it has been found not to fit
    local id = known and known.id or Queue.first_id(call, lock)
    if not id or id == caller then
      return id and { id = id }
    end
    local waiter = known or Queue.read(lock, id)
    if waiter and waiter.expires <= call.now_ms then
      Queue.leave(call, lock, id)
    elseif not waiter or waiter.epoch ~= lock.table.epoch or not (known or Messages.reach(id)) then
      -- It was evicted, is dead, or may have left in data that was lost. If it still waits, it queues again.
      Queue.leave(call, lock, id)
      Messages.tell_ticket(call, id, lock.key, 'nudge')
    elseif not Holders.has_room(lock, waiter.mode) then
      lock.blocked = waiter
      return waiter
    elseif steps > 0 and call.budget <= 0 or waiter.grace_ms > 0 and not lock.table.head.open then
      -- Its own request carries on from here. Only that can tell whether its grace period is still in the way.
      Messages.tell_ticket(call, id, lock.key, 'nudge')
      return waiter
    else
      hand_off(call, lock, waiter, waiter.mode == 'x' and agreed_token)
    end
    steps, call.budget = steps + 1, call.budget - 1
    if call.budget < -8 and steps > 1 then
      return nil, true
    end
  end
end

return Queue
