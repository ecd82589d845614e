-- Work on all of a node's tables, a few to a call. Each function takes their tags, and replies with how many of them it
-- has finished, and then with what else it names.

local Chores = require('chores')
local Slot = require('slot')
local Sweep = require('sweep')
local Tables = require('tables')

-- In steps of the budget.
local TABLE_COST, EPOCH_COST = 0.25, 1.5
-- So many samples in a row with nothing to remove end the sweep of a large table.
local CLEAN_SAMPLES = 4

local Tend = {}

local function sweep(call, tbl)
  local clean = 0
  while clean < CLEAN_SAMPLES and call.budget > 0 do
    local found, whole = Sweep.sample(call, tbl)
    clean = whole and call.budget > 0 and CLEAN_SAMPLES or found == 0 and clean + 1 or 0
  end
  return clean >= CLEAN_SAMPLES or call.budget <= 0 and not tbl.unsettled
end

-- Begins an epoch in each table that needs one, and runs `action` on it, which returns whether it has finished.
--
-- A missing table cannot be told from a lost one, so in Cluster each slot would wait a grace period at its first use.
-- Whoever begins an epoch therefore begins one in all of the node's slots, and they wait together.
function Tend.each(call, tags, action)
  call.tending = true
  local claimed = false
  for done, tag in ipairs(tags) do
    local begun = call.epochs_begun
    local tbl, refusal = nil, nil
    if not Slot.try_writing(tag) then -- it also fails in a migrating slot
      tbl, refusal = Tables.enter(call, tag)
    end
    if refusal == 'stale' then
      return { call.now_ms, refusal } -- as inspect.lua refuses a name
    end
    local finished = not tbl or action(tbl)
    if tbl then
      Tables.leave(call, tbl)
    end
    if tbl and not claimed then
      Chores.set_claim(call, 'tending')
      claimed = true
    end
    call.budget = call.budget - TABLE_COST - (begun == call.epochs_begun and 0 or EPOCH_COST)
    if call.budget <= 0 then
      return { finished and done or done - 1 }
    end
  end
  return { #tags }
end

-- Removes all that has run out.
function Tend.tend(call, _, tags)
  return Tend.each(call, tags, function(tbl)
    return sweep(call, tbl)
  end)
end

-- Finds the lock keys that have a field. The argument is `<cursor in the first table> <pattern>`.
-- The reply names the cursor in the next table, and the keys. It is `denied` if the user may not run HSCAN.
function Tend.names(call, argument, tags)
  local cursor, pattern = string.match(argument, '^(%d+) (.*)$')
  local done, keys = 0, {}
  while done < #tags and call.budget > 0 do
    local key = Tables.key(call, tags[done + 1])
    if select(2, pcall(redis.acl_check_cmd, 'HSCAN', key, '0')) ~= true then -- it may be renamed
      return 'denied'
    end
    -- It fails for a table that has migrated.
    local page = redis.pcall('HSCAN', key, cursor, 'MATCH', call.field_prefix .. pattern, 'COUNT', '32')
    cursor = page[1] or '0'
    for at = 1, page[2] and #page[2] or 0, 2 do
      keys[#keys + 1] = string.sub(page[2][at], #call.field_prefix + 1)
      call.budget = call.budget - (#page[2][at] + #page[2][at + 1]) / 6000
    end
    done, call.budget = done + (cursor == '0' and 1 or 0), call.budget - (cursor == '0' and TABLE_COST or 1.5)
  end
  return { done, cursor, keys }
end

return Tend
