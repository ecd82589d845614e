-- The inspection script: all that operators ask. It declares no flags, so that it also runs on a server that refuses
-- writes, and finds out by itself whether it may write.
--
-- ARGV    the header of call.lua; a verb; its argument; "<watcher's id> <ms>" to hear of changes for that long, or
--         nothing; then what a verb of tend.lua or vouch.lua takes, and otherwise for each name: lock key, tag
-- verbs   those of tend.lua, vouch.lua, look.lua and lasting.lua, and `probe`, which reads the table's own fields alone
-- Reply   that of tend.lua or vouch.lua, or the server's time in ms and then for each name either
--         stale | moved | deferred, or
--         { table, foreign (0 or 1), its ms left, { holder }, { waiter }, unread, extra, last run }
-- table   { pause as in batch.lua, longest lease, shortest grace or 0, condition }; inspect.rs explains the last

local Call = require('call')
local Chores = require('chores')
local Messages = require('messages')
local Settings = require('settings')
local Slot = require('slot')
local Tables = require('tables')

local ROOM, NAME_COST = 40 * 1024, 1536
local LOOKS_THAT_WRITE = { revoke = true, force = true }
local LASTING_VERBS = { reserve = true, finish = true, extend = true, unreserve = true, spread = true }
local MODULE_OF = {
  tend = 'tend', names = 'tend',
  claim = 'vouch', unclaim = 'vouch', inherit = 'vouch', seal = 'vouch', mend = 'vouch', open = 'vouch',
}

local function describe_table(call, tbl)
  local longest, shortest = Settings.extremes(tbl.settings, call.now_ms, call.now_ms)
  local trouble = call.write_error and (tbl.unbegun and 'stuck' or 'unwritable') or tbl.untended and 'untended'
    or not tbl.key and 'unserved'
  local pause = (tbl.open or tbl.grace_left_ms == 0) and {} or { tbl.grace_left_ms, require('origin').cause(tbl) }
  return { pause, longest, shortest < math.huge and shortest or 0, trouble or 'fine' }
end

local function look_at_name(call, tbl, key, request)
  local Lock = require('lock')
  Settings.outlast_leases(call, tbl)
  local lock, snapshot = Lock.load(call, tbl, key), { holders = {}, waiters = {}, unread = 0, extra = {} }
  if request.watcher ~= '' then
    require('holders').expire(call, lock) -- nobody else may be there to notice
    local id, ms = string.match(request.watcher, '^(.*) (%d+)$')
    Lock.watch(call, lock, id, tonumber(ms))
  end
  if request.lasts then
    local verdict = require('lasting')[request.verb](call, lock, request.argument)
    snapshot.extra = { verdict, redis.call('INFO', 'replication') }
  end
  require('look')[request.lasts and 'sole' or request.verb](call, lock, snapshot, request.argument)
  if not call.only_looks then
    Lock.save(call, lock)
  end
  if request.lasts then
    require('sweep').in_passing(call, tbl) -- a process that runs one job sends too few batches to sweep with them
  end
  local foreign = lock.mirror == 'foreign'
  return {
    describe_table(call, tbl), foreign and 1 or 0, foreign and redis.call('PTTL', key) or 0,
    snapshot.holders, snapshot.waiters, snapshot.unread, snapshot.extra,
    require('notes').read(call, lock, 'run') or '',
  }
end

local function probe(call, tbl)
  if tbl and not (tbl.unwritten or call.write_error) then
    call.budget = 8
    require('sweep').in_passing(call, tbl)
  elseif tbl and tbl.unbegun and not call.write_error then
    tbl.untended = Chores.claim(call)
  end
  return { describe_table(call, tbl or { grace_left_ms = 0, settings = '' }), 0, 0, {}, {}, 0, {}, '' }
end

local function inspect(call, key, tag, request)
  if call.room <= 0 then
    return 'deferred'
  elseif Slot.is_misplaced(call, tag) then
    return request.verb == 'probe' and probe(call) or 'moved' -- it must not keep a client from connecting
  end
  call.write_error = Slot.try_writing(tag)
  if call.write_error and not call.only_looks then
    error(call.write_error, 0)
  end
  -- In Cluster it is left to the client, which begins this slot's epoch after all the others'.
  call.begins_no_epoch = call.write_error or request.verb == 'probe' and call.home_tag
  local tbl, refusal = Tables.enter(call, tag)
  if not tbl then
    return refusal
  end
  call.room, tbl.migrating = call.room - NAME_COST, false
  local snapshot = request.verb == 'probe' and probe(call, tbl) or look_at_name(call, tbl, key, request)
  Tables.leave(call, tbl)
  return snapshot
end

return function(argv)
  local call, refusal = Call.begin(argv)
  if not call then
    return refusal
  end
  local request = { verb = argv[Call.BODY], argument = argv[Call.BODY + 1], watcher = argv[Call.BODY + 2] }
  local places_at, reply = Call.BODY + 3, { call.now_ms }
  if MODULE_OF[request.verb] then
    reply = require(MODULE_OF[request.verb])[request.verb](call, request.argument, { unpack(argv, places_at) })
  else
    request.lasts = LASTING_VERBS[request.verb]
    call.only_looks = not (LOOKS_THAT_WRITE[request.verb] or request.lasts) and request.watcher == ''
    -- A waiter that this call does not get to is nudged, and carries the hand-offs on.
    call.room, call.budget = ROOM, request.watcher ~= '' and 12 or 2
    for at = places_at, #argv, 2 do
      reply[#reply + 1] = inspect(call, argv[at], argv[at + 1], request)
    end
  end
  Messages.send(call)
  return reply
end
