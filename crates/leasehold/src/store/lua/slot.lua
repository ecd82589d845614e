-- A table's slot: the other keys in it, and whether they can be used. Outside Cluster there is one, with the tag 0.

local Slot = {}

-- What the keys in the slot of `tag` begin with. No key has just this name.
local function space_of(tag)
  return 'leasehold:{' .. tag .. '}:'
end

-- The key of one `kind` that goes with a lock's key.
function Slot.key_beside(tbl, kind, key)
  return space_of(tbl.tag) .. kind .. ':' .. key
end

-- Whether the slot of `tag` is migrating or elsewhere. Only there is a key that never exists an error.
function Slot.is_misplaced(call, tag)
  local space = space_of(tag)
  local probe = call.home_tag and redis.pcall('EXISTS', space)
  return type(probe) == 'table' and (redis.acl_check_cmd('EXISTS', space) or error(probe))
end

-- While its slot migrates, a table's other keys may be out of reach, and none can be created.
function Slot.is_migrating(call, tbl)
  if tbl.migrating == nil then
    tbl.migrating = Slot.is_misplaced(call, tbl.tag)
  end
  return tbl.migrating
end

-- Deletes a key that never exists, and returns the error if Redis refuses. Once a script that declares no flags has
-- done that, Redis lets it write even when it is out of memory.
function Slot.try_writing(tag)
  local reply = redis.pcall('DEL', space_of(tag))
  return type(reply) == 'table' and reply or nil
end

return Slot
