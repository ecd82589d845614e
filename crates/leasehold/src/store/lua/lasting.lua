-- What outlasts its process: reservations, and the record of a run. Each verb may run twice or late with no harm.
--
-- verb       argument
-- reserve    <id> <token> <ms>               turns that holder's record into a reservation
-- finish     <id> <token> <ms> <busy ms> <ms since it began> <duration> <exit status>
--                                            releases that holder, and keeps a note of its run for `ms`
-- extend     <token> <ms> <end>...           brings the end forward only from one of these, which the caller has seen
-- unreserve  <token>
-- spread     <ms> <record>                   gives one of a quorum's nodes a reservation that a majority has
--
-- Each returns done, lost, or unsure: ask again.

local Call = require('call')
local Holders = require('holders')
local Notes = require('notes')
local Queue = require('queue')
local Record = require('record')
local Tables = require('tables')

local match, tonumber = string.match, tonumber

local Lasting = {}

local function is_paused(lock)
  return not lock.table.open and lock.table.grace_left_ms > 0
end

-- Until the epoch opens, what is missing may yet be written back.
local function missing(lock)
  return is_paused(lock) and 'unsure' or 'lost'
end

-- The record of a holder that still holds.
local function own_record(call, lock, id, token)
  Holders.supersede(lock, token)
  local own = lock.mirror ~= 'foreign' and Holders.find(call, lock, id)
  return own and (own.state == 'h' or own.state == 'o') and own
end

-- Adds a parked record like `record`. Under its new `id`, no late request of the former holder can touch it.
local function park(call, lock, record, id, token, ms)
  -- An earlier try may have been copied from a deposed primary, and a quorum's readers may have one token.
  local twin = Holders.read(lock, id)
  if twin then
    Holders.remove(lock, twin)
  end
  Holders.add(lock, {
    id = id, state = 'p', mode = record.mode, epoch = lock.table.epoch, token = token, since = record.since,
    expires = call.now_ms + ms, who = record.who,
  })
  Tables.note_tokens(call, lock.table, token, 1)
  Queue.nudge_first(call, lock)
end

function Lasting.reserve(call, lock, argument)
  local id, token, ms = match(argument, '^(lh2 %x+) (%d+) (%d+)$')
  token = tonumber(token)
  local own = own_record(call, lock, id, token)
  if own then
    Holders.remove(lock, own)
    park(call, lock, own, Record.reservation_id(token), token, tonumber(ms))
  end
  return Holders.reservation(call, lock, token) and 'done' or missing(lock)
end

function Lasting.finish(call, lock, argument)
  local id, token, ms, busy_ms, since_ms, duration, status =
    match(argument, '^(lh2 %x+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S+)$')
  local last, kept_until = Notes.read(call, lock, 'run')
  local success, last_token = match(last or '', '^(%d+) %d+ %d+ %S+ (%d+) ')
  local own = own_record(call, lock, id, tonumber(token))
  if not own then
    return last_token == token and 'done' or missing(lock)
  end
  -- A run that fails, or has a shorter period, must not make others forget a success.
  local began = Call.digits(math.max(1, call.now_ms - since_ms))
  local run = { status == '0' and began or success or '0', began, duration, status, token, match(own.who, ' (%S*)') }
  Notes.write(lock, 'run', math.max(kept_until or 0, call.now_ms + ms), table.concat(run, ' '))
  Holders.remove(lock, own)
  if busy_ms ~= '0' then
    park(call, lock, own, Record.finished_id(tonumber(token)), tonumber(token), tonumber(busy_ms))
  end
  Queue.advance(call, lock)
  return 'done'
end

function Lasting.extend(call, lock, argument)
  local token, ms, seen_ends = match(argument, '^(%d+) (%d+)(.*)$')
  Holders.expire(call, lock)
  local reservation = lock.mirror ~= 'foreign' and Holders.reservation(call, lock, tonumber(token))
  if not reservation then
    return missing(lock)
  end
  local has_seen_end = string.find(seen_ends .. ' ', string.format(' %d ', reservation.expires), 1, true)
  if call.now_ms + ms < reservation.expires and not has_seen_end then
    return 'unsure' -- it may be late, and would undo a later one
  end
  Holders.amend(lock, reservation, { expires = call.now_ms + ms })
  Queue.nudge_first(call, lock)
  -- It may have come back from old data, and its successor has until the grace period ends to say so. A holder beside
  -- it is such a one, or is resuming it.
  return (is_paused(lock) or lock.count > 1) and 'unsure' or 'done'
end

function Lasting.unreserve(call, lock, token)
  local reservation = Holders.reservation(call, lock, tonumber(token))
  if not reservation then
    return missing(lock)
  elseif is_paused(lock) and call.term and not call.home_tag then
    return 'unsure' -- under Sentinel, a copy of the old primary's table would bring it back
  end
  Holders.remove(lock, reservation)
  Holders.expire(call, lock)
  Queue.advance(call, lock)
  return 'done'
end

-- No caller has seen an offer, and a hold with no higher token has ended.
function Lasting.spread(call, lock, argument)
  local ms, record_at = match(argument, '^(%d+) ()')
  local record, first = Record.decode(argument, record_at), lock.first
  if first and (first.state == 'o' or first.token <= record.token) then
    Holders.remove(lock, first)
  end
  if lock.count > 0 or lock.mirror == 'foreign' then
    return 'lost'
  end
  park(call, lock, record, record.id, record.token, tonumber(ms))
  return 'done'
end

return Lasting
