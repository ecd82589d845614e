-- The mirror is the plain key `prefix + name`. It keeps other kinds of client out, and shows when one of them has the
-- name. Among leasehold's own clients only the table counts: a mirror may be evicted, or be left over.
--
-- Its value is `lh2 <length of the prefix>`, since two prefixes with two tables can make the same key.

local Call = require('call')

local Mirror = {}

-- Creates the mirror, and returns whether it did. A key of another type, or in a migrating slot, answers with an error.
function Mirror.create(call, key, expires_text)
  return not redis.pcall('SET', key, call.mirror, 'NX', 'GET', 'PXAT', expires_text)
end

-- Returns 'ours', 'absent' or 'foreign', or nil if the mirror is off or out of reach.
function Mirror.read(call, key, migrating)
  if not call.mirror then
    return nil
  end
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    local other_type = string.find(value.err, 'WRONGTYPE', 1, true)
    return other_type and 'foreign' or not migrating and error(value) or nil
  elseif not value then
    -- One that is created on the target would make the migration of the source's fail.
    return not migrating and 'absent' or nil
  end
  return value == call.mirror and 'ours' or 'foreign'
end

-- Makes a mirror that was `found` so last until `expires`, or removes it if that is nil.
function Mirror.write(call, key, found, expires)
  if found == 'ours' and not expires then
    redis.call('DEL', key)
  elseif expires and (found == 'ours' or found == 'absent') then
    redis.call('SET', key, call.mirror, 'PXAT', Call.digits(expires))
  end
end

return Mirror
