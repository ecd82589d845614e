-- Beginning and opening epochs. A table that is missing, or from another life of the data, means that locks may have
-- been lost. Its new epoch grants nothing for one grace period, in which their holders come back or run out.

local Call = require('call')
local Origin = require('origin')
local Tables = require('tables')

-- Each takes as long as several operations, and after a failover every slot needs one.
local MOST_EPOCHS_IN_A_BATCH = 6

local Epoch = {}

local function encode_head(head)
  return string.format('2 %s %s %s %d %s', head.replid, head.term, head.epoch, head.began,
    head.open and 'open' or head.vouched and 'vouched' or 'closed')
end

-- Whether the node's lowest slot has lost its epoch too. If not, this table was lost alone, as to eviction, and making
-- all the others again would only evict more.
local function is_node_closed(call)
  if call.node_closed == nil then
    local home = Tables.read(call, call.home_tag)
    call.node_closed = not (home and home.head.current and (home.open or home.grace_left_ms == 0))
  end
  return call.node_closed
end

-- Whether the process that began the epoch has been the primary ever since. A new replication id then only means that
-- a first replica has attached, a backup has run, or the backlog was freed.
local function has_kept(call, head, origin)
  local server = call.server
  return origin.run_id and origin.run_id == server.run_id and origin.history == server.history
    and (head.term == call.term or not call.term)
end

-- A seal keeps out the clients of its own term. They have all heard of the next one within a grace period.
local function is_sealed(call, head)
  return head.sealed and head.sealed.head.term == call.term and call.now_ms < head.sealed.at + call.grace_ms
end

local function store_new(call, tbl, origin_text, ledger)
  tbl.settings = require('settings').prolong(call, tbl.settings)
  redis.call('HSET', tbl.key, 'head', encode_head(tbl.head), 'settings', tbl.settings, 'origin', origin_text)
  if ledger then
    require('ledger').note(ledger, tbl.epoch)
  end
end

-- Returns the table, or else nil and why the request must be sent again.
function Epoch.begin(call, tbl)
  call.epochs_begun = (call.epochs_begun or 0) + 1
  if call.term and not Call.has(call, 'f') or is_sealed(call, tbl.head) then
    return nil, 'stale' -- a client with an old term would end the others' epoch again and again
  elseif call.request > 0 and call.epochs_begun > MOST_EPOCHS_IN_A_BATCH then
    return nil, 'deferred'
  end

  require('process').read(call)
  local old, origin, settled = tbl.head, Origin.read(tbl)
  local head = { replid = call.replid, term = call.term or '', current = true }
  local node_closed = call.home_tag and is_node_closed(call)
  local continues, ledger, started, origin_text = has_kept(call, old, origin), nil, nil, nil
  if continues then
    head.term, head.epoch, head.began, head.open, head.vouched = old.term, old.epoch, old.began, old.open, old.vouched
  else
    -- Under witnesses the ledger proves nothing, but is kept up for clients that address this server directly.
    ledger = not call.home_tag and require('ledger').read(call)
    started = not call.term and ledger and require('ledger').unbroken_since(call, ledger)
    head.epoch = Call.digits(call.now_us + tonumber(string.sub(call.replid, 1, 12), 16))
    head.began = started or call.now_ms
    local is_lost_alone = ledger and ledger.last_epoch or call.home_tag and not node_closed
    tbl.cause = started and 'restart' or require('cause').of(call, tbl, origin, ledger, is_lost_alone)
    origin_text = Origin.encode(call, tbl, head.epoch, tbl.cause, origin, settled)
  end
  Tables.set_head(call, tbl, head)

  -- A look leaves no key behind, unless the wait has to be counted from it.
  if call.only_looks and (started or call.grace_ms == 0) then
    tbl.unwritten = true
  elseif call.begins_no_epoch then
    tbl.unwritten, tbl.unbegun = true, not continues
  else
    if continues then
      redis.call('HSET', tbl.key, 'head', encode_head(head))
    else
      store_new(call, tbl, origin_text, ledger)
    end
    if node_closed and call.term then
      require('chores').request(call, tbl) -- so that the node's other slots wait at the same time
    end
  end
  return tbl
end

local function set_state(call, tbl, open, vouched, settled)
  local old = tbl.head
  local head = {
    replid = old.replid, term = old.term, epoch = old.epoch, began = old.began, open = open, vouched = vouched,
    current = true,
  }
  Tables.set_head(call, tbl, head)
  redis.call('HSET', tbl.key, 'head', encode_head(head), 'settled', Call.digits(settled or 0))
end

-- The first caller whose own grace period has passed, and whose settings were admitted, opens the epoch for all.
function Epoch.open(call, tbl)
  local _, settled = Origin.read(tbl)
  set_state(call, tbl, true, false, Origin.whole_since(call, tbl, tbl.head, settled))
end

-- Grants begin at once. Older records still count until the grace period ends.
function Epoch.vouch(call, tbl, settled)
  set_state(call, tbl, false, true, settled)
end

-- A caller with `grace=off` drops older records as they expire, so the table no longer has every holder.
function Epoch.withdraw_vouch(call, tbl)
  set_state(call, tbl, false, false, call.now_ms)
  redis.call('HDEL', tbl.key, 'origin')
end

return Epoch
