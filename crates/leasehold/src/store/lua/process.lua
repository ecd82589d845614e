-- What the server's process shows of its past. Only a new epoch reads it, once in a call.

local Call = require('call')

local Process = {}

function Process.calls(info, command)
  return tonumber(string.match(Call.info_field(info, 'cmdstat_' .. command .. ':') or 'calls=0', '^calls=(%d+)'))
end

-- What changes whenever the server is a replica, or nil if that is not known. Every call has run TIME, so statistics
-- without it are not complete.
local function role_history(info)
  local received = Call.info_field(info, 'total_net_repl_input_bytes:')
  if received and Process.calls(info, 'time') > 0 and Process.calls(info, 'config|resetstat') == 0 then
    local changes = Process.calls(info, 'replicaof') + Process.calls(info, 'slaveof') + Process.calls(info, 'failover')
    return received .. '/' .. changes
  end
end

function Process.read(call)
  if not call.server then
    local info = redis.call('INFO', 'server', 'stats', 'replication', 'commandstats')
    local history = role_history(info)
    call.server = {
      info = info, run_id = Call.info_field(info, 'run_id:'), history = history, never_a_replica = history == '0/0',
      previous_replid = Call.info_field(info, 'master_replid2:'),
    }
  end
  return call.server
end

return Process
