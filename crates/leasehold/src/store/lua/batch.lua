-- Runs a batch. This file does the uncontended operations, at about one Redis call each, and usually ends the script.
-- It leaves the rest to leftovers.lua, so the code for contention is not even built unless it is needed.
--
-- KEYS    the lock key of each operation. A batch over several Cluster slots has them in ARGV, after the ids.
-- ARGV    the header of call.lua; the number of operations; each one's id, with a renewal's token appended, or
--         nothing if that repeats the one before in its run;
--         then for each slot: tag, slot, number of runs; and for each run of like operations: length, terms.
-- terms   <verb> <mode> <lease or parking time, ms> <span> <epoch last seen> <label>
--         A slot's runs come in this order: renew and commit, release, wait and try.
-- Reply   the eviction count, then for each slot either late | stale | moved, or
--         { epoch, closed_ms, marker's grace_ms, strikes, token, span, { index, outcome, ... }, ... }.
--         An operation that is not listed was renewed, released, or granted with that token.

local count = tonumber(ARGV[BODY])
local keys, key_offset, cursor = KEYS, 0, BODY + count + 1
if #KEYS == 0 then
  keys, key_offset, cursor = ARGV, BODY + count, cursor + count
end

local runs, widest_span = {}, 1

local function read_terms(text)
  local verb, mode, ms, span, seen_epoch, label = match(text, '^(%S+) (%S+) (%d+) (%d+) (%d+) (.*)$')
  ms, span = tonumber(ms), tonumber(span)
  widest_span = max(widest_span, span)
  runs[text] = {
    verb = verb, mode = mode, ms = ms, expires = digits(now_ms + ms), span = span, epoch = seen_epoch,
    who = process .. ' ' .. label,
  }
end

-- Which of these operations' names have a queue, or nil if none has.
local function find_queues(first, last)
  if slot.queues_until < now_ms then
    return nil
  end
  local queues, queue_space = {}, slot.space .. 'queue:'
  for index = first, last do
    queues[index - first + 1] = queue_space .. keys[key_offset + index]
  end
  local found, queued = call('EXISTS', unpack(queues)), {}
  for index = first, found > 0 and last or 0 do
    queued[index] = found == #queues or call('EXISTS', queues[index - first + 1]) == 1
  end
  return found > 0 and queued or nil
end

local function defer(index, run, argument)
  local leftovers = slot.leftovers or {}
  leftovers[#leftovers + 1] = { index, run, argument }
  slot.leftovers = leftovers
end

-- Tokens rise, and ids differ, for each name. So different names can share both, and with them the whole value.
local function acquire_plainly(first, last, run, queued)
  local reply, closed = slot.reply, slot.closed_ms > 0
  if reply[5] == 0 then
    reply[5], reply[6] = take_tokens(widest_span)
  end
  local rest = format(' %s %s %s %d %d ', quorum and 'o' or 'h', run.mode, slot.epoch, reply[5], now_ms) .. run.who
  local try, arguments, expires = redis.pcall, ARGV, run.expires
  local id, value
  for index = first, last do
    if arguments[BODY + index] ~= '' then
      id = arguments[BODY + index]
      value = id .. rest
    end
    -- With GET, a success answers with nothing, which is cheapest. A key of another type answers with an error.
    if closed or (queued and queued[index])
      or try('SET', keys[key_offset + index], value, 'NX', 'GET', 'PXAT', expires) then
      defer(index, run, id)
    end
  end
end

local function renew_plainly(first, last, run)
  local values = call('MGET', unpack(keys, key_offset + first, key_offset + last))
  local terms = run.mode .. ' ' .. slot.epoch .. ' '
  local held, offered = ' h ' .. terms, ' o ' .. terms
  local argument, id
  for index = first, last do
    if ARGV[BODY + index] ~= '' then
      argument = ARGV[BODY + index]
      id = sub(argument, 1, ID_LENGTH)
    end
    local key, value = keys[key_offset + index], values[index - first + 1] or ''
    local state = sub(value, 1, ID_LENGTH) == id and sub(value, ID_LENGTH + 1, ID_LENGTH + #held)
    local done = state == held and run.verb == 'renew' and call('PEXPIREAT', key, run.expires)
    if state == offered and slot.watchers_until < now_ms then
      -- A quorum's offer becomes a hold, unless it is a later one than those that the token was chosen from.
      local token, offer, rest = sub(argument, ID_LENGTH + 1), match(value, '^(%d+)(.*)', ID_LENGTH + #held + 1)
      if run.verb == 'renew' or tonumber(offer) <= tonumber(token) then
        note_tokens(token, run.span)
        done = call('SET', key, id .. held .. token .. rest, 'PXAT', run.expires)
      end
    end
    if not done then
      defer(index, run, argument)
    end
  end
end

local function release_plainly(first, last, run, queued)
  local own = { unpack(keys, key_offset + first, key_offset + last) }
  local values, own_count, arguments, parking = call('MGET', unpack(own)), 0, ARGV, run.ms > 0
  local id, own_value
  for index = first, last do
    if arguments[BODY + index] ~= '' then
      id, own_value = arguments[BODY + index], nil
    end
    local value = values[index - first + 1]
    if value ~= own_value and value and sub(value, 1, ID_LENGTH) == id then
      own_value = value
    end
    if value == own_value and not (parking or (queued and queued[index])) then
      own_count = own_count + 1
      own[own_count] = own[index - first + 1]
    else
      defer(index, run, id)
    end
  end
  if own_count > 0 then
    call('DEL', unpack(own, 1, own_count))
  end
end

local function run_plainly(first, from, to)
  for at = from, to, 2 do
    local last, run = first + ARGV[at] - 1, runs[ARGV[at + 1]]
    if run.verb == 'renew' or run.verb == 'commit' then
      renew_plainly(first, last, run)
    else
      (run.verb == 'release' and release_plainly or acquire_plainly)(first, last, run, find_queues(first, last))
    end
    first = last + 1
  end
end

local unfinished = {}

local function run_slot(first, space, number, from, to)
  local migrating = visiting or is_misplaced(space)
  if migrating and #KEYS == 0 then
    return 'moved' -- when it is sent again with its key declared, Redis says where to
  elseif migrating then
    -- As if closed, and without queues: holders can renew and release, and nobody is granted.
    slot = {
      space = space, migrating = true, epoch = ANY_EPOCH, closed_ms = 1, queues_until = 0, watchers_until = 0,
      token = 0, reply = { 0, 0, grace_ms, 0, 0, 0 },
    }
  else
    local refusal = enter(space, number)
    if refusal then
      return refusal
    end
    slot.reply = { tonumber(slot.epoch), slot.closed_ms, slot.grace, slot.strikes, 0, 0 }
  end
  run_plainly(first, from, to)
  if slot.leftovers then
    unfinished[#unfinished + 1] = slot
  elseif not migrating then
    leave()
  end
  return slot.reply
end

local replies, first = { tonumber(evicted) }, 1
while first <= count do
  local from, to, last = cursor + 3, cursor + 2 + 2 * ARGV[cursor + 2], first - 1
  for at = from, to, 2 do
    last = last + ARGV[at]
    if not runs[ARGV[at + 1]] then
      read_terms(ARGV[at + 1])
    end
  end
  replies[#replies + 1] = run_slot(first, 'leasehold:{' .. ARGV[cursor] .. '}:', ARGV[cursor + 1], from, to)
  first, cursor = last + 1, to + 1
end
if #unfinished == 0 then
  return replies
end
