-- What operators ask about one name. Each verb does a bounded amount of work, however many hold or wait, and fills a
-- `snapshot` with what it has found and what it has left out.
--
-- verb        argument              gives
-- sole                              one holder, and nothing of the queue
-- read                              as many holders and waiters as fit
-- holders                           as many holders as fit, a few waiters, and counts
-- glance      an id, or nothing     a few of both, and counts with that id's place
-- ids         a cursor, or nothing  the next page of the ids of holders and then of waiters
-- holder_ids                        likewise, but no waiters
-- entries     ids, joined           their records
-- revoke      ids, joined           the records of those that held the name, which it revokes
-- force       ids, joined           likewise, but it removes them
--
-- snapshot.unread  how many of the given ids were not reached, or else 1 if there may be more of what was asked for
-- snapshot.extra   { holders, waiters, place or 0 } for counts, { ids joined, next cursor, ids after these } for ids

local Call = require('call')
local Holders = require('holders')
local Messages = require('messages')
local Queue = require('queue')
local Record = require('record')

local digits = Call.digits

local FEW, MOST_RECORDS, MOST_IDS = 8, 96, 300
-- In bytes of `call.room`, since time grows with a label's length as the reply does.
local RECORD_COST, REVOKE_FACTOR = 320, 6

local Look = {}

local function add(call, list, record)
  call.room = call.room - RECORD_COST - (record and #record.who or 0)
  list[#list + 1] = record and Record.encode(record) or nil
end

-- An older epoch's record is not shown once the name is known to have other holders that exclude it.
local function shown(call, lock, holder)
  return holder and holder.expires >= call.now_ms and not Record.is_over(call, lock.table, holder)
    and (holder.epoch == lock.table.epoch or Holders.is_compatible(lock, holder.mode)) and holder or nil
end

local function live_waiter(call, lock, id)
  local waiter = Queue.may_exist(call, lock) and Queue.read(lock, id)
  return waiter and waiter.expires > call.now_ms and waiter or nil
end

-- Adds the holders in the last `most` seats. Returns whether that was all of them.
local function add_holders(call, lock, snapshot, most)
  for seat = lock.count, 1, -1 do
    if lock.count - seat >= most or (call.room <= 0 and seat < lock.count) then
      return false
    end
    add(call, snapshot.holders, shown(call, lock, Holders.in_seat(lock, seat)))
  end
  return true
end

-- The ids of up to `most` waiters that arrived after `score`.
local function waiters_after(call, lock, score, most)
  return Queue.may_exist(call, lock)
    and redis.call('ZRANGE', Queue.order_key(lock), '(' .. score, '+inf', 'BYSCORE', 'LIMIT', '0', digits(most)) or {}
end

-- Adds the first `most` waiters. Returns whether that was all of them.
local function add_waiters(call, lock, snapshot, most)
  for at, id in ipairs(waiters_after(call, lock, '0', most + 1)) do
    if at > most or call.room <= 0 then
      return false
    end
    add(call, snapshot.waiters, live_waiter(call, lock, id))
  end
  return true
end

-- How many waiters arrived after `score`, up to 4 million. It bisects by rank, because users' ACL rules have ZRANGE,
-- but neither ZCOUNT nor ZRANK.
local function count_after(call, lock, score)
  local count, step = 0, Queue.may_exist(call, lock) and 2 ^ 21 or 0
  while step >= 1 do
    local rank = digits(-count - step)
    local its_score = tonumber(redis.call('ZRANGE', Queue.order_key(lock), rank, rank, 'WITHSCORES')[2])
    count, step = its_score and its_score > score and count + step or count, step / 2
  end
  return count
end

local function arrival(call, lock, id)
  return Queue.may_exist(call, lock) and tonumber(redis.call('ZSCORE', Queue.order_key(lock), id)) or nil
end

function Look.sole(call, lock, snapshot)
  -- A holder that has written its record back sits behind those of the older epoch.
  add_holders(call, lock, snapshot, lock.counted <= 1 and FEW or 0)
end

function Look.read(call, lock, snapshot)
  local complete = add_holders(call, lock, snapshot, MOST_RECORDS) and add_waiters(call, lock, snapshot, MOST_RECORDS)
  snapshot.unread = complete and 0 or 1
end

-- Where the lists are incomplete, the counts may include some that have died and are not swept away yet.
local function glance(call, lock, snapshot, id, most_holders)
  local all_waiters = add_waiters(call, lock, snapshot, FEW)
  local all_holders = add_holders(call, lock, snapshot, most_holders)
  local waiters = all_waiters and #snapshot.waiters or count_after(call, lock, 0)
  local score = id ~= '' and arrival(call, lock, id)
  local place = score and math.max(1, waiters - count_after(call, lock, score)) or 0
  snapshot.unread = all_holders and 0 or 1
  snapshot.extra = { all_holders and #snapshot.holders or lock.count, waiters, place }
end

function Look.glance(call, lock, snapshot, id)
  glance(call, lock, snapshot, id, FEW)
end

function Look.holders(call, lock, snapshot)
  glance(call, lock, snapshot, '', MOST_RECORDS)
end

-- A cursor is `<seats left> <score of the last waiter listed>`.
local function list_ids(call, lock, snapshot, cursor, with_waiters)
  local seat, score = string.match(cursor, '^(%d+) (%d+)$')
  seat, score = math.min(tonumber(seat) or lock.count, lock.count), tonumber(score) or 0
  local ids = {}
  while seat > 0 and #ids < MOST_IDS do
    ids[#ids + 1], seat = Holders.id_in_seat(lock, seat), seat - 1
  end
  if with_waiters and #ids == 0 then
    ids = waiters_after(call, lock, digits(score), 2 * MOST_IDS)
    score = #ids > 0 and arrival(call, lock, ids[#ids]) or score
  end
  local remaining = seat + (with_waiters and count_after(call, lock, score) or 0)
  snapshot.extra = { table.concat(ids), string.format('%d %d', seat, score), remaining }
end

function Look.ids(call, lock, snapshot, cursor)
  list_ids(call, lock, snapshot, cursor, true)
end

function Look.holder_ids(call, lock, snapshot, cursor)
  list_ids(call, lock, snapshot, cursor, false)
end

-- Runs `action` on each of the joined `ids` while there is room, and on the first in any case.
local function each_id(call, snapshot, ids, action)
  snapshot.unread = #ids / Record.ID_LENGTH
  for at = 1, #ids, Record.ID_LENGTH do
    action(string.sub(ids, at, at + Record.ID_LENGTH - 1))
    snapshot.unread = snapshot.unread - 1
    if call.room <= 0 then
      break
    end
  end
end

function Look.entries(call, lock, snapshot, ids)
  each_id(call, snapshot, ids, function(id)
    local holder = shown(call, lock, Holders.read(lock, id))
    add(call, holder and snapshot.holders or snapshot.waiters, holder or live_waiter(call, lock, id))
  end)
end

local function revoke(call, lock, snapshot, ids, force)
  each_id(call, snapshot, ids, function(id)
    local holder = Holders.find(call, lock, id)
    call.room = call.room - REVOKE_FACTOR * (RECORD_COST + (holder and #holder.who or 0))
    if not holder then
      return
    end
    add(call, snapshot.holders, holder)
    if force or holder.state == 'p' then
      Holders.remove(lock, holder)
    elseif holder.state ~= 'r' then
      Holders.amend(lock, holder, { state = 'r' })
      lock.changed = true
    end
    Messages.tell_ticket(call, id, lock.key, 'revoked')
  end)
  Queue.advance(call, lock)
end

function Look.revoke(call, lock, snapshot, ids)
  revoke(call, lock, snapshot, ids, false)
end

function Look.force(call, lock, snapshot, ids)
  revoke(call, lock, snapshot, ids, true)
end

return Look
