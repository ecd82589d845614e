-- Beginning and opening epochs. A table that is missing, or from another life of the data, means that locks may have
-- been lost. Its new epoch grants nothing for one grace period, in which their holders come back or run out.

local Call = require('call')
local Chores = require('chores')
local Ledger = require('ledger')
local Tables = require('tables')

-- Each takes as long as several operations, and after a failover every slot needs one.
local MOST_EPOCHS_IN_A_BATCH = 16

local Epoch = {}

local function encode_head(head)
  return string.format('2 %s %s %s %d %s', head.replid, head.term, head.epoch, head.began,
    head.open and 'open' or 'closed')
end

-- Whether the node's lowest slot has lost its epoch too. If not, this table was lost alone, as to eviction, and making
-- all the others again would only evict more.
local function is_node_closed(call)
  local home = Tables.read(call, call.home_tag)
  return not (home and home.head.current and home.closed_ms == 0)
end

-- Returns the table, or else nil and why the request must be sent again.
function Epoch.begin(call, tbl)
  call.epochs_begun = (call.epochs_begun or 0) + 1
  if call.term and not Call.has(call, 'f') then
    return nil, 'stale' -- a client with an old term would end the others' epoch again and again
  elseif call.request > 0 and call.epochs_begun > MOST_EPOCHS_IN_A_BATCH then
    return nil, 'deferred'
  end

  -- Under witnesses the ledger proves nothing, but is kept up for clients that address this server directly.
  local ledger = not call.home_tag and Ledger.read(call)
  local evidence = not call.term and ledger
  local head = { replid = call.replid, term = call.term or '', current = true }
  local continues = evidence and tbl.epoch and Ledger.has_kept(ledger, tbl.epoch)
  local started = evidence and Ledger.unbroken_since(call, ledger)
  if continues then
    head.epoch, head.began, head.open = tbl.epoch, tbl.head.began, tbl.head.open
  else
    head.epoch = Call.digits(call.now_us + tonumber(string.sub(call.replid, 1, 12), 16))
    head.began = started or call.now_ms
  end
  Tables.set_head(call, tbl, head)

  -- A look leaves no key behind, unless the wait has to be counted from it.
  if call.only_looks and (started or call.grace_ms == 0) then
    tbl.unwritten = true
  elseif call.begins_no_epoch then
    tbl.unwritten, tbl.unbegun = true, not continues
  else
    tbl.settings = require('settings').prolong(call, tbl.settings)
    redis.call('HSET', tbl.key, 'head', encode_head(head), 'settings', tbl.settings)
    if ledger then
      Ledger.note(ledger, head.epoch)
    elseif call.home_tag and call.term and is_node_closed(call) then
      Chores.request(call, tbl) -- so that the node's other slots wait at the same time
    end
  end
  return tbl
end

-- The first caller whose own grace period has passed, and whose settings were admitted, opens the epoch for all.
function Epoch.open(call, tbl)
  local old = tbl.head
  local head = { replid = old.replid, term = old.term, epoch = old.epoch, began = old.began, open = true }
  Tables.set_head(call, tbl, head)
  redis.call('HSET', tbl.key, 'head', encode_head(head), 'settled', Call.digits(call.now_ms))
end

return Epoch
