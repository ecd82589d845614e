-- A batch: its format, and the epoch of each slot that it touches. plain.lua and leftovers.lua run its operations.
--
-- Operations come in this order: renew and commit, release, wait and try. Each has the next key.
--
-- KEYS    the keys. In Cluster they are in ARGV, and declared too only if the batch has one operation.
-- ARGV    the header of call.lua; the number of keys; the number of runs; in Cluster, the keys;
--         the places: a tag and a slot for each key in Cluster, and otherwise one for all;
--         for each run of like operations: length, terms;
--         for each stretch of operations with one id: length, and the id with any token appended.
-- terms   <verb> <mode> <lease or parking time, ms> <span> <epoch last seen> <label>
-- Reply   the eviction count; closed_ms, grace_ms and strikes of the marker that is closed longest; token; span;
--         for each place its epoch, or late | deferred | stale | moved; then { index, outcome, ... }, ...
--         An operation that is not listed was renewed, released, or granted with that token.

local key_count = tonumber(ARGV[BODY])
local keys, places_at, place_count = KEYS, BODY + 2, 1
if cluster then
  keys = { unpack(ARGV, places_at, places_at + key_count - 1) }
  places_at, place_count = places_at + key_count, key_count
end
local runs_at = places_at + 2 * place_count
local ids_at = runs_at + 2 * ARGV[BODY + 1]

local reply, slots, entered, highest_mark = { tonumber(evicted), 0, grace_ms, 0, 0, 0 }, {}, {}, 0

-- Every marker is read before anything is granted, so that one token can pass all their marks.
for place = 1, place_count do
  local at = places_at + 2 * place - 2
  slot = entered[ARGV[at]]
  if not slot then
    local space = 'leasehold:{' .. ARGV[at] .. '}:'
    if #KEYS == 1 and (visiting or is_misplaced(space)) then
      -- As if closed, and without queues: a holder can renew, and nobody is granted.
      slot = {
        space = space, migrating = true, epoch = ANY_EPOCH, closed_ms = 1, queues_until = 0, watchers_until = 0,
        token = 0,
      }
    else
      local refusal = enter(space, ARGV[at + 1])
      if refusal then
        slot = { refusal = refusal }
      elseif slot.closed_ms >= reply[2] then
        reply[2], reply[3], reply[4] = slot.closed_ms, slot.grace, slot.strikes
      end
      if slot.closed_ms == 0 and slot.token > highest_mark then
        highest_mark = slot.token
      end
    end
    entered[ARGV[at]] = slot
  end
  slots[place], reply[6 + place] = slot, slot.refusal or tonumber(slot.epoch) or 0
end

-- Writes back what the call has changed in the markers.
local function leave_all()
  for _, each in pairs(entered) do
    slot = each
    if not (slot.refusal or slot.migrating) then
      leave()
    end
  end
end
