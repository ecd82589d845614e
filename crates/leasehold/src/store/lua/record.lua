-- A holder or a waiter, and the rules that concern one record alone. Nothing here calls Redis.
--
-- record   <id> <state> <mode> <epoch> <token> <since> <expires> <pid> <host> <label>
-- id       lh2 <client><ticket>, 16 hex digits each
-- state    h held, o offered (quorum), r revoked, p parked, w waiting
-- mode     x, s, or <taken>/<permits>
--
-- A parked record has no process behind it, and lasts to its own end. It is a reservation, what unlock_after leaves, or
-- a finished run that keeps its name busy. The first and the last belong to no client, and have their token as ticket.

local format, match, sub, tonumber = string.format, string.match, string.sub, tonumber

local Record = { ID_LENGTH = 36 }

function Record.encode(r)
  return format('%s %s %s %s %d %d %d ', r.id, r.state, r.mode, r.epoch, r.token, r.since, r.expires) .. r.who
end

-- Returns nil if no record begins at position `at` of `text`.
function Record.decode(text, at)
  local id, state, mode, epoch, token, since, expires, who_at =
    match(text, '^(lh2 %x+) (%a) (%S+) (%d+) (%d+) (%d+) (%d+) ()', at)
  return id and {
    id = id, state = state, mode = mode, epoch = epoch, token = tonumber(token), since = tonumber(since),
    expires = tonumber(expires), who = sub(text, who_at),
  }
end

-- Whether `text` is a record of this id. It is cheaper than decoding.
function Record.belongs_to(text, id)
  return sub(text, 1, Record.ID_LENGTH) == id
end

local function id_by_token(client, token)
  return format('lh2 %016x%010x%06x', client, (token - token % 2 ^ 24) / 2 ^ 24, token % 2 ^ 24)
end

function Record.reservation_id(token)
  return id_by_token(0, token)
end

function Record.finished_id(token)
  return id_by_token(1, token)
end

-- Whether a record is parked and exclusive. Then no holder with a lower token is left.
function Record.is_parked_alone(record)
  return record and record.state == 'p' and record.mode == 'x'
end

-- A record of this epoch that lasts one lease from now.
function Record.new(call, tbl, terms, id, state, token)
  return {
    id = id, state = state, mode = terms.mode, epoch = tbl.epoch, token = token, since = call.now_ms,
    expires = call.now_ms + terms.ms, who = terms.who,
  }
end

-- Whether a holder's record has stopped counting.
--
-- An older epoch's record ignores its expiry, since its renewals may have been lost. It counts until the grace period
-- ends, by when its holder has renewed it or run out. Nobody renews a parked record, and `grace=off` has no such
-- period.
function Record.is_over(call, tbl, record)
  if tbl.visited then
    return false -- its times are of another node's clock
  elseif record.epoch == tbl.epoch or record.state == 'p' or call.grace_ms == 0 then
    return record.expires < call.now_ms
  end
  return tbl.grace_left_ms == 0
end

-- What a renewal makes of the holder's `own` record, or of none. Returns the new record, or else nil and the outcome.
-- A commit is the renewal that turns a quorum node's offer into a hold, with the token that the majority agreed on.
function Record.renew(call, tbl, terms, own, id, token)
  if own and own.state == 'r' then
    return nil, 'revoked'
  elseif own and own.state == 'p' then
    return nil, 'lost'
  elseif terms.verb == 'commit' then
    -- A later offer than those that the token was chosen from may have followed another holder.
    if not own or own.epoch ~= tbl.epoch or own.token > token then
      return nil, 'lost'
    end
  elseif not own then
    -- Somebody else may have held the name meanwhile. On a quorum, the other nodes' records rule that out.
    if terms.seen_epoch == tbl.epoch or ((tbl.open or tbl.grace_left_ms == 0) and not terms.quorum) then
      return nil, 'lost'
    end
  end
  local record = Record.new(call, tbl, terms, id, 'h', token)
  if own then
    record.since = own.since
    record.mode = own.mode == 'x' and terms.mode or own.mode -- a late renewal must not undo a downgrade
  else
    record.since = math.min(record.since, math.floor(token / 1000)) -- a token tells when it was given out
  end
  return record
end

return Record
