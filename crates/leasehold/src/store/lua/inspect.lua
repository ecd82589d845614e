-- What operators ask: look at names, watch one, revoke its holders.
--
-- ARGV    the header of call.lua; the verb; its argument; then for each name: lock key, tag, slot
-- verbs   probe     reads the epoch alone
--         read
--         watch     the argument is "<watcher's id> <ms>"
--         revoke    the argument is the ids, joined
--         force     likewise
-- Reply   the server's time in ms, then for each name either stale | moved, or
--         { closed_ms, marker's grace_ms, strikes, foreign (0 or 1), ms left, { holder }, { waiter } }.
--         Holders and waiters are entries, as holders.lua describes them. Revoking lists them as they were before,
--         and of several holders only those that it is about.

local verb, argument = ARGV[BODY], ARGV[BODY + 1]
local revoking, targets = verb == 'revoke' or verb == 'force', {}
for at = 1, revoking and #argument or 0, ID_LENGTH do
  targets[#targets + 1] = sub(argument, at, at + ID_LENGTH - 1)
end

local function describe(lock)
  local holders, waiters, left_ms = {}, {}, call('PTTL', lock.key)
  if lock.sole then
    holders[1] = format('%d 0 1 ', now_ms + left_ms) .. encode(lock.sole)
  end
  for _, id in ipairs(revoking and targets or call('ZRANGE', lock.queue, 0, '+inf', 'BYSCORE')) do
    local text = call('HGET', lock.records, id) or ''
    local expires, ref, state = match(text, '^(%d+) (%d+) %d+ lh1 %x+ (%a)')
    if expires and tonumber(expires) > now_ms then
      local list = state == 'w' and waiters or ref == lock.generation and holders or {}
      list[#list + 1] = text
    end
  end
  return { slot.closed_ms, slot.grace, slot.strikes, lock.foreign and 1 or 0, left_ms, holders, waiters }
end

local function watch(lock)
  local id, ms = sub(argument, 1, ID_LENGTH), tonumber(sub(argument, ID_LENGTH + 2))
  call('ZREMRANGEBYSCORE', lock.queue, -now_ms, '(0')
  call('ZADD', lock.queue, -(now_ms + ms), id)
  lock.keep_until = now_ms + ms
  call('HSET', slot.key, 'watchers_until', digits(max(slot.watchers_until, lock.keep_until)))
end

local function revoke(lock)
  for _, id in ipairs(targets) do
    local holder = find_holder(lock, id)
    if holder and (verb == 'force' or holder.state == 'p') then
      remove_holder(lock, holder)
    elseif holder and holder.state ~= 'r' then
      holder.state, lock.changed = 'r', true
      write_holder(lock, holder)
    end
    if holder then
      tell_ticket(lock, id, 'revoked')
    end
  end
  advance(lock)
  leave()
end

local ACTIONS = { watch = watch, revoke = revoke, force = revoke }

local function inspect(key, space, number)
  if is_misplaced(space) then
    -- One migrating slot must not keep a client from connecting.
    return verb == 'probe' and { 0, grace_ms, 0, 0, 0, {}, {} } or 'moved'
  end
  local refusal = not (slot and slot.space == space) and enter(space, number, not ACTIONS[verb])
  if refusal then
    return refusal
  elseif verb == 'probe' then
    return { slot.closed_ms, slot.grace, slot.strikes, 0, 0, {}, {} }
  end
  local lock = load(key)
  local description = describe(lock)
  if ACTIONS[verb] then
    ACTIONS[verb](lock)
    finish(lock)
  end
  return description
end

local replies = { now_ms }
for at = BODY + 2, #ARGV, 3 do
  replies[#replies + 1] = inspect(ARGV[at], 'leasehold:{' .. ARGV[at + 1] .. '}:', ARGV[at + 2])
end
publish()
return replies
