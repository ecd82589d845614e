-- A table has no time to live, so what has run out in it is found by sampling, as Redis finds its own expired keys.

local Record = require('record')
local Slot = require('slot')

local REMEMBER_CLIENTS_S = 300
local SAMPLE = 16

local Sweep = {}

-- Mirrors expire by themselves, and may be of names that this user may not touch.
local function sweep_name(call, tbl, key, id)
  local Holders = require('holders')
  Slot.is_migrating(call, tbl)
  local lock = Holders.load(call, tbl, key)
  local count = lock.count
  if id then
    Holders.find(call, lock, id)
  else
    Holders.expire(call, lock)
  end
  require('lock').save(call, lock)
  call.budget = call.budget - 0.5
  return lock.count < count or lock.count == 0 and math.max(lock.queue_until, lock.watched_until) < call.now_ms
end

-- Returns whether the field had run out.
local function sweep_field(call, tbl, field, value, bare)
  if not string.find(field, ':', 1, true) then
    local seen_s = string.match(value, '^%d+ (%d+)$')
    return seen_s and call.now_ms / 1000 - seen_s > REMEMBER_CLIENTS_S and redis.call('HDEL', tbl.key, field)
  end
  local note_until = string.find(field, '^leasehold:{%l+}') and string.match(value, '^%d+')
  if note_until then
    return tonumber(note_until) < call.now_ms and redis.call('HDEL', tbl.key, field)
  end
  local key_at = string.match(field, '^leasehold:{.-}()')
  local record = Record.decode(value, key_at and string.match(value, '^%d+ ()'))
  if record and not Record.is_over(call, tbl, record) or key_at and not record then
    return false -- a seat's id is swept with its record
  elseif record and not key_at then
    bare[#bare + 1], tbl.unsettled = field, true
    return true
  end
  local key = string.sub(field, key_at or #call.field_prefix + 1)
  return call.budget > 0 and sweep_name(call, tbl, key, record and record.id)
end

-- Removes what has run out among a few fields. Returns how many had, and whether those were all of the table's fields.
function Sweep.sample(call, tbl)
  local in_grace = not tbl.head.open and call.grace_ms > 0
  if in_grace and require('settings').extremes(tbl.settings, call.now_ms, call.now_ms) > call.grace_ms then
    return 0, true -- this caller's grace period is too short to tell which older records are over
  end
  local sample, bare, found = redis.call('HRANDFIELD', tbl.key, SAMPLE, 'WITHVALUES'), {}, 0
  for at = 1, #sample, 2 do
    call.budget = call.budget - (#sample[at] + #sample[at + 1] + 1024) / 6000
    found = found + (sweep_field(call, tbl, sample[at], sample[at + 1], bare) and 1 or 0)
  end
  if #bare > 0 then
    redis.call('HDEL', tbl.key, unpack(bare))
  end
  return found, #sample < 2 * SAMPLE
end

-- What a call does in passing. Where much has run out, it asks its client to come back for the rest.
function Sweep.in_passing(call, tbl)
  if Sweep.sample(call, tbl) >= SAMPLE / 4 then
    require('chores').request(call, tbl)
  end
end

return Sweep
