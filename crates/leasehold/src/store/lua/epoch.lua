-- Epochs and tokens. Nothing is granted until one grace period after the data's present life began.
--
-- A life is a replication id, a term and an eviction count. The marker (a hash) names the life it was written in,
-- so a restart, a promotion, a flush and an eviction each leave it missing or wrong.

local MAX_TOKEN_LEAD_US = 50000
local REMEMBER_CLIENTS_S = 300

local function info_field(info, name)
  local _, last = find(info, name, 1, true)
  return last and match(info, '^[^\r]*', last + 1)
end

local info = watch_evictions and call('INFO', 'replication', 'stats') or call('INFO', 'replication')
local replid = info_field(info, 'master_replid:')
local evicted = watch_evictions and info_field(info, '\nevicted_keys:') or '0'

-- The slot being worked on (the whole server outside Cluster), as `enter` found it.
local space, marker_key, marker, epoch, closed_ms, last_token

local function read_marker(key, extra_field)
  local f = call('HMGET', key, 'replid', 'term', 'evicted', 'epoch', 'began', 'grace', 'strikes', 'token', extra_field)
  return {
    alive = f[1] == replid and (not witnessed or f[2] == term) and (not watch_evictions or f[3] == evicted),
    evicted_since = f[1] == replid and f[3] ~= evicted,
    epoch = f[4],
    began = tonumber(f[5]) or 0,
    grace = tonumber(f[6]) or 0,
    strikes = tonumber(f[7]) or 0,
    token = tonumber(f[8]) or 0,
    extra = f[9],
  }
end

-- `strikes` counts the evictions that each came within the grace period of the one before.
local function restart(old)
  local strikes = old.evicted_since and (now_ms < old.began + grace_ms and old.strikes or 0) + 1 or 0
  old.epoch = digits(now_us + tonumber(sub(replid, 1, 12), 16))
  old.began, old.grace, old.strikes = now_ms, grace_ms, strikes
end

local function write_marker(key, new, ...)
  call('HSET', key, 'format', 1, 'replid', replid, 'term', term, 'evicted', evicted, 'epoch', new.epoch,
    'began', new.began, 'grace', new.grace, 'strikes', new.strikes, ...)
end

-- When the server started, if it cannot have lost a lock since.
local function unbroken_since()
  if witnessed or evicted ~= '0' or find(info_field(info, 'master_replid2:'), '[^0]') then
    return nil
  end
  local history = call('INFO', 'server', 'commandstats')
  for _, command in ipairs({ 'flushall', 'flushdb', 'swapdb', 'config|resetstat' }) do
    if find(history, 'cmdstat_' .. command .. ':', 1, true) then
      return nil
    end
  end
  -- The uptime overstates by up to a second.
  return min(now_ms, now_ms - (info_field(history, 'uptime_in_seconds:') - 1) * 1000)
end

-- The node's own marker, if it lists `slot`: all slots that the node had then share one grace period.
local function node_marker_for(slot)
  local key = 'leasehold:{' .. home_tag .. '}:node:' .. prefix
  local node = read_marker(key, 'slots')
  if not node.alive then
    restart(node)
    node.extra = owned_slots
    write_marker(key, node, 'slots', owned_slots)
  end
  for first, last in string.gmatch(node.extra, '(%d+)-(%d+)') do
    if tonumber(first) <= slot and slot <= tonumber(last) then
      return node
    end
  end
end

local function begin_epoch(slot, only_looking)
  restart(marker)
  local start = unbroken_since()
  marker.began = start or now_ms
  if cluster and witnessed then
    -- It fails while the node's lowest slot migrates. This slot then serves a grace period of its own.
    local readable, node = pcall(node_marker_for, tonumber(slot))
    if readable and node then
      marker.began, marker.strikes = node.began, node.strikes
    end
  end
  -- A look leaves no key behind, unless the wait has to be counted from it.
  if not (only_looking and (start or grace_ms == 0)) then
    write_marker(marker_key, marker)
  end
end

local function locate(tag)
  space = 'leasehold:{' .. tag .. '}:'
end

-- Reads the located slot's epoch, beginning one if need be. Returns why the request must be sent again, if it must.
local function enter(slot, only_looking)
  marker_key = space .. 'epoch:' .. prefix
  marker = read_marker(marker_key, client)
  if request ~= '0' and marker.extra and tonumber(match(marker.extra, '%d+')) >= tonumber(request) then
    return 'late'
  end
  if not marker.alive then
    if witnessed and not fresh then
      return 'stale'
    end
    begin_epoch(slot, only_looking)
  end
  epoch, last_token = marker.epoch, marker.token
  closed_ms = grace_ms == 0 and 0 or max(0, marker.began + max(grace_ms, marker.grace) - now_ms)
end

-- Returns the first of up to `span` tokens, and how many there are.
local function take_tokens(span)
  local token = max(now_us, last_token + 1)
  if token - now_us > MAX_TOKEN_LEAD_US then
    span = 1
  end
  last_token = token + span - 1
  return token, span
end

local function note_tokens(token, span)
  last_token = max(last_token, token + span - 1)
end

-- Each newcomer forgets a few clients, so the marker holds only recent ones.
local function forget_old_clients()
  local sample = call('HRANDFIELD', marker_key, 16, 'WITHVALUES')
  for i = 1, #sample, 2 do
    local seen_s = match(sample[i + 1], '^%d+ (%d+)$')
    if seen_s and clock[1] - seen_s > REMEMBER_CLIENTS_S then
      call('HDEL', marker_key, sample[i])
    end
  end
end

local function leave()
  if remember then
    if not marker.extra then
      forget_old_clients()
    end
    call('HSET', marker_key, 'token', digits(last_token), client, request .. ' ' .. clock[1])
  elseif last_token ~= marker.token then
    call('HSET', marker_key, 'token', digits(last_token))
  end
  -- A fleet that has changed its grace period stops being warned about the old one.
  if marker.grace ~= grace_ms and closed_ms == 0 and grace_ms > 0 then
    call('HSET', marker_key, 'grace', grace_ms)
  end
end
