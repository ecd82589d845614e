-- The one queue, for all modes: nobody is granted ahead of a live waiter that arrived earlier.

-- On a quorum it is an offer, unless all nodes were given the same token, `agreed`, which then needs no writing back.
local function grant(lock, record, wanted_span, agreed)
  local token, span = take_tokens(wanted_span, agreed)
  record.state, record.epoch = quorum and not agreed and 'o' or 'h', slot.epoch
  record.token, record.since = digits(token), digits(now_ms)
  add_holder(lock, record)
  return token, span
end

local function listens(id)
  return call('PUBSUB', 'NUMSUB', 'leasehold:' .. client_of(id))[2] > 0
end

-- Hands the lock to each waiter at the head that fits. Returns the one at which it stopped, which `caller` does too.
local function advance(lock, caller, next_token)
  local steps = 0
  while slot.closed_ms == 0 and not lock.foreign and lock.limit ~= EXCLUSIVE do
    local known = lock.blocked
    local id = known and known.id or call('ZRANGE', lock.queue, WAITERS, '+inf', 'BYSCORE', 'LIMIT', '0', '1')[1]
    if not id or id == caller then
      return id and { id = id }
    end
    local waiter = known or read_entry(lock, id)
    if not waiter or waiter.expires <= now_ms then
      remove_entry(lock, id)
    elseif waiter.epoch ~= slot.epoch or not (known or listens(id)) then
      -- It is dead, or may have left in data that was lost. If it still waits, it queues again.
      remove_entry(lock, id)
      tell_ticket(lock, id, 'nudge')
    elseif not fits(lock, waiter.mode) then
      lock.blocked = waiter
      return waiter
    elseif steps > 0 and budget <= 0 then
      tell_ticket(lock, id, 'nudge') -- its own request carries on from here
      return waiter
    else
      -- The hold ends when the wait would have, so any number of dead waiters cost one lease in all.
      local last_request = waiter.ref
      if lock.used == 0 then
        remove_entry(lock, id) -- beside other holders it is overwritten
      end
      local agreed = waiter.mode == 'x' and next_token
      local token, span = grant(lock, waiter, waiter.span, agreed)
      tell_ticket(lock, id, 'granted', format(agreed and '%s +%d %d ' or '%s %d %d ', last_request, token, span))
    end
    steps, budget = steps + 1, budget - 1
    if budget < -8 and steps > 1 then
      return { unswept = true } -- more dead waiters may follow, and the operation must come again
    end
  end
end

local function enqueue(lock, record, span)
  record.state, record.epoch, record.token, record.ref, record.span = 'w', slot.epoch, '0', request, span
  -- A waiter that is already there keeps its place. Tokens rise, so they order the new arrivals.
  if write_entry(lock, record) or (tonumber(call('ZSCORE', lock.queue, record.id)) or 0) < tonumber(WAITERS) then
    call('ZADD', lock.queue, digits(WAITERS + take_tokens(1)), record.id)
  end
end

-- How soon a waiter must look again, because what blocks it may end without a message.
local function look_again_ms(lock, head)
  local soonest = head and head.expires and head.expires - now_ms or math.huge
  if slot.closed_ms > 0 then
    soonest = slot.closed_ms
  elseif lock.generation then
    local oldest = call('ZRANGE', lock.queue, '0', '(' .. WAITERS, 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2]
    soonest = min(soonest, (tonumber(oldest) or lock.expires) - now_ms)
  elseif lock.sole or lock.foreign then
    local left = lock.sole and lock.sole.expires and lock.sole.expires - now_ms or call('PTTL', lock.key)
    soonest = left >= 0 and min(soonest, left) or soonest
  end
  return max(0, min(soonest, 86400000)) + 1
end
