-- Who goes over a node's tables, to tend them or to vouch for them. One client at a time is enough, or a fleet that
-- sees a failover would do it all at once.

local Call = require('call')
local Messages = require('messages')
local Tables = require('tables')

local CLAIM_MS = 1000

local Chores = {}

local function home_key(call)
  return Tables.key(call, call.home_tag or '0')
end

local function life(call)
  return call.replid .. (call.term or '')
end

-- A time that was noted for the whole node under this primary, or nil.
function Chores.read(call, field)
  local text = redis.pcall('HGET', home_key(call), field)
  local its_life, time = string.match(type(text) == 'string' and text or '', '^(%x+) (%d+)$')
  return its_life == life(call) and tonumber(time) or nil
end

-- It fails while the node's lowest slot migrates, and several clients may then do a chore.
function Chores.write(call, field, time)
  redis.pcall('HSET', home_key(call), field, life(call) .. ' ' .. Call.digits(time))
end

function Chores.set_claim(call, chore)
  Chores.write(call, chore, call.now_ms + CLAIM_MS)
end

-- Has the caller tend the node, unless another client does.
function Chores.claim(call)
  if (Chores.read(call, 'tending') or 0) < call.now_ms then
    Chores.set_claim(call, 'tending')
    return true
  end
end

-- Asks the caller to tend the node after this call.
function Chores.request(call, tbl)
  if not call.tending and Chores.claim(call) then
    Messages.tell_caller(call, tbl.key)
  end
  call.tending = true
end

return Chores
