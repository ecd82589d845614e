-- What a table remembers of a name besides its holders. A note is there so that it is not evicted, and sweep.lua
-- removes it once its time has passed.
--
-- field                    value
-- leasehold:{run}<key>     <until> <last success> <began> <duration> <exit status> <token> <host>
-- leasehold:{counts}<key>  <until> <a semaphore's former count> <its new count>

local Notes = {}

local function field_of(lock, kind)
  return 'leasehold:{' .. kind .. '}' .. lock.key
end

-- Returns the text after a note's time, and that time. It returns nothing if there is no note, or no longer.
function Notes.read(call, lock, kind)
  local field = field_of(lock, kind)
  local lasts_until, text = string.match(redis.call('HGET', lock.table.key, field) or '', '^(%d+) (.*)$')
  if text and tonumber(lasts_until) >= call.now_ms then
    return text, tonumber(lasts_until)
  elseif text then
    redis.pcall('HDEL', lock.table.key, field) -- an operator may be looking at a server that refuses writes
  end
end

function Notes.write(lock, kind, lasts_until, text)
  redis.call('HSET', lock.table.key, field_of(lock, kind), string.format('%d ', lasts_until) .. text)
end

-- Takes another table's note, unless this one has a later.
function Notes.merge(tbl, field, value)
  local lasts_until = string.match(redis.call('HGET', tbl.key, field) or '0', '^%d+')
  if tonumber(string.match(value, '^%d+')) >= tonumber(lasts_until) then
    redis.call('HSET', tbl.key, field, value)
  end
end

return Notes
