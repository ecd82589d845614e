-- One operation on one name, in full. Each may run twice or late with no harm.
--
-- Each returns nothing for its usual outcome (held, released), or else one of:
--   granted <token> <span>
--   busy | foreign | closed <look_again_ms> <holder's record>     closed: only the grace period is in the way
--   mismatch <permits in use>
--   lost | revoked | migrating

local function new_record(id, run)
  return { id = id, mode = run.mode, who = run.who, since = digits(now_ms), expires = now_ms + run.ms }
end

local function acquire(lock, id, run)
  remove_expired_holders(lock)
  local own = find_holder(lock, id)
  if own and slot.closed_ms > 0 then
    return 'closed', slot.closed_ms, ''
  elseif own and is_outdated(lock) then
    return 'busy', look_again_ms(lock), ''
  elseif own then
    -- A resend, or a hand-off that was missed. Others may have had higher tokens since an older epoch.
    if own.epoch ~= slot.epoch then
      own.epoch, own.token = slot.epoch, digits(take_tokens(1))
    end
    own.expires = max(own.expires or sole_expiry(lock), now_ms + run.ms)
    write_holder(lock, own)
    return 'granted', tonumber(own.token), 1
  end

  local head = advance(lock, id)
  if head and head.unswept then
    return 'deferred'
  end
  local _, limit = weigh(run.mode)
  if limit > 0 and lock.used > 0 and lock.limit > 0 and lock.limit ~= limit then
    return 'mismatch', lock.limit
  end
  local free = fits(lock, run.mode)
  if free and slot.closed_ms == 0 and (not head or head.id == id) then
    if head then
      remove_entry(lock, id)
    end
    local token, span = grant(lock, new_record(id, run), run.span)
    if head then
      advance(lock)
    end
    return 'granted', token, span
  end

  if run.verb == 'wait' then
    enqueue(lock, new_record(id, run), run.span)
  end
  local only_grace = slot.closed_ms > 0 and (free or lock.epoch ~= slot.epoch)
  local outcome = lock.foreign and 'foreign' or only_grace and 'closed' or 'busy'
  return outcome, look_again_ms(lock, head), lock.sole and lock.value or ''
end

-- Writes a seen guard's record back after the data was lost, or onto a quorum node that it does not hold yet.
local function reclaim(lock, record)
  if not fits(lock, record.mode) then
    if lock.state ~= 'o' then
      return 'lost'
    end
    clear(lock) -- no caller has seen an offer
  end
  remove_entry(lock, record.id)
  add_holder(lock, record)
end

-- Also `commit`, which turns a quorum node's offer into a hold with the agreed token.
local function renew(lock, id, run, token)
  if not slot.migrating then
    remove_expired_holders(lock)
  end
  local own = find_holder(lock, id)
  if own and (own.state == 'r' or own.state == 'p') then
    return own.state == 'r' and 'revoked' or 'lost'
  elseif run.verb == 'commit' then
    if not own or own.epoch ~= slot.epoch or tonumber(own.token) > tonumber(token) then
      return 'lost'
    end
  elseif not own and slot.migrating then
    return 'migrating'
  elseif not own and (run.epoch == slot.epoch or (slot.closed_ms == 0 and not quorum)) then
    return 'lost' -- somebody else may have held it meanwhile
  end

  local record = new_record(id, run)
  record.state, record.epoch, record.token = 'h', slot.epoch, token
  if own then
    record.since = own.since
    -- A late renewal must not undo a downgrade.
    record.mode = own.mode == 'x' and run.mode or own.mode
  end
  if slot.migrating then
    write_holder(lock, record)
    return nil
  end
  note_tokens(token, run.span)
  -- While nothing is granted, an older epoch's holders are covered by the grace period, and each comes back by itself.
  if slot.closed_ms > 0 and lock.used > 0 and lock.epoch ~= slot.epoch and lock.epoch ~= ANY_EPOCH then
    clear(lock)
    own = nil
  end
  if not own then
    return reclaim(lock, record)
  end
  write_holder(lock, record)
  if record.mode ~= own.mode or own.state == 'o' then
    lock.changed = true
    advance(lock)
  end
end

-- Ends a hold or a wait. With `run.ms`, the hold is parked for that long instead.
-- A quorum's holder may name the `next_token`. If that passes its record's, it passes all that this node has granted.
local function release(lock, id, run, next_token)
  local own = find_holder(lock, id)
  if own and run.ms > 0 then
    if own.state ~= 'p' then
      own.state, own.expires = 'p', now_ms + run.ms
      write_holder(lock, own)
    end
    local head = call('ZRANGE', lock.queue, WAITERS, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
    if head then
      tell_ticket(lock, head, 'nudge') -- the hold may now end sooner than it expects
    end
    return nil
  end
  if own then
    remove_holder(lock, own)
  else
    remove_entry(lock, id)
  end
  remove_expired_holders(lock)
  next_token = own and own.epoch == slot.epoch and tonumber(next_token)
  local head = advance(lock, nil, next_token and tonumber(own.token) < next_token and next_token)
  if head and head.unswept then
    return 'deferred'
  end
  return not own and 'lost' or nil
end
