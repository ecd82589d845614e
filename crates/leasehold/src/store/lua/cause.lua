-- Why an epoch begins: restart, flush, eviction, failover, moved_slot, first_use or unknown. It is only for people to
-- read, so a likely cause will do.

local Call = require('call')
local Process = require('process')

local Cause = {}

local function of_new_life(server)
  return server.never_a_replica and 'restart' or server.history and 'failover' or 'unknown'
end

local function of_other_head(call, head, origin)
  local server = call.server
  if head.replid == call.replid then
    return call.home_tag and 'moved_slot' or 'failover' -- only the term has changed
  elseif head.replid == server.previous_replid and not server.never_a_replica then
    return 'failover'
  elseif call.home_tag and origin.run_id ~= server.run_id and Process.calls(server.info, 'restore-asking') > 0 then
    return 'moved_slot'
  end
  return of_new_life(server)
end

local function of_missing_table(call, ledger, is_lost_alone)
  local server = call.server
  local info, evicts = server.info, Call.info_field(server.info, 'evicted_keys:') ~= '0'
  local flushes = Process.calls(info, 'flushall') + Process.calls(info, 'flushdb')
  if is_lost_alone then
    return evicts and 'eviction' or call.home_tag and 'moved_slot' or 'flush'
  elseif ledger and not ledger.count and Process.calls(info, 'hincrbyfloat') > 0 then
    return flushes == 0 and evicts and 'eviction' or 'flush' -- this process had a ledger
  elseif not ledger and flushes > 0 then
    return 'flush'
  elseif Call.has(call, 'c') then
    return of_new_life(server)
  end
  return 'first_use' -- or an empty restart, which looks the same to a new client
end

-- `is_lost_alone` says that the server has kept other data of this prefix.
function Cause.of(call, tbl, origin, ledger, is_lost_alone)
  if tbl.head.sealed then
    return 'failover'
  end
  return tbl.epoch and of_other_head(call, tbl.head, origin) or of_missing_table(call, ledger, is_lost_alone)
end

return Cause
