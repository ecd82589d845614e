-- The uncontended operations, at about one Redis call each. They usually end the script. The rest is left to
-- leftovers.lua, so the code for contention is not even built unless it is needed.
--
-- The functions here take a range of keys in one slot.

local leftovers = {}

local argument, argument_ends, next_argument_at = nil, 0, ids_at

-- Moves on to the id of the operation on key `k`, and returns the last key that has it.
local function seek_id(k)
  while argument_ends < k do
    argument_ends, argument = argument_ends + ARGV[next_argument_at], ARGV[next_argument_at + 1]
    next_argument_at = next_argument_at + 2
  end
  return argument_ends
end

local function defer(k, run)
  leftovers[#leftovers + 1] = { index = k, slot = slot, key = keys[k], run = run, argument = argument }
end

local queued, queues_known = {}, 0

-- Marks the keys that have a queue. An error, as in a migrating slot, also leaves them to leftovers.lua.
local function find_queues(first, last)
  if slot.queues_until < now_ms or last <= queues_known then
    return
  end
  first, queues_known = max(first, queues_known + 1), last
  local queues, queue_space = {}, slot.space .. 'queue:'
  for k = first, last do
    queues[k - first + 1] = queue_space .. keys[k]
  end
  local found = try('EXISTS', unpack(queues))
  for k = first, found == 0 and 0 or last do
    queued[k] = found == #queues or try('EXISTS', queues[k - first + 1]) ~= 0
  end
end

local widest_span, plain_token, plain_span, record_tail = 1, nil, nil, nil

-- Tokens rise, and ids differ, for each name. So different names can share both, and with them the whole value.
local function acquire_plainly(first, last, run)
  find_queues(first, last)
  local open, expires = slot.closed_ms == 0, run.expires
  if not plain_token then
    plain_token, plain_span = next_tokens(max(highest_mark, open and slot.token or 0), widest_span)
    reply[5], reply[6], record_tail = plain_token, plain_span, format(' %d %d ', plain_token, now_ms)
  end
  note_tokens(plain_token, plain_span)
  local id_ends, value = 0, nil
  for k = first, last do
    if k > id_ends then
      id_ends = seek_id(k)
      value = argument .. (quorum and ' o ' or ' h ') .. run.mode .. ' ' .. slot.epoch .. record_tail .. run.who
    end
    -- With GET, a success answers with nothing, which is cheapest. A key of another type answers with an error.
    if not open or queued[k] or try('SET', keys[k], value, 'NX', 'GET', 'PXAT', expires) then
      defer(k, run)
    end
  end
end

-- Returns true if `value` only needs more time, or what to put in its place, or nothing if there is more to it.
local function plan_renewal(value, run)
  local id, terms = sub(argument, 1, ID_LENGTH), run.mode .. ' ' .. slot.epoch .. ' '
  local token_at = ID_LENGTH + #' h ' + #terms + 1
  local state = value and sub(value, 1, ID_LENGTH) == id and sub(value, ID_LENGTH + 1, token_at - 1)
  if state == ' h ' .. terms then
    -- A quorum's node may have handed over with another token than the majority.
    return run.verb == 'renew' and (not quorum or match(value, '^%d+', token_at) == sub(argument, ID_LENGTH + 1))
  elseif state == ' o ' .. terms and slot.watchers_until < now_ms then
    -- A quorum's offer becomes a hold, unless it is a later one than those that the token was chosen from.
    local token, offer, rest = sub(argument, ID_LENGTH + 1), match(value, '^(%d+)(.*)', token_at)
    if run.verb == 'renew' or tonumber(offer) <= tonumber(token) then
      note_tokens(token, run.span)
      return id .. ' h ' .. terms .. token .. rest
    end
  end
end

local function renew_plainly(first, last, run)
  local values, id_ends, planned_for, plan = try('MGET', unpack(keys, first, last)), 0, nil, nil
  for k = first, last do
    local value = values[k - first + 1]
    if k > id_ends or value ~= planned_for then
      id_ends = seek_id(k)
      planned_for, plan = value, plan_renewal(value, run)
    end
    if plan == true then
      call('PEXPIREAT', keys[k], run.expires)
    elseif plan then
      call('SET', keys[k], plan, 'PXAT', run.expires)
    else
      defer(k, run)
    end
  end
end

local function release_plainly(first, last, run)
  find_queues(first, last)
  local own, own_count = { unpack(keys, first, last) }, 0
  local values = (run.ms > 0 or first == last and queued[first]) and {} or try('MGET', unpack(own))
  local id_ends, own_value = 0, nil
  for k = first, last do
    if k > id_ends then
      id_ends, own_value = seek_id(k), true
    end
    local value = values[k - first + 1]
    if value ~= own_value and value and sub(value, 1, ID_LENGTH) == sub(argument, 1, ID_LENGTH) then
      own_value = value
    end
    if value == own_value and not queued[k] then
      own_count = own_count + 1
      own[own_count] = keys[k]
    else
      defer(k, run)
    end
  end
  if own_count > 0 then
    call('DEL', unpack(own, 1, own_count))
  end
end

local runs = {}
for at = runs_at + 1, ids_at - 1, 2 do
  if not runs[ARGV[at]] then
    local verb, mode, ms, span, seen_epoch, label = match(ARGV[at], '^(%S+) (%S+) (%d+) (%d+) (%d+) (.*)$')
    ms, span = tonumber(ms), tonumber(span)
    widest_span = max(widest_span, span)
    runs[ARGV[at]] = {
      verb = verb, mode = mode, ms = ms, span = span, epoch = seen_epoch, who = process .. ' ' .. label,
      expires = ms > 0 and digits(now_ms + ms),
      plainly = verb == 'release' and release_plainly or (verb == 'wait' or verb == 'try') and acquire_plainly
        or renew_plainly,
    }
  end
end

local operations_done = 0
for at = runs_at, ids_at - 1, 2 do
  local run = runs[ARGV[at + 1]]
  local first = operations_done + 1
  operations_done = operations_done + ARGV[at]
  local last = operations_done
  while first <= last do
    local last_in_slot = cluster and first or last
    slot = slots[cluster and first or 1]
    while last_in_slot < last and slots[last_in_slot + 1] == slot do
      last_in_slot = last_in_slot + 1
    end
    if not slot.refusal then
      run.plainly(first, last_in_slot, run)
    end
    first = last_in_slot + 1
  end
end

if #leftovers == 0 then
  leave_all()
  return reply
end
