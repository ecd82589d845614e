-- What operators ask: look at names, watch one, revoke its holders. A call does a bounded amount of work, however many
-- hold or wait, and says what it has left out.
--
-- ARGV    the header of call.lua; the verb; its argument; "<watcher's id> <ms>" to hear of changes for that long, or
--         nothing; then for each name: lock key, tag, slot
-- verb    argument                  gives
--   probe                           the epoch alone
--   sole                            what the lock's key shows: a sole holder, or a foreign one
--   read                            also as many holders and waiters as fit
--   holders                         as many holders as fit, a few waiters, and counts
--   glance    an id, or nothing     a few of both, and counts with that id's place
--   ids       <score> <id>          the next page of the queue's ids; without an argument, the first
--   holder_ids                      likewise, but no waiters
--   entries   ids, joined           their entries
--   revoke    ids, joined           the entries of those that held the name, which it revokes
--   force     ids, joined           likewise, but it removes them
-- Reply   the server's time in ms, then for each name either stale | moved | deferred, or
--         { closed_ms, marker's grace_ms, strikes, foreign (0 or 1), ms left, { holder }, { waiter }, unread, extra }.
--         Holders and waiters are entries, as holders.lua describes them.
--         `unread` is how many of the given ids were not reached, or else 1 if there may be more of what was asked for.
--         `extra` is { holders, waiters, place or 0 } for counts, { ids joined, the next page's argument, ids after
--         these } for a page of ids, or else {}.

local verb, argument, watcher = ARGV[BODY], ARGV[BODY + 1], ARGV[BODY + 2]
local writes = verb == 'revoke' or verb == 'force' or watcher ~= ''

local FEW, MOST_ENTRIES, MOST_IDS = 8, 128, 600
local FIRST_WAITER, FIRST_HOLDER = tonumber(WAITERS), now_ms + 1

-- Work that this call may still do, in bytes of entries: time grows with a label's length, as the reply does.
local room = 40 * 1024
local ENTRY_COST, NAME_COST, REVOKE_FACTOR = 256, 1024, 6
-- A waiter that this call does not get to is nudged, and carries the hand-offs on.
budget = 2

-- The order of a sorted set's members with equal scores. Lua's own `>` depends on the server's locale.
local function sorts_after(id, other)
  for at = 1, ID_LENGTH do
    local byte, other_byte = string.byte(id, at) or 0, string.byte(other, at) or 0
    if byte ~= other_byte then
      return byte > other_byte
    end
  end
  return false
end

-- How many members of the queue come after `id` at `score`, up to 4 million. It bisects by rank, because users' ACL
-- rules have ZRANGE, but neither ZCOUNT nor ZRANK.
local function count_after(lock, score, id)
  local count, step = 0, 2 ^ 21
  while step >= 1 do
    local rank = digits(-count - step)
    local member = call('ZRANGE', lock.queue, rank, rank, 'WITHSCORES')
    local its_score = tonumber(member[2])
    if its_score and (its_score > score or its_score == score and sorts_after(member[1], id)) then
      count = count + step
    end
    step = step / 2
  end
  return count
end

local function add(list, entry)
  list[#list + 1], room = entry, room - #entry
end

local function add_sole(lock, sight)
  if lock.sole then
    add(sight.holders, format('%d 0 1 ', now_ms + sight.left_ms) .. lock.value)
  end
end

-- Adds the entry of `id`, if it holds the name or waits for it.
local function add_entry(lock, sight, id)
  local entry = call('HGET', lock.records, id) or ''
  local expires, ref, state = match(entry, '^(%d+) (%d+) %d+ lh1 %x+ (%a)')
  local list = expires and tonumber(expires) > now_ms
    and (state == 'w' and sight.waiters or ref == lock.generation and sight.holders)
  add(list or {}, entry)
  room = room - ENTRY_COST
end

-- Adds up to `most` entries with scores from `first` to `last`. Returns whether that was all of them.
local function add_range(lock, sight, first, last, most)
  local ids = call('ZRANGE', lock.queue, digits(first), last, 'BYSCORE', 'LIMIT', '0', digits(most + 1))
  for at, id in ipairs(ids) do
    if at > most or room <= 0 then
      return false
    end
    add_entry(lock, sight, id)
  end
  return true
end

local function add_waiters(lock, sight, most)
  return add_range(lock, sight, FIRST_WAITER, '+inf', most)
end

local function add_holders(lock, sight, most)
  add_sole(lock, sight)
  return not lock.generation or add_range(lock, sight, FIRST_HOLDER, '(' .. WAITERS, most)
end

local function read(lock, sight)
  local complete = add_holders(lock, sight, MOST_ENTRIES) and add_waiters(lock, sight, MOST_ENTRIES)
  sight.unread = complete and 0 or 1
end

-- Where the lists are incomplete, the counts may include some that have died and are not swept away yet.
local function glance(lock, sight)
  local all_waiters = add_waiters(lock, sight, FEW)
  local all_holders = add_holders(lock, sight, verb == 'glance' and FEW or MOST_ENTRIES)
  local queued = count_after(lock, FIRST_WAITER, '')
  local holders = all_holders and #sight.holders or count_after(lock, FIRST_HOLDER, '') - queued
  local waiters = all_waiters and #sight.waiters or queued
  local score = argument ~= '' and tonumber(call('ZSCORE', lock.queue, argument)) or 0
  local place = score >= FIRST_WAITER and max(1, waiters - count_after(lock, score, argument)) or 0
  sight.unread, sight.extra = all_holders and 0 or 1, { holders, waiters, place }
end

-- A renewal moves a holder further on, so that pages in this order may repeat it, but do not miss it.
local function list_ids(lock, sight)
  local score, id = match(argument, '^(%S+) (.*)$')
  local ahead = count_after(lock, tonumber(score) or FIRST_HOLDER, id or '')
  local wanted = max(0, verb == 'ids' and ahead or ahead - count_after(lock, FIRST_WAITER, ''))
  local count = min(wanted, MOST_IDS)
  local ids = count > 0 and call('ZRANGE', lock.queue, digits(-ahead), digits(count - ahead - 1)) or {}
  local cursor = count > 0 and call('ZSCORE', lock.queue, ids[count]) .. ' ' .. ids[count] or ''
  sight.extra = { table.concat(ids), cursor, wanted - count }
end

-- Runs `action` on the ids of the argument while there is room, and on the first in any case.
local function each_id(lock, sight, action)
  sight.unread = #argument / ID_LENGTH
  for at = 1, #argument, ID_LENGTH do
    action(lock, sight, sub(argument, at, at + ID_LENGTH - 1))
    sight.unread = sight.unread - 1
    if room <= 0 then
      break
    end
  end
end

local function entries(lock, sight)
  each_id(lock, sight, add_entry)
end

local function revoke_one(lock, sight, id)
  local holder = find_holder(lock, id)
  room = room - REVOKE_FACTOR * (ENTRY_COST + (holder and #holder.who or 0))
  if not holder then
    return
  end
  local expires = holder.expires or now_ms + sight.left_ms
  if lock.sole or expires > now_ms then
    add(sight.holders, format('%d 0 1 ', expires) .. encode(holder))
  end
  if verb == 'force' or holder.state == 'p' then
    remove_holder(lock, holder)
  elseif holder.state ~= 'r' then
    holder.state, lock.changed = 'r', true
    write_holder(lock, holder)
  end
  tell_ticket(lock, id, 'revoked')
end

local function revoke(lock, sight)
  each_id(lock, sight, revoke_one)
  advance(lock)
  leave()
end

local function watch(lock)
  local id, ms = sub(watcher, 1, ID_LENGTH), tonumber(sub(watcher, ID_LENGTH + 2))
  call('ZREMRANGEBYSCORE', lock.queue, digits(-now_ms), '(0')
  call('ZADD', lock.queue, digits(-now_ms - ms), id)
  lock.keep_until = now_ms + ms
  if lock.keep_until > slot.watchers_until then
    call('HSET', slot.key, 'watchers_until', digits(lock.keep_until + 1000)) -- with room, so that it is seldom written
  end
end

local VERBS = {
  sole = add_sole, read = read, holders = glance, glance = glance, ids = list_ids, holder_ids = list_ids,
  entries = entries, revoke = revoke, force = revoke,
}

local function inspect(key, space, number)
  if room <= 0 then
    return 'deferred'
  elseif is_misplaced(space) then
    -- One migrating slot must not keep a client from connecting.
    return verb == 'probe' and { 0, grace_ms, 0, 0, 0, {}, {}, 0, {} } or 'moved'
  end
  local refusal = not (slot and slot.space == space) and enter(space, number, not writes)
  if refusal then
    return refusal
  elseif verb == 'probe' then
    return { slot.closed_ms, slot.grace, slot.strikes, 0, 0, {}, {}, 0, {} }
  end
  room = room - NAME_COST
  local lock = load(key)
  local sight = { left_ms = call('PTTL', key), holders = {}, waiters = {}, unread = 0, extra = {} }
  VERBS[verb](lock, sight)
  if watcher ~= '' then
    watch(lock)
  end
  finish(lock)
  return {
    slot.closed_ms, slot.grace, slot.strikes, lock.foreign and 1 or 0, sight.left_ms, sight.holders, sight.waiters,
    sight.unread, sight.extra,
  }
end

local replies = { now_ms }
for at = BODY + 3, #ARGV, 3 do
  replies[#replies + 1] = inspect(ARGV[at], 'leasehold:{' .. ARGV[at + 1] .. '}:', ARGV[at + 2])
end
publish()
return replies
