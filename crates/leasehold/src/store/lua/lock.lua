-- The start and the end of all work on one name: its holders, its mirror, its queue and its watchers.
--
-- watchers:<key> is a sorted set of ids, by expiry. It expires too, and a watcher that Redis evicts looks again by
-- itself.

local Call = require('call')
local Holders = require('holders')
local Messages = require('messages')
local Mirror = require('mirror')
local Queue = require('queue')
local Slot = require('slot')

local Lock = {}

local function watchers_key(lock)
  return Slot.key_beside(lock.table, 'watchers', lock.key)
end

function Lock.load(call, tbl, key)
  local mirror = Mirror.read(call, key, Slot.is_migrating(call, tbl))
  local lock = Holders.load(call, tbl, key)
  lock.mirror = mirror
  return lock
end

function Lock.watch(call, lock, id, ms)
  local key = watchers_key(lock)
  lock.watched_until = math.max(lock.watched_until, call.now_ms + ms)
  redis.call('ZREMRANGEBYSCORE', key, '0', Call.digits(call.now_ms))
  redis.call('ZADD', key, Call.digits(call.now_ms + ms), id)
  redis.call('PEXPIREAT', key, Call.digits(lock.watched_until))
end

function Lock.save(call, lock)
  Queue.finish(call, lock)
  Holders.save(call, lock)
  Mirror.write(call, lock.key, lock.mirror, lock.count > 0 and lock.latest or nil)
  if lock.changed and lock.watched_until >= call.now_ms and not lock.table.migrating then
    for _, id in ipairs(redis.call('ZRANGE', watchers_key(lock), Call.digits(call.now_ms), '+inf', 'BYSCORE')) do
      Messages.tell_watcher(call, id, lock.key)
    end
  end
end

return Lock
