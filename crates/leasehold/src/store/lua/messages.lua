-- Messages to clients, which reply.rs reads. They are sent last, so that nobody hears of a write that then fails.

local Messages = {}

local function tell(call, client, text)
  call.messages = call.messages or {}
  table.insert(call.messages, { 'leasehold:' .. client, text })
end

local function client_of(id)
  return string.sub(id, 5, 20)
end

-- `news` is granted, nudge or revoked.
function Messages.tell_ticket(call, id, key, news, details)
  tell(call, client_of(id), news .. ' ' .. string.sub(id, 21) .. ' ' .. (details or '') .. key)
end

function Messages.tell_watcher(call, id, key)
  tell(call, client_of(id), 'changed ' .. key)
end

function Messages.tell_caller(call, changed_key)
  tell(call, call.client, 'changed ' .. changed_key)
end

function Messages.reach(id)
  return redis.call('PUBSUB', 'NUMSUB', 'leasehold:' .. client_of(id))[2] > 0
end

function Messages.send(call)
  for _, message in ipairs(call.messages or {}) do
    redis.call('PUBLISH', message[1], message[2])
  end
end

return Messages
