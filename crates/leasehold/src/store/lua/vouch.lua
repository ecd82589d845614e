-- Vouching: opening an epoch before its grace period ends, on evidence that its table has every holder. vouch.rs has
-- the steps, and store/vouch.rs writes the arguments. Each step may run twice, late, or for two clients at once.
--
-- A step that is refused replies with an empty text.

local Call = require('call')
local Chores = require('chores')
local Epoch = require('epoch')
local Origin = require('origin')
local Slot = require('slot')
local Tables = require('tables')

-- A client whose cutoff is so much later may open what an earlier voucher could not.
local BETTER_CUTOFF_MS = 500
-- In steps of the budget.
local INHERIT_COST, MEND_COST, BYTES_IN_A_STEP = 0.75, 1.5, 3000

local Vouch = {}

local function has_term(call, term)
  return (call.term or '-') == term
end

-- The table, if it still has this closed epoch, and no caller has dropped an older record from it early.
local function closed_table(call, epoch)
  local tbl = not Slot.try_writing('0') and Tables.read(call, '0')
  if tbl and tbl.head.current and tbl.epoch == epoch and not tbl.open then
    local origin, settled = Origin.read(tbl)
    return origin.cause and tbl, settled
  end
end

-- One client at a time is enough, and the others repeat this until it has finished or fallen silent.
-- The argument is the new primary's term, and the cutoff. The reply is the epoch, which Cluster does not use, and the
-- shortest grace period that the table has seen, however long ago.
function Vouch.claim(call, argument)
  local term, cutoff = string.match(argument, '^(%S+) (%d+)$')
  local is_needless = tonumber(cutoff) < (Chores.read(call, 'vouched') or 0) + BETTER_CUTOFF_MS
  if not has_term(call, term) or is_needless then
    return ''
  end
  Slot.try_writing(call.home_tag or '0')
  if (Chores.read(call, 'vouching') or 0) >= call.now_ms then
    return { call.now_ms, 'claimed' }
  end
  -- In Cluster all clients' settings meet in the table of the lowest slot, which the walk enters last.
  local tbl, refusal = Tables[call.home_tag and 'read' or 'enter'](call, call.home_tag or '0')
  if refusal then
    return { call.now_ms, refusal }
  elseif not call.home_tag and tbl.open then
    return ''
  end
  Chores.set_claim(call, 'vouching')
  local _, shortest_grace = require('settings').extremes(tbl and tbl.settings or '', 0, 0)
  return { tbl and tbl.epoch or '0', math.min(shortest_grace, call.grace_ms) }
end

-- The argument is that of the claim, but with a cutoff of 0 if the caller has not finished.
function Vouch.unclaim(call, argument)
  local term, cutoff = string.match(argument, '^(%S+) (%d+)$')
  if has_term(call, term) then
    Slot.try_writing(call.home_tag or '0')
    Chores.write(call, 'vouching', 0)
    Chores.write(call, 'vouched', math.max(tonumber(cutoff), Chores.read(call, 'vouched') or 0))
  end
  return ''
end

-- Opens each table that the old primary has passed on whole. The argument has this node's term, and of the old
-- primary: its term, its run_id, its replication id and the one before, and the cutoff on its clock.
function Vouch.inherit(call, argument, tags)
  local term, old_term, run_id, replid, previous_replid, cutoff =
    string.match(argument, '^(%S+) (%S+) (%S+) (%S+) (%S+) (%d+)$')
  Chores.set_claim(call, 'vouching')
  return require('tend').each(call, tags, function(tbl)
    if not tbl.open and has_term(call, term) and replid == call.replid then
      local origin, settled = Origin.read(tbl)
      local previous = origin.previous
      call.budget = call.budget - INHERIT_COST
      -- Redis keeps the id before only through a partial resynchronisation, which needs every write to be here.
      if previous and (previous.replid == replid or previous.replid == previous_replid)
        and previous.run_id == run_id and previous.term == old_term and previous.since < tonumber(cutoff) then
        Epoch.vouch(call, tbl, settled)
      end
    end
    return true
  end)
end

-- Runs on the old primary, and ends all work on its table for good. The argument is the heir, which is the new epoch,
-- and the cutoff. The reply is the highest token.
function Vouch.seal(call, argument)
  local heir, cutoff = string.match(argument, '^(%d+) (%d+)$')
  local tbl = not Slot.try_writing('0') and Tables.read(call, '0', 'head')
  if not tbl then
    return ''
  end
  local sealed = tbl.head.sealed
  local head, _, settled = sealed and sealed.head or tbl.head, Origin.read(tbl)
  local whole_since = head.current and Origin.whole_since(call, tbl, head, settled)
  if not whole_since or whole_since >= tonumber(cutoff) or sealed and sealed.heir ~= heir then
    return ''
  elseif not sealed then
    redis.call('HSET', tbl.key, 'head', string.format('sealed %s %d ', heir, call.now_ms) .. tbl.extra)
  end
  return Call.digits(tbl.token)
end

local function mend_holder(call, tbl, key, id, text)
  local Holders, Lock = require('holders'), require('lock')
  local lock, record = Lock.load(call, tbl, key), require('record').decode(text)
  local own = Holders.read(lock, id)
  if record and not own then
    Holders.add(lock, record)
  elseif own and own.epoch ~= tbl.epoch and not record then
    Holders.remove(lock, own)
  elseif own and own.epoch ~= tbl.epoch and (own.state == 'h' or own.state == 'p' and record.state == 'p') then
    Holders.replace(lock, own, record)
  end
  Lock.save(call, lock)
end

-- Makes older records what they are in the sealed table. The argument is the epoch, and `holders` has for each its
-- lock's key, its id, and its record there or nothing. A note has its field, no id, and its value.
-- The reply is how many are done.
function Vouch.mend(call, epoch, holders)
  local tbl, done = closed_table(call, epoch), 0
  if not tbl then
    return ''
  end
  Chores.set_claim(call, 'vouching')
  while 3 * done < #holders and call.budget > 0 do
    local key, id, text = unpack(holders, 3 * done + 1, 3 * done + 3)
    if id == '' then
      require('notes').merge(tbl, key, text)
    else
      mend_holder(call, tbl, key, id, text)
    end
    done, call.budget = done + 1, call.budget - MEND_COST - #text / BYTES_IN_A_STEP
  end
  return { done }
end

-- Opens the mended table. The argument is the epoch, and the sealed table's highest token.
function Vouch.open(call, argument)
  local epoch, token = string.match(argument, '^(%d+) (%d+)$')
  local tbl, settled = closed_table(call, epoch)
  if not tbl then
    return ''
  end
  Tables.note_tokens(call, tbl, tonumber(token), 1)
  Tables.leave(call, tbl)
  Epoch.vouch(call, tbl, settled)
  return epoch
end

return Vouch
