-- Epochs and tokens. Nothing is granted until one grace period after the data's present life began.
--
-- A life is a replication id, a term and an eviction count that was not reset. The marker (a hash) names the life it
-- was written in, so a restart, a promotion, a flush and an eviction each leave it missing or wrong.

local MAX_TOKEN_LEAD_US = 50000
local REMEMBER_CLIENTS_S = 300
-- The epoch of a record renewed in a migrating slot, where the marker may be out of reach. It is never displaced.
local ANY_EPOCH = '*'

local function info_field(info, name)
  local _, last = find(info, name, 1, true)
  return last and match(info, '^[^\r]*', last + 1)
end

local info = watch_evictions and call('INFO', 'replication', 'stats', 'commandstats') or call('INFO', 'replication')
local replid, evicted = info_field(info, 'master_replid:'), '0'
-- CONFIG RESETSTAT hides evictions. It leaves its own line, and makes the count of TIME, which each call runs, fall.
local reset, time_calls = '', '0'
if watch_evictions then
  evicted, reset = info_field(info, 'evicted_keys:'), info_field(info, 'cmdstat_config|resetstat:') or ''
  time_calls = match(info_field(info, 'cmdstat_time:calls=') or '', '^%d+')
end
if info_field(info, 'role:') ~= 'master' then
  return redis.error_reply('READONLY this server is a replica') -- one that takes writes would run the script
elseif not (replid and evicted and time_calls) then
  return redis.error_reply('ERR INFO lacks master_replid, evicted_keys or cmdstat_time, so a loss would go unseen')
end
local node_key = cluster and 'leasehold:{' .. home_tag .. '}:node:' .. prefix
local own_term, node_epoch
-- Each takes as long as several operations, and after a failover every slot needs one.
local epochs_allowed = request == '0' and math.huge or 16

-- The slot being worked on (the whole server outside Cluster): its marker's fields, and
--   space       what its keys begin with
--   closed_ms   how long it still grants nothing
local slot

local function read_marker(key, extra_field)
  local f = call('HMGET', key, 'replid', 'term', 'evicted', 'epoch', 'began', 'grace', 'strikes', 'token',
    'queues_until', 'watchers_until', extra_field, 'reset', 'calls', 'node')
  local none_evicted = f[3] == evicted and (f[12] or '') == reset and (tonumber(f[13]) or 0) <= tonumber(time_calls)
  return {
    key = key,
    alive = f[1] == replid and (not witnessed or f[2] == term) and (not watch_evictions or none_evicted),
    evicted_since = f[1] == replid and f[3] ~= evicted,
    epoch = f[4],
    began = tonumber(f[5]) or 0,
    grace = tonumber(f[6]) or 0,
    strikes = tonumber(f[7]) or 0, -- evictions that each came within the grace period of the one before
    token = tonumber(f[8]) or 0,
    queues_until = tonumber(f[9]) or 0, -- no name has a queue after this, so none needs looking for
    watchers_until = tonumber(f[10]) or 0, -- likewise
    extra = f[11],
    node = f[14], -- the epoch of the node's marker that lists this slot as used
  }
end

-- Its helpers are inside, because Lua builds every function that it passes on every call.
local function begin_epoch(number, only_looking)
  local function restart(marker)
    marker.strikes = marker.evicted_since and (now_ms < marker.began + grace_ms and marker.strikes or 0) + 1 or 0
    marker.epoch = digits(now_us + tonumber(sub(replid, 1, 12), 16))
    marker.began, marker.grace = now_ms, grace_ms
  end

  local function write(marker, ...)
    call('HSET', marker.key, 'format', 1, 'replid', replid, 'term', term, 'evicted', evicted, 'epoch', marker.epoch,
      'began', marker.began, 'grace', marker.grace, 'strikes', marker.strikes, 'reset', reset, 'calls', time_calls, ...)
  end

  -- Each epoch is counted twice: in a ledger, which a flush takes, and in the calls of HINCRBYFLOAT, which it leaves.
  local ledger, history = 'leasehold:{0}:ledger', not cluster and call('INFO', 'server', 'stats', 'commandstats') or ''
  local run_id = info_field(history, 'run_id:')

  local function count_epoch()
    if not call('HGET', ledger, run_id) then
      call('DEL', ledger) -- an earlier process's
    end
    call('HSET', ledger, 'prefix:' .. prefix, 1)
    -- If the user may not run it, Redis counts the refusal, which keeps other users from trusting the ledger.
    try('HINCRBYFLOAT', ledger, run_id, 1)
  end

  local function ledger_shows_no_loss()
    local calls = info_field(history, 'cmdstat_hincrbyfloat:') or 'calls=0,rejected_calls=0,'
    local counted, listed = unpack(call('HMGET', ledger, run_id, 'prefix:' .. prefix))
    return match(calls, '^calls=(%d+)') == (counted or '0') and find(calls, 'rejected_calls=0,', 1, true)
      and not (counted and listed and not slot.epoch) and redis.acl_check_cmd('HINCRBYFLOAT', ledger, run_id, 1)
  end

  local function has_run(commands)
    for command in string.gmatch(commands, '%S+') do
      if find(history, 'cmdstat_' .. command .. ':', 1, true) then
        return true
      end
    end
  end

  -- When the server started, if it shows that it has lost no lock since. What it does not show counts as a loss.
  local function unbroken_since()
    local uptime_s = tonumber(info_field(history, 'uptime_in_seconds:'))
    local counts_all = has_run('time') and not has_run('config|resetstat')
    local never_replica = info_field(history, 'total_net_repl_input_bytes:') == '0'
      and not has_run('replicaof slaveof failover')
    -- Clients of 0.1.0 keep no ledger, so what they lost shows only here.
    local wiped = evicted ~= '0' or has_run('flushall flushdb swapdb')
    if not witnessed and run_id and uptime_s and counts_all and never_replica and not wiped
      and ledger_shows_no_loss() then
      return math.min(now_ms, now_ms - (uptime_s - 1) * 1000) -- the uptime overstates by up to a second
    end
  end

  -- The node's own marker, if it lists this slot as unused: all slots that the node had share one grace period.
  local function node_marker()
    local node = read_marker(node_key, 'slots')
    if not node.alive then
      restart(node)
      node.extra = owned_slots
      write(node, 'slots', owned_slots)
    end
    node_epoch = node.epoch
    if call('HGET', node_key, digits(number)) == node.epoch then
      return nil -- it had a marker, so it was flushed alone
    end
    for first, last in string.gmatch(node.extra, '(%d+)-(%d+)') do
      if tonumber(first) <= number and number <= tonumber(last) then
        return node
      end
    end
  end

  -- A reclaim in a closed epoch displaces other holders, who count on all of its grace period. None may cut it short.
  local was_closed = now_ms < slot.began + grace_ms
  local start = not was_closed and unbroken_since()
  restart(slot)
  slot.began = start or now_ms
  if cluster and witnessed and not was_closed then
    -- It fails while the node's lowest slot migrates. This slot then serves a grace period of its own.
    local readable, node = pcall(node_marker)
    if readable and node then
      slot.began, slot.strikes = node.began, node.strikes
    end
  end
  -- A look leaves no key behind, unless the wait has to be counted from it.
  if not (only_looking and (start or grace_ms == 0)) then
    write(slot)
    if run_id and not witnessed then
      count_epoch()
    end
  end
end

-- Lists the slot as used in the node's marker. If there is none, the next one's grace period covers this call.
local function note_use(number)
  if node_epoch == nil then
    node_epoch = try('HGET', node_key, 'epoch')
  end
  if type(node_epoch) == 'string' and slot.node ~= node_epoch then
    call('HSET', node_key, number, node_epoch)
    call('HSET', slot.key, 'node', node_epoch)
  end
end

-- Whether the slot of `space` is migrating or elsewhere. Only there is a key that never exists an error.
local function is_misplaced(space)
  local probe = cluster and try('EXISTS', space)
  return type(probe) == 'table' and (redis.acl_check_cmd('EXISTS', space) or error(probe))
end

-- Reads a slot's epoch, beginning one if need be. Returns why the request must be sent again, if it must.
local function enter(space, number, only_looking)
  local key = space .. 'epoch:' .. prefix
  local readable, marker = pcall(read_marker, key, client)
  -- Beside a live marker the slot may be migrating too, but then no key can be created in it.
  if not (readable and marker.alive) and is_misplaced(space) then
    return 'moved'
  end
  slot = readable and marker or read_marker(key, client) -- which raises the error again
  if request ~= '0' and slot.extra and tonumber(match(slot.extra, '%d+')) >= tonumber(request) then
    return 'late'
  end
  -- Witnesses that lag cannot show that a slot has been away and has come back. The node's own term does.
  if cluster and witnessed then
    own_term = own_term or info_field(call('CLUSTER', 'INFO'), 'cluster_my_epoch:')
    if own_term ~= term then
      return 'stale'
    end
  end
  if not slot.alive then
    if witnessed and not fresh then
      return 'stale'
    elseif epochs_allowed == 0 then
      return 'deferred'
    end
    epochs_allowed = epochs_allowed - 1
    begin_epoch(tonumber(number), only_looking)
  end
  if cluster and witnessed then
    note_use(number)
  end
  slot.space = space
  slot.closed_ms = grace_ms == 0 and 0 or max(0, slot.began + max(grace_ms, slot.grace) - now_ms)
end

local function note_tokens(token, span)
  slot.token, slot.changed = max(slot.token, token + span - 1), true
end

-- Returns the first of up to `span` tokens above `mark`, and how many there are.
local function next_tokens(mark, span)
  local token = max(now_us, mark + 1)
  return token, token - now_us > MAX_TOKEN_LEAD_US and 1 or span
end

-- Writes back what the call has changed in the slot's marker.
local function leave()
  if remember then
    -- Each newcomer forgets a few old clients, so the marker holds only recent ones.
    local sample = slot.extra and {} or call('HRANDFIELD', slot.key, 16, 'WITHVALUES')
    for i = 1, #sample, 2 do
      local seen_s = match(sample[i + 1], '^%d+ (%d+)$')
      if seen_s and clock[1] - seen_s > REMEMBER_CLIENTS_S then
        call('HDEL', slot.key, sample[i])
      end
    end
    call('HSET', slot.key, 'token', digits(slot.token), 'calls', time_calls, client, request .. ' ' .. clock[1])
  elseif slot.changed then
    call('HSET', slot.key, 'token', digits(slot.token), 'calls', time_calls)
  end
  -- A fleet that has changed its grace period stops being warned about the old one.
  if slot.grace ~= grace_ms and slot.closed_ms == 0 and grace_ms > 0 then
    call('HSET', slot.key, 'grace', grace_ms)
  end
end
