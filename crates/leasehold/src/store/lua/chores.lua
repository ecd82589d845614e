-- Who goes over a node's tables, as tend.lua describes. One client at a time is enough, or a fleet that sees a failover
-- would do it all at once.

local Call = require('call')
local Messages = require('messages')
local Tables = require('tables')

local CLAIM_MS = 1000

local Chores = {}

-- Gives the chores to the caller, unless another client has them. `force` is for the one that is doing them.
function Chores.claim(call, force)
  local key, life = Tables.key(call, call.home_tag or '0'), call.replid .. (call.term or '')
  local claim = redis.pcall('HGET', key, 'tending')
  local its_life, claimed_until = string.match(type(claim) == 'string' and claim or '', '^(%x+) (%d+)$')
  if force or its_life ~= life or tonumber(claimed_until) < call.now_ms then
    -- It fails while that slot migrates, and several clients may then do them.
    redis.pcall('HSET', key, 'tending', life .. ' ' .. Call.digits(call.now_ms + CLAIM_MS))
    return true
  end
end

-- Asks the caller to do them after this call.
function Chores.request(call, tbl)
  if not call.tending and Chores.claim(call) then
    Messages.tell_caller(call, tbl.key)
  end
  call.tending = true
end

return Chores
