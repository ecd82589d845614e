-- A table is one hash with no time to live: one per prefix, and in Cluster one per slot. It has its epoch and every
-- holder's record, so Redis cannot forget a holder and keep the epoch.
--
-- field           value
-- head            2 <replication id> <term> <epoch> <began> <open, closed or vouched>
--                 or, on a deposed primary: sealed <heir> <when> <the head until then>
-- origin          see origin.lua
-- token           the highest that was given out or reserved
-- settings        see settings.lua
-- settled         when the grace period ended, or a holder that had run out was last dropped
-- tending         until when some client is going over the node's tables; only in that of its lowest slot
-- vouching        likewise, for vouch.lua
-- vouched         there too, the cutoff of the last client that has finished that
-- <client>        <its last request> <when, in seconds>
-- Fields with a colon belong to names, as holders.lua describes.

local Call = require('call')

local digits, max = Call.digits, math.max

local MAX_TOKEN_LEAD_US = 50000

local Tables = {}

function Tables.key(call, tag)
  return 'leasehold:{' .. tag .. '}:epoch:' .. call.prefix
end

-- `current` says whether the head was written in the data's present life: a restart and a promotion each change the
-- replication id, and a failover there and back changes the term.
local function parse_head(call, text)
  local replid, term, epoch, began, state = string.match(text, '^2 (%x+) (%d*) (%d+) (%d+) (%a+)$')
  if not replid then
    local heir, at, rest = string.match(text, '^sealed (%d+) (%d+) (.*)$')
    return { sealed = heir and { heir = heir, at = tonumber(at), head = parse_head(call, rest) } }
  end
  return {
    replid = replid, term = term, epoch = epoch, began = tonumber(began), open = state == 'open',
    vouched = state == 'vouched', current = replid == call.replid and (term == call.term or not call.term),
  }
end

-- `open` says whether the table grants, and `grace_left_ms` what is left of its grace period.
function Tables.set_head(call, tbl, head)
  tbl.head, tbl.epoch = head, head.epoch
  -- Each caller waits for its own grace period, until one of them opens the epoch for all.
  local is_over = head.open or call.grace_ms == 0
  tbl.open = is_over or head.vouched
  tbl.grace_left_ms = is_over and 0 or max(0, (head.began or call.now_ms) + call.grace_ms - call.now_ms)
end

-- Reads a table's own fields, whatever its epoch, and saves a call by reading `extra_field` too. Returns nil if the
-- table is on another node.
function Tables.read(call, tag, extra_field)
  local key = Tables.key(call, tag)
  local fields = redis.pcall('HMGET', key, 'head', 'token', 'settings', call.client, extra_field or 'head')
  if fields.err then
    return not require('slot').is_misplaced(call, tag) and error(fields) or nil
  end
  local text = fields[1] or ''
  local head = call.heads[text] or parse_head(call, text)
  call.heads[text] = head
  local tbl = {
    key = key, tag = tag, token = tonumber(fields[2]) or 0, settings = fields[3] or '', last_request = fields[4],
    extra = fields[5], head = head, epoch = false, open = false, grace_left_ms = 0, token_rose = false,
  }
  Tables.set_head(call, tbl, head)
  call.highest_token = max(call.highest_token, tbl.token)
  return tbl
end

-- Reads a table to work on, and begins an epoch if it needs one. Otherwise returns nil and why the request must be sent
-- again: moved, late, stale or deferred.
function Tables.enter(call, tag, extra_field)
  local tbl = Tables.read(call, tag, extra_field)
  if not tbl then
    return nil, 'moved'
  elseif tbl.last_request and call.request > 0 and tonumber(string.match(tbl.last_request, '%d+')) >= call.request then
    return nil, 'late'
  elseif call.home_tag and Call.has(call, 'v') then
    -- The table has come ahead of its slot, and is still of the source's epoch. Holders can renew, and nobody is
    -- granted.
    tbl.visited, tbl.migrating, tbl.open, tbl.grace_left_ms = true, true, false, tbl.head.open and 0 or 1
    return tbl.epoch and tbl, not tbl.epoch and 'moved' or nil
  elseif call.wrong_term then
    return nil, 'stale'
  elseif not tbl.head.current then
    local begun, refusal = require('epoch').begin(call, tbl)
    if not begun then
      return nil, refusal
    end
  end
  if tbl.head.vouched and call.grace_ms == 0 and not call.only_looks then
    require('epoch').withdraw_vouch(call, tbl)
  end
  return tbl
end

-- Notes that the tokens from `token` to `token + span - 1` are in use.
function Tables.note_tokens(call, tbl, token, span)
  local last = token + span - 1
  if last > tbl.token then
    tbl.token, tbl.token_rose, call.highest_token = last, true, max(call.highest_token, last)
  end
end

-- Returns the first of up to `span` new tokens, and how many there are. They are above those of every table that the
-- call has read. With `agreed`, the first is that one.
function Tables.take_tokens(call, tbl, span, agreed)
  local token = agreed or max(call.now_us, call.highest_token + 1)
  span = token - call.now_us > MAX_TOKEN_LEAD_US and 1 or span
  Tables.note_tokens(call, tbl, token, span)
  return token, span
end

-- Writes back what the call has changed in a table's own fields.
function Tables.leave(call, tbl, remember_request)
  if remember_request then
    local mark = string.format('%d %d', call.request, call.now_ms / 1000)
    redis.call('HSET', tbl.key, 'token', digits(tbl.token), call.client, mark)
  elseif tbl.token_rose then
    redis.call('HSET', tbl.key, 'token', digits(tbl.token))
  end
  if tbl.unsettled then
    redis.call('HSET', tbl.key, 'settled', digits(call.now_ms))
    if call.grace_ms == 0 and not tbl.head.open then
      redis.call('HDEL', tbl.key, 'origin') -- it may have been an older record, so nobody can vouch for this epoch
    end
  end
end

return Tables
