-- Who holds a name. The lock's key exists for as long as any holder's lease runs.
--
-- record   <id> <state> <mode> <epoch> <token> <since_ms> <pid> <host> <label>
-- id       lh1 <client><ticket>, 16 hex digits each
-- state    h held, o offered (quorum), r revoked, p parked by unlock_after, w waiting
-- mode     x, s, or <taken>/<permits>
--
-- A sole holder's record is the key's value. With several, the value is
--   lh1 shared <state> <limit> <used> <generation> <epoch> <expires_ms>
-- and each has an entry in the hash `records`:
--   <expires_ms> <ref> <span> <record>     ref: a holder's generation, or a waiter's last request
-- The sorted set `queue` orders the entries: holders by expiry, then waiters by arrival. Watchers score below zero.

local EXCLUSIVE, UNLIMITED = -1, 0
local WAITERS = '1000000000000000'

local min = math.min

-- Steps of contended work that this call may still do, so that Redis never stalls for a millisecond.
local budget = 40

-- Channel, message, channel, ...: sent last, so that nobody hears of a write that then fails.
local messages = {}

local function tell(listener, message)
  messages[#messages + 1] = 'leasehold:' .. listener
  messages[#messages + 1] = message
end

local function publish()
  for i = 1, #messages, 2 do
    call('PUBLISH', messages[i], messages[i + 1])
  end
end

local function take_tokens(wanted_span, agreed)
  local token, span = next_tokens(agreed and agreed - 1 or slot.token, wanted_span)
  token = agreed or token
  note_tokens(token, span)
  return token, span
end

local function client_of(id)
  return sub(id, 5, 20)
end

local function tell_ticket(lock, id, news, details)
  tell(client_of(id), news .. ' ' .. sub(id, 21) .. ' ' .. (details or '') .. lock.key)
end

local function decode(text)
  local id, state, mode, its_epoch, token, since, who = match(text, '^(lh1 %x+) (%a) (%S+) (%S+) (%d+) (%d+) (.*)$')
  return id and { id = id, state = state, mode = mode, epoch = its_epoch, token = token, since = since, who = who }
end

local function encode(r)
  return r.id .. ' ' .. r.state .. ' ' .. r.mode .. ' ' .. r.epoch .. ' ' .. r.token .. ' ' .. r.since .. ' ' .. r.who
end

-- Returns what a mode takes, and of how many.
local function weigh(mode)
  if mode == 'x' or mode == 's' then
    return 1, mode == 's' and UNLIMITED or EXCLUSIVE
  end
  local taken, permits = match(mode, '^(%d+)/(%d+)$')
  return tonumber(taken) or 1, tonumber(permits) or EXCLUSIVE
end

local function set_sole(lock, record, value)
  lock.sole, lock.value, lock.state, lock.epoch = record, value, record.state, record.epoch
  lock.used, lock.limit = weigh(record.mode)
end

local function load(key)
  -- Every field is there from the start, which spares Lua from growing the table.
  local lock = {
    key = key, queue = slot.space .. 'queue:' .. key, records = slot.space .. 'records:' .. key,
    foreign = false, used = 0, limit = false, state = false, epoch = false,
    sole = false, value = false, generation = false, expires = false, changed = false, keep_until = false,
    overstated = false, -- the key still shows holders that have left
    blocked = false, -- the first waiter's entry, once it is known not to fit
  }
  local value = try('GET', key)
  if type(value) == 'table' then
    lock.foreign = find(value.err, 'WRONGTYPE', 1, true) or error(value)
  elseif value then
    local sole = decode(value)
    if sole then
      set_sole(lock, sole, value)
    else
      local state, limit, used, generation, its_epoch, expires =
        match(value, '^lh1 shared (%a) (%d+) (%d+) (%d+) (%S+) (%d+)$')
      lock.foreign, lock.state, lock.generation, lock.epoch = not state, state, generation, its_epoch
      lock.limit, lock.used, lock.expires = tonumber(limit), tonumber(used) or 0, tonumber(expires)
    end
  end
  return lock
end

-- A summary from an older epoch may count holders whose entries were evicted. Joining it would keep them alive.
local function is_outdated(lock)
  return lock.generation and lock.epoch ~= slot.epoch and lock.epoch ~= ANY_EPOCH
end

local function fits(lock, mode)
  if lock.foreign or is_outdated(lock) then
    return false
  elseif lock.used == 0 then
    return true
  end
  local weight, limit = weigh(mode)
  return limit == lock.limit and (limit == UNLIMITED or lock.used + weight <= limit)
end

local function read_entry(lock, id)
  local text = call('HGET', lock.records, id)
  if text then
    local expires, ref, span, record = match(text, '^(%d+) (%d+) (%d+) (.*)$')
    local entry = decode(record)
    entry.expires, entry.ref, entry.span = tonumber(expires), ref, tonumber(span)
    return entry
  end
end

local function unblock(lock, id)
  lock.blocked = lock.blocked and lock.blocked.id ~= id and lock.blocked
end

-- Returns whether it is new.
local function write_entry(lock, entry)
  lock.keep_until = max(lock.keep_until or 0, entry.expires)
  unblock(lock, entry.id)
  local text = format('%d %s %d ', entry.expires, entry.ref, entry.span or 1) .. encode(entry)
  return call('HSET', lock.records, entry.id, text) == 1
end

local function remove_entry(lock, id)
  unblock(lock, id)
  call('ZREM', lock.queue, id)
  call('HDEL', lock.records, id)
end

local function write_summary(lock)
  call('SET', lock.key, format('lh1 shared %s %d %d %s %s %d',
    lock.state, lock.limit, lock.used, lock.generation, lock.epoch, lock.expires), 'PXAT', digits(lock.expires))
  lock.overstated = false
end

-- Entries outlive a key that was evicted or displaced. Only those of the key's generation hold it.
local function holds(lock, entry)
  return entry and entry.state ~= 'w' and entry.ref == lock.generation
end

local function find_holder(lock, id)
  if lock.sole then
    return lock.sole.id == id and lock.sole or nil
  end
  local entry = lock.generation and read_entry(lock, id)
  return holds(lock, entry) and entry or nil
end

local function sole_expiry(lock)
  return lock.sole.expires or call('PEXPIRETIME', lock.key)
end

local function write_holder(lock, record)
  if lock.generation then
    lock.expires = max(lock.expires, record.expires)
    if record.state ~= 'o' then
      lock.state = 'h'
    end
    if record.epoch == slot.epoch then
      lock.epoch = slot.epoch
    end
    write_summary(lock)
    record.ref = lock.generation
    write_entry(lock, record)
    call('ZADD', lock.queue, digits(record.expires), record.id)
  else
    local value = encode(record)
    call('SET', lock.key, value, 'PXAT', digits(record.expires or sole_expiry(lock)))
    set_sole(lock, record, value)
    lock.overstated = false
  end
end

local function add_holder(lock, record)
  local sole = lock.sole
  if sole then
    sole.expires = sole_expiry(lock)
    lock.sole, lock.generation, lock.expires = nil, digits(take_tokens(1)), record.expires
    write_holder(lock, sole)
  end
  lock.used = lock.used + weigh(record.mode)
  lock.changed = true
  write_holder(lock, record)
end

local function clear(lock)
  lock.sole, lock.generation, lock.state, lock.epoch, lock.limit, lock.used = false, false, false, false, false, 0
  lock.changed, lock.overstated = true, true
end

local function remove_holder(lock, record)
  if lock.generation then
    remove_entry(lock, record.id)
  end
  lock.used, lock.changed, lock.overstated = lock.used - weigh(record.mode), true, true
  if lock.used <= 0 then
    clear(lock)
  end
end

local function remove_expired_holders(lock)
  if not lock.generation or lock.swept then
    return
  end
  lock.swept = true
  local expired = call('ZRANGE', lock.queue, '0', digits(now_ms), 'BYSCORE', 'LIMIT', '0', digits(max(budget, 1)))
  for _, id in ipairs(expired) do
    budget = budget - 1
    local entry = read_entry(lock, id)
    if holds(lock, entry) then
      remove_holder(lock, entry)
    else
      remove_entry(lock, id)
    end
  end
end

-- Ends the work on a lock: the key shows who is left, the companion keys expire with their last entry, and watchers
-- hear of a change.
local function finish(lock)
  if lock.overstated and lock.used > 0 then
    write_summary(lock)
  elseif lock.overstated then
    call('DEL', lock.key)
  end
  if lock.keep_until then
    local expires = digits(max(call('PEXPIRETIME', lock.queue), lock.keep_until))
    call('PEXPIREAT', lock.queue, expires)
    call('PEXPIREAT', lock.records, expires)
    if lock.keep_until > slot.queues_until and not slot.migrating then
      slot.queues_until = lock.keep_until + 1000 -- with room, so that it is seldom written
      call('HSET', slot.key, 'queues_until', digits(slot.queues_until))
    end
  end
  if lock.changed and slot.watchers_until >= now_ms then
    for _, watcher in ipairs(call('ZRANGE', lock.queue, '-inf', digits(-now_ms), 'BYSCORE')) do
      tell(client_of(watcher), 'changed ' .. lock.key)
    end
  end
end
