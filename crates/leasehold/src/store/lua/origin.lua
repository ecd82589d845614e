-- Where an epoch came from: why it began, in which process, and what the table was before.
--
-- origin     <epoch> <cause> <run_id> <role history, or ?> and perhaps <previous>
-- previous   <replication id> <term, or -> <run_id> <since when it had every holder>

local Origin = {}

-- Returns the origin of the table's epoch, which is empty if it is not known, and the table's `settled`.
function Origin.read(tbl)
  local text, settled = unpack(redis.call('HMGET', tbl.key, 'origin', 'settled'))
  local epoch, cause, run_id, history, rest = string.match(text or '', '^(%d+) (%S+) (%S+) (%S+)(.*)$')
  if not epoch or epoch ~= tbl.epoch then
    return {}, tonumber(settled)
  end
  local replid, term, previous_run_id, whole_since = string.match(rest, '^ (%x+) (%S+) (%x+) (%d+)$')
  local previous = replid and { replid = replid, term = term, run_id = previous_run_id, since = tonumber(whole_since) }
  return { cause = cause, run_id = run_id, history = history, previous = previous }, tonumber(settled)
end

-- Since when every valid guard has had a record in a table with this `head`, or nil if the caller cannot tell.
-- One that nobody has asked for a lock stays closed, but its grace period ends all the same.
function Origin.whole_since(call, tbl, head, settled)
  if head.open or head.vouched then
    return settled
  elseif head.began and call.grace_ms > 0 then
    local longest_lease = require('settings').extremes(tbl.settings, 0, 0)
    return math.max(settled or 0, head.began + math.max(call.grace_ms, longest_lease))
  end
end

-- The origin of `epoch`, which follows the table's present one. That has `old` and `settled`.
function Origin.encode(call, tbl, epoch, cause, old, settled)
  local server, head = call.server, tbl.head
  local text = table.concat({ epoch, cause, server.run_id or '?', server.history or '?' }, ' ')
  local whole_since = old.run_id and Origin.whole_since(call, tbl, head, settled)
  return not whole_since and text
    or string.format('%s %s %s %s %d', text, head.replid, head.term == '' and '-' or head.term, old.run_id, whole_since)
end

-- Why the table grants nothing, as cause.lua names it.
function Origin.cause(tbl)
  tbl.cause = tbl.cause or Origin.read(tbl).cause or 'unknown'
  return tbl.cause
end

return Origin
