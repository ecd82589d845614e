-- Runs in full the operations that plain.lua could not finish, in their order, for as long as the budget lasts.

local OPERATIONS = { wait = acquire, try = acquire, renew = renew, commit = renew, release = release }

-- Neighbours often have one name, as a hand-off and its holder's return to the queue do. They load and finish it once.
local lock

local function run_in_full(left)
  if slot.misplaced == nil then
    slot.misplaced = not slot.migrating and is_misplaced(slot.space)
  end
  if slot.misplaced or (slot.migrating and left.run.verb ~= 'renew') then
    return 'migrating'
  elseif budget <= 0 then
    return 'deferred'
  end
  budget = budget - 1
  lock = lock or load(left.key)
  local id, token = sub(left.argument, 1, ID_LENGTH), sub(left.argument, ID_LENGTH + 1)
  return OPERATIONS[left.run.verb](lock, id, left.run, token)
end

-- Redis has no rollback, so an error must not keep tokens out of the marker, or grants from their waiters.
local failure
for at, left in ipairs(leftovers) do
  slot = left.slot
  local ran, outcome, one, other = pcall(run_in_full, left)
  if not ran then
    failure = outcome
  elseif outcome then
    reply[#reply + 1] = { left.index, outcome, one, other }
  end
  if lock and not (ran and leftovers[at + 1] and leftovers[at + 1].key == left.key) then
    local finished, problem = pcall(finish, lock)
    lock, failure = nil, failure or not finished and problem
  end
end
leave_all()
publish()
return failure and error(failure, 0) or reply
