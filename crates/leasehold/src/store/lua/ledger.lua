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

-- Returns nil if the server does not name its process.
function Ledger.read(call)
  local run_id, field = call.server.run_id, 'prefix:' .. call.prefix
  if run_id then
    local count, last_epoch = unpack(redis.call('HMGET', KEY, run_id, field))
    return { run_id = run_id, field = field, count = count, last_epoch = count and last_epoch }
  end
end

-- When the server started, if it shows that it has had no lock of this prefix since.
function Ledger.unbroken_since(call, ledger)
  local counted = Call.info_field(call.server.info, 'cmdstat_hincrbyfloat:') or 'calls=0,rejected_calls=0,'
  local complete = string.match(counted, '^calls=(%d+)') == (ledger.count or '0')
    and string.find(counted, 'rejected_calls=0,', 1, true)
    and select(2, pcall(redis.acl_check_cmd, 'HINCRBYFLOAT', KEY, ledger.run_id, '1')) == true -- it may be renamed
  local uptime_s = tonumber(Call.info_field(call.server.info, 'uptime_in_seconds:'))
  if complete and not ledger.last_epoch and uptime_s and call.server.never_a_replica then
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
