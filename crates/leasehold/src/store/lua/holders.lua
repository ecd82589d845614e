-- Who holds a name. All of it is in the table, in seats numbered from 1 with no gap, so that any number of holders can
-- be walked a few at a time. The last holder moves into a seat that is left. Walking downwards therefore misses nobody.
--
-- field                     value
-- <key>                     the record in seat 1. If the name has other holders, waiters or watchers, a summary
--                           comes before it:
--                           + <count> <counted> <offers> <used> <kind> <epoch> <check_at> <unchecked> <latest>
--                             <queue_until> <watched_until>
-- leasehold:{<seat>}<key>   the id in each further seat. No lock's key may begin like this
-- leasehold:{<id>}<key>     <seat> <record>
-- leasehold:{<word>}<key>   see notes.lua
--
-- A `lock` is a name while a call works on it: its table, its key, the record in seat 1, and the summary's fields.
--   count       how many seats are taken
--   counted     how many of them by records of `epoch`. The next three fields are about these
--   offers      how many are a quorum's offers
--   used, kind  how much they take, and of what: x, s, or a number of permits
--   check_at    none runs out before this
--   unchecked   how many seats the present check has left
--   latest      none lasts beyond this
--   queue_until, watched_until    there is no waiter, or no watcher, after this

local Record = require('record')

local max, min, tonumber = math.max, math.min, tonumber

local NEVER = 2 ^ 52
local CHECK_COST, BYTES_IN_A_STEP = 0.5, 3000

local Holders = {}

-- Returns how much a mode takes, and of what kind.
function Holders.weigh(mode)
  local taken, permits = string.match(mode, '^(%d+)/(%d+)$')
  return tonumber(taken) or 1, permits or mode
end

local function tally(lock, record, sign)
  if record.epoch == lock.table.epoch then
    local weight, kind = Holders.weigh(record.mode)
    lock.counted, lock.used, lock.kind = lock.counted + sign, lock.used + sign * weight, kind
    lock.offers = lock.offers + (record.state == 'o' and sign or 0)
  end
end

local function note_expiry(lock, record)
  if record.epoch == lock.table.epoch or record.state == 'p' then
    lock.check_at = min(lock.check_at, record.expires)
  end
  lock.latest = max(lock.latest, record.expires)
end

local function field_of(lock, id_or_seat)
  return 'leasehold:{' .. id_or_seat .. '}' .. lock.key
end

local function write(lock, record, seat)
  if seat == 1 then
    lock.first = record
  elseif seat == record.seat then
    redis.call('HSET', lock.table.key, field_of(lock, record.id), seat .. ' ' .. Record.encode(record))
  else
    redis.call('HSET', lock.table.key, field_of(lock, record.id), seat .. ' ' .. Record.encode(record),
      field_of(lock, seat), record.id)
  end
  record.seat = seat
end

-- Decodes the value of a further holder's field.
function Holders.decode_seated(text)
  local seat, at = string.match(text, '^(%d+) ()')
  local record = seat and Record.decode(text, at)
  if record then
    record.seat = tonumber(seat)
  end
  return record
end

-- The record of `id`, even if it is over.
function Holders.read(lock, id)
  if lock.first and lock.first.id == id then
    return lock.first
  end
  local text = lock.count > 1 and redis.call('HGET', lock.table.key, field_of(lock, id))
  return text and Holders.decode_seated(text) or nil
end

function Holders.id_in_seat(lock, seat)
  return seat == 1 and lock.first.id or redis.call('HGET', lock.table.key, field_of(lock, seat))
end

function Holders.in_seat(lock, seat)
  return Holders.read(lock, Holders.id_in_seat(lock, seat))
end

function Holders.load(call, tbl, key)
  local text = redis.call('HGET', tbl.key, call.field_prefix .. key) or ''
  local count, counted, offers, used, kind, epoch, check_at, unchecked, latest, queue_until, watched_until, at =
    string.match(text, '^%+ (%d+) (%d+) (%d+) (%d+) (%w+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) ()')
  local lock = {
    table = tbl, key = key, text = text, first = Record.decode(text, at) or false, changed = false,
    count = tonumber(count) or 0, counted = 0, offers = 0, used = 0, kind = 'x',
    check_at = 0, unchecked = 0, latest = tonumber(latest) or 0,
    queue_until = tonumber(queue_until) or 0, watched_until = tonumber(watched_until) or 0,
  }
  if lock.first then
    lock.first.seat = 1
  end
  if not count and lock.first then
    lock.count, lock.check_at = 1, NEVER
    tally(lock, lock.first, 1)
    note_expiry(lock, lock.first)
  elseif epoch == tbl.epoch then
    lock.counted, lock.offers, lock.used, lock.kind = tonumber(counted), tonumber(offers), tonumber(used), kind
    lock.check_at, lock.unchecked = tonumber(check_at), tonumber(unchecked)
  end
  return lock
end

function Holders.save(call, lock)
  local text = lock.first and Record.encode(lock.first) or ''
  if lock.count > 1 or max(lock.queue_until, lock.watched_until) >= call.now_ms then
    text = string.format('+ %d %d %d %d %s %s %d %d %d %d %d ', lock.count, lock.counted, lock.offers, lock.used,
      lock.kind, lock.table.epoch, lock.check_at, lock.unchecked, lock.latest, lock.queue_until,
      lock.watched_until) .. text
  end
  if text == '' and lock.text ~= '' then
    redis.call('HDEL', lock.table.key, call.field_prefix .. lock.key)
  elseif text ~= lock.text then
    redis.call('HSET', lock.table.key, call.field_prefix .. lock.key, text)
  end
end

-- A lone holder's expiry is known exactly.
local function forget_expiries(lock)
  lock.check_at, lock.unchecked, lock.latest = NEVER, 0, 0
end

function Holders.add(lock, record)
  if lock.count == 0 then
    forget_expiries(lock)
  end
  lock.count, lock.changed = lock.count + 1, true
  tally(lock, record, 1)
  note_expiry(lock, record)
  write(lock, record, lock.count)
end

-- Puts `new` in the place of `old`, which must be another Lua table with the same id.
function Holders.replace(lock, old, new)
  if lock.count == 1 then
    forget_expiries(lock)
  end
  tally(lock, old, -1)
  tally(lock, new, 1)
  note_expiry(lock, new)
  new.seat = old.seat
  write(lock, new, old.seat)
end

-- Changes some fields of a holder's record.
function Holders.amend(lock, old, changes)
  for field, value in pairs(old) do
    changes[field] = changes[field] or value
  end
  Holders.replace(lock, old, changes)
end

function Holders.remove(lock, record)
  local last_seat = lock.count
  if last_seat == 1 then
    lock.first = false
  else
    local last = record.seat < last_seat and Holders.in_seat(lock, last_seat)
    local unused = record.seat == 1 and last.id or record.id -- seat 1 has no field by id
    redis.call('HDEL', lock.table.key, field_of(lock, last_seat), field_of(lock, unused))
    if last then
      write(lock, last, record.seat)
    end
  end
  lock.count, lock.unchecked, lock.changed = last_seat - 1, min(lock.unchecked, last_seat - 1), true
  tally(lock, record, -1)
end

-- Whether `mode` can be held beside this epoch's holders.
function Holders.is_compatible(lock, mode)
  if lock.counted == 0 then
    return true
  end
  local weight, kind = Holders.weigh(mode)
  return kind == lock.kind and (kind == 's' or kind ~= 'x' and lock.used + weight <= tonumber(kind))
end

-- Whether `mode` can be granted. An older epoch's record blocks every mode.
function Holders.has_room(lock, mode)
  return lock.count == lock.counted and Holders.is_compatible(lock, mode)
end

local function drop_if_over(call, lock, record)
  if Record.is_over(call, lock.table, record) then
    Holders.remove(lock, record)
    lock.table.unsettled = true
    return true
  end
end

-- The record of `id`, if that still holds the name.
function Holders.find(call, lock, id)
  local record = Holders.read(lock, id)
  return record and not drop_if_over(call, lock, record) and record or nil
end

-- The reservation with `token`, if it has not ended. What unlock_after leaves counts as one.
function Holders.reservation(call, lock, token)
  local first = lock.first
  local lingers = Record.is_parked_alone(first) and first.token == token and first.id ~= Record.finished_id(token)
  return Holders.find(call, lock, lingers and first.id or Record.reservation_id(token))
end

-- A caller has seen a guard with `token`, so a parked exclusive record with a lower one has ended. It has been resumed,
-- has come back from old data, or its release missed this node. Call this first, as it moves other records.
function Holders.supersede(lock, token)
  if Record.is_parked_alone(lock.first) and lock.first.token < token then
    Holders.remove(lock, lock.first)
  end
end

local function check(call, lock, record)
  call.budget = call.budget - #record.who / BYTES_IN_A_STEP
  if drop_if_over(call, lock, record) then
    call.budget = call.budget - CHECK_COST
  elseif record.epoch == lock.table.epoch or lock.table.grace_left_ms > 0 then
    note_expiry(lock, record)
  elseif Holders.is_compatible(lock, record.mode) then
    Holders.amend(lock, record, { epoch = lock.table.epoch }) -- it is parked, and lasts through the epochs
  else
    Holders.remove(lock, record) -- the name has been held since, so it came back from old data
  end
end

-- Whether some records may be over.
function Holders.need_check(call, lock)
  local older_are_over = lock.count > lock.counted and lock.table.grace_left_ms == 0
  return lock.count > 0 and not lock.table.visited
    and (lock.unchecked > 0 or lock.check_at < call.now_ms or older_are_over)
end

-- Drops the records that are over, as far as the budget allows. Returns whether it has finished.
function Holders.expire(call, lock)
  if lock.unchecked == 0 and Holders.need_check(call, lock) then
    lock.unchecked, lock.check_at = lock.count, NEVER
  end
  while lock.unchecked > 0 and not lock.table.visited do
    lock.unchecked, call.budget = lock.unchecked - 1, call.budget - CHECK_COST
    check(call, lock, Holders.in_seat(lock, lock.unchecked + 1))
    if call.budget <= 0 then
      break
    end
  end
  return not Holders.need_check(call, lock)
end

return Holders
