-- Runs a batch. Uncontended operations cost about one Redis call each; the rest go through operations.lua.
--
-- KEYS    the lock key of each operation. A batch over several Cluster slots has them in ARGV, after the ids.
-- ARGV    the header of call.lua; the number of operations; each one's id (a renewal's token is appended);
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

local known_terms, widest_span = {}, 1

local function read_terms(text)
  if not known_terms[text] then
    local verb, mode, ms, span, seen_epoch, label = match(text, '^(%S+) (%S+) (%d+) (%d+) (%d+) (.*)$')
    local run = {
      verb = verb, mode = mode, ms_text = ms, ms = tonumber(ms), span = tonumber(span), epoch = seen_epoch,
      who = process .. ' ' .. label,
    }
    known_terms[text], widest_span = run, max(widest_span, run.span)
  end
end

-- The slot being worked on: its reply so far, whether any of its names has a queue, and whether it is migrating.
local reply, any_queue, migrating

local function has_queue(key)
  return any_queue and call('EXISTS', queue_key(key)) == 1
end

local function report(index, outcome, first, second)
  if outcome then
    reply[#reply + 1] = { index, outcome, first, second }
  end
end

local function in_full(operation, index, run)
  local argument = ARGV[BODY + index]
  if migrating and operation ~= renew then
    return report(index, 'migrating')
  elseif budget <= 0 then
    return report(index, 'deferred')
  end
  budget = budget - 1
  local lock = load(keys[key_offset + index])
  report(index, operation(lock, sub(argument, 1, ID_LENGTH), run, sub(argument, ID_LENGTH + 1), migrating))
  finish(lock)
end

local function acquire_run(first, last, run)
  if closed_ms > 0 or migrating then
    for index = first, last do
      in_full(acquire, index, run)
    end
    return
  end
  -- Tokens rise for each name, so different names can share one.
  if reply[5] == 0 then
    reply[5], reply[6] = take_tokens(widest_span)
  end
  local rest = format(' %s %s %s %d %d ', quorum and 'o' or 'h', run.mode, epoch, reply[5], now_ms) .. run.who
  local lease_ms = run.ms_text
  for index = first, last do
    local key = keys[key_offset + index]
    if has_queue(key) or not call('SET', key, ARGV[BODY + index] .. rest, 'NX', 'PX', lease_ms) then
      in_full(acquire, index, run)
    end
  end
end

-- Both of these finish the plain cases first, because a full operation can outdate the values read here.
local function renew_run(first, last, run)
  local values = call('MGET', unpack(keys, key_offset + first, key_offset + last))
  local expected = ' h ' .. run.mode .. ' ' .. epoch .. ' '
  local others = {}
  for index = first, last do
    local value = values[index - first + 1]
    if value and run.verb == 'renew' and sub(value, ID_LENGTH + 1, ID_LENGTH + #expected) == expected
      and sub(value, 1, ID_LENGTH) == sub(ARGV[BODY + index], 1, ID_LENGTH) then
      call('PEXPIRE', keys[key_offset + index], run.ms_text)
    else
      others[#others + 1] = index
    end
  end
  for _, index in ipairs(others) do
    in_full(renew, index, run)
  end
end

local function release_run(first, last, run)
  local values = call('MGET', unpack(keys, key_offset + first, key_offset + last))
  local plain, plain_count, others = {}, 0, {}
  for index = first, last do
    local key, value = keys[key_offset + index], values[index - first + 1]
    if value and run.ms == 0 and sub(value, 1, ID_LENGTH) == ARGV[BODY + index] and not has_queue(key) then
      plain_count = plain_count + 1
      plain[plain_count] = key
    else
      others[#others + 1] = index
    end
  end
  if plain_count > 0 then
    call('DEL', unpack(plain))
  end
  for _, index in ipairs(others) do
    in_full(release, index, run)
  end
end

local RUNNERS = { wait = acquire_run, try = acquire_run, renew = renew_run, commit = renew_run, release = release_run }

-- Counts the queues of the operations that may need one. In a slot that is not wholly here, an absent key is an error.
local function count_queues(first, last)
  local queues, queue_space = { space }, queue_key('')
  for index = first, last do
    queues[index - first + 2] = queue_space .. keys[key_offset + index]
  end
  return (cluster and redis.pcall or call)('EXISTS', unpack(queues))
end

local function run_runs(first, from, to)
  for at = from, to, 2 do
    local length, run = tonumber(ARGV[at]), known_terms[ARGV[at + 1]]
    RUNNERS[run.verb](first, first + length - 1, run)
    first = first + length
  end
end

local function run_slot(first, last, slot, from, to)
  local queues = count_queues(first, last)
  migrating = visiting or type(queues) == 'table'
  any_queue = not migrating and queues > 0
  if migrating then
    if #KEYS == 0 then
      return 'moved' -- sent again with its key declared, Redis says where to
    end
    epoch, closed_ms, reply = ANY_EPOCH, 0, { 0, 0, grace_ms, 0, 0, 0 }
    run_runs(first, from, to)
    return reply
  end
  local refusal = enter(slot)
  if refusal then
    return refusal
  end
  reply = { tonumber(epoch), closed_ms, marker.grace, marker.strikes, 0, 0 }
  -- Redis has no rollback, so the tokens handed out before an error must be recorded too.
  local ran, failure = pcall(run_runs, first, from, to)
  leave()
  return ran and reply or error(failure)
end

local replies, first = { tonumber(evicted) }, 1
while first <= count do
  local from, to, last = cursor + 3, cursor + 2 + 2 * ARGV[cursor + 2], first - 1
  for at = from, to, 2 do
    last = last + ARGV[at]
    read_terms(ARGV[at + 1])
  end
  locate(ARGV[cursor])
  replies[#replies + 1] = run_slot(first, last, ARGV[cursor + 1], from, to)
  first, cursor = last + 1, to + 1
end
publish()
return replies
