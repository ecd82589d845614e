-- Runs in full the operations that batch.lua could not finish, in their order, for as long as the budget lasts.

local OPERATIONS = { wait = acquire, try = acquire, renew = renew, commit = renew, release = release }

-- A hand-off and its holder's return to the queue come together, so the last lock is kept.
local last_lock

local function run_in_full(index, run, argument)
  if slot.migrating and run.verb ~= 'renew' then
    return 'migrating'
  elseif budget <= 0 then
    return 'deferred'
  end
  budget = budget - 1
  local key = keys[key_offset + index]
  local lock = last_lock and last_lock.key == key and last_lock or load(key)
  last_lock = nil -- in case this fails halfway
  local outcome, one, other = OPERATIONS[run.verb](lock, sub(argument, 1, ID_LENGTH), run, sub(argument, ID_LENGTH + 1))
  finish(lock)
  last_lock = lock
  return outcome, one, other
end

-- Redis has no rollback, so an error must not keep tokens out of the marker, or grants from their waiters.
local failure
for _, left in ipairs(unfinished) do
  slot = left
  for _, leftover in ipairs(slot.leftovers) do
    local ran, outcome, one, other = pcall(run_in_full, unpack(leftover))
    if not ran then
      failure = outcome
    elseif outcome then
      slot.reply[#slot.reply + 1] = { leftover[1], outcome, one, other }
    end
  end
  if not slot.migrating then
    leave()
  end
end
publish()
return failure and error(failure, 0) or replies
