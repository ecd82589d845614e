-- Evidence that a server without witnesses has lost no lock. It must be positive: what is not shown counts as a loss.
--
-- INFO can miss a flush, so each epoch is counted twice: in the ledger, a hash that a flush takes, and in the server's
-- calls of HINCRBYFLOAT, which a flush leaves.
--
-- field             value
-- <run_id>          how many epochs this process has begun
-- prefix:<prefix>   the last of them for that prefix

local Call = require('call')

local KEY = 'leasehold:{0}:ledger'

local Ledger = {}

local function has_run(info, command)
  return string.find(info, 'cmdstat_' .. command .. ':', 1, true) ~= nil
end

-- Every call has run TIME, so statistics without it are not complete.
local function was_never_a_replica(info)
  return has_run(info, 'time') and not has_run(info, 'config|resetstat')
    and Call.info_field(info, 'total_net_repl_input_bytes:') == '0'
    and not (has_run(info, 'replicaof') or has_run(info, 'slaveof') or has_run(info, 'failover'))
end

-- Returns nil if the server does not name its process.
function Ledger.read(call)
  local info = redis.call('INFO', 'server', 'stats', 'commandstats')
  local run_id, field = Call.info_field(info, 'run_id:'), 'prefix:' .. call.prefix
  if run_id then
    local count, last_epoch = unpack(redis.call('HMGET', KEY, run_id, field))
    return { info = info, run_id = run_id, field = field, count = count, last_epoch = count and last_epoch }
  end
end

-- Whether this process began `epoch` and has been the primary ever since. A new replication id then only means that a
-- first replica has attached, or that the backlog was freed.
function Ledger.has_kept(ledger, epoch)
  return ledger.last_epoch == epoch and was_never_a_replica(ledger.info)
end

-- When the server started, if it shows that it has had no lock of this prefix since.
function Ledger.unbroken_since(call, ledger)
  local counted = Call.info_field(ledger.info, 'cmdstat_hincrbyfloat:') or 'calls=0,rejected_calls=0,'
  local complete = string.match(counted, '^calls=(%d+)') == (ledger.count or '0')
    and string.find(counted, 'rejected_calls=0,', 1, true)
    and select(2, pcall(redis.acl_check_cmd, 'HINCRBYFLOAT', KEY, ledger.run_id, '1')) == true -- it may be renamed
  local uptime_s = tonumber(Call.info_field(ledger.info, 'uptime_in_seconds:'))
  if complete and not ledger.last_epoch and uptime_s and was_never_a_replica(ledger.info) then
    return math.min(call.now_ms, call.now_ms - (uptime_s - 1) * 1000) -- the uptime overstates by up to a second
  end
end

function Ledger.note(ledger, epoch)
  if not ledger.count then
    redis.call('DEL', KEY) -- an earlier process's
  end
  redis.call('HSET', KEY, ledger.field, epoch)
  -- If the user may not run it, Redis counts the refusal, which keeps other users from trusting the ledger.
  if type(redis.pcall('HINCRBYFLOAT', KEY, ledger.run_id, '1')) == 'table' then
    redis.call('HSET', KEY, ledger.run_id, 'uncounted')
  end
end

return Ledger
