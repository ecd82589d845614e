-- What every call knows: who calls, under which rules, and what the server says of itself. Other modules take this as
-- their first argument.

local find, match = string.find, string.match

local Call = {
  BODY = 9, -- the first of ARGV after the header
}

-- One field of the reply to INFO, or nil if it is absent.
function Call.info_field(info, name)
  local _, last = find(info, name, 1, true)
  return last and match(info, '^[^\r]*', last + 1)
end

-- Lua's own conversion keeps 14 digits, which ruins a token, and Redis's is slow.
function Call.digits(number)
  return string.format('%d', number)
end

-- Returns the call, or else nil and the error to reply with.
function Call.begin(argv)
  local prefix, client, request, grace_ms, flags, term, home_tag, process = unpack(argv, 1, Call.BODY - 1)
  local clock, info = redis.call('TIME'), redis.call('INFO', 'replication')
  local now_us, replid = clock[1] * 1000000 + clock[2], Call.info_field(info, 'master_replid:')
  -- A replica with `replica-read-only no` would run the script, and confirm what its primary never hears of.
  if Call.info_field(info, 'role:') ~= 'master' then
    return nil, redis.error_reply('READONLY this server is a replica')
  elseif not replid then
    return nil, redis.error_reply('ERR INFO has no master_replid, so a restart would go unseen')
  end
  local cluster, witnessed = home_tag ~= '', term ~= ''
  return {
    prefix = prefix,
    -- What turns a lock's key into its field in the table. It needs a colon, which the table's own fields lack.
    field_prefix = find(prefix, ':', 1, true) and '' or ':',
    client = client,
    process = process, -- "<pid> <host>"
    request = tonumber(request), -- rises with each batch of a client, and is 0 in other calls
    grace_ms = tonumber(grace_ms), -- 0 for `grace=off`
    term = witnessed and term, -- the configuration epoch with which witnesses named this node
    home_tag = cluster and home_tag, -- in Cluster, the tag of this node's lowest slot
    flags = flags,
    -- Witnesses that lag cannot show that a slot has been away and has come back. The node's own term does.
    wrong_term = cluster and witnessed and Call.info_field(redis.call('CLUSTER', 'INFO'), 'cluster_my_epoch:') ~= term,
    mirror = find(flags, 'm', 1, true) and 'lh2 ' .. #prefix, -- the mirrors' value, unless they are off
    replid = replid,
    now_us = now_us,
    now_ms = (now_us - now_us % 1000) / 1000,

    highest_token = 0, -- of all tables that the call has read
    budget = 36, -- steps of contended work that it may still do, so that Redis never stalls for a millisecond
    heads = {}, -- those that it has parsed; the tables of a node mostly have the same
  }
end

-- The flags are:
--   c   the caller has seen a change: other primaries, or a connection to this node that broke
--   f   the witnesses named this node just now
--   m   mirrors are on
--   q   this node is one of a quorum
--   r   refuse this client's earlier requests from now on
--   v   this call follows an ASK, to a node that is importing the slot
function Call.has(call, flag)
  return find(call.flags, flag, 1, true) ~= nil
end

return Call
