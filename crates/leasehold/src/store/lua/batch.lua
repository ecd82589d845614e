-- The batch script: operations on many names, in this order: renew and commit, release, wait and try.
--
-- KEYS    the table. In Cluster it is declared only if the batch has one operation, so that Redis redirects it.
-- ARGV    the header of call.lua; the number of operations; the number of runs; each operation's lock key;
--         in Cluster, each operation's tag;
--         for each run of like operations: length, terms;
--         for each stretch of operations with one id: length, and the id with any token appended.
-- terms   <verb> <mode> <lease or parking time, ms> <span> <epoch last seen> <privilege> <label>
--         An acquire's privilege is r<token> to resume, c<former count>, or j to join readers. Otherwise it is -.
-- Reply   { the longest pause in ms, its cause } or {}; token; span;
--         the table's epoch or why it was refused, in Cluster for each operation;
--         then { index, outcome, ... } as in operations.lua, or { index, 'unsafe', lease_ms, grace_ms }.
--         An operation that is not listed was renewed, released, or granted with that token.

local Bulk = require('bulk')
local Call = require('call')
local Record = require('record')
local Settings = require('settings')
local Tables = require('tables')

local SWEEP_EVERY = 16
local IN_BULK = { wait = Bulk.acquire, try = Bulk.acquire, renew = Bulk.renew, commit = Bulk.renew,
  release = Bulk.release }

-- `uses` has what is known of each lease. In Cluster renewals differ in their epochs, but mostly share that.
local function read_terms(call, text, uses)
  local verb, mode, ms, span, seen_epoch, privilege, label_at =
    string.match(text, '^(%S+) (%S+) (%d+) (%d+) (%d+) (%S+) ()')
  local quorum, renews, lease = Call.has(call, 'q'), IN_BULK[verb] == Bulk.renew, verb .. ms
  uses[lease] = uses[lease] or { ms = tonumber(ms), renews = renews, verdicts = {} }
  return {
    verb = verb, mode = mode, ms = tonumber(ms), span = tonumber(span), seen_epoch = seen_epoch,
    privilege = privilege ~= '-' and { kind = string.sub(privilege, 1, 1), number = string.sub(privilege, 2) },
    who = call.process .. ' ' .. string.sub(text, label_at), expires_text = Call.digits(call.now_ms + ms),
    renews = renews, quorum = quorum, granted_state = quorum and 'o' or 'h', use = uses[lease],
    granted = false, granted_id = false, granted_epoch = false, -- the last record that bulk.lua has granted
  }
end

local function read_batch(call, argv)
  local count, keys_at = tonumber(argv[Call.BODY]), Call.BODY + 2
  local runs_at = keys_at + (call.home_tag and 2 * count or count)
  local ids_at = runs_at + 2 * argv[Call.BODY + 1]
  local keys = { unpack(argv, keys_at, keys_at + count - 1) }
  local tags = call.home_tag and { unpack(argv, keys_at + count, runs_at - 1) } or { '0' }

  local fields = call.field_prefix == '' and keys or {}
  for index = 1, fields == keys and 0 or count do
    fields[index] = call.field_prefix .. keys[index]
  end

  local runs, terms_by_text, uses, widest_span = {}, {}, {}, 1
  for at = runs_at, ids_at - 1, 2 do
    local terms = terms_by_text[argv[at + 1]] or read_terms(call, argv[at + 1], uses)
    terms_by_text[argv[at + 1]], widest_span = terms, math.max(widest_span, terms.span)
    runs[#runs + 1] = { length = tonumber(argv[at]), terms = terms }
  end

  local ids, tokens, done = { unpack(keys) }, {}, 0
  for at = ids_at, #argv, 2 do
    local id, token = argv[at + 1], nil
    if #id > Record.ID_LENGTH then
      id, token = string.sub(id, 1, Record.ID_LENGTH), tonumber(string.sub(id, Record.ID_LENGTH + 1))
    end
    local last = done + argv[at]
    for index = done + 1, last do
      ids[index] = id
    end
    for index = done + 1, token and last or 0 do
      tokens[index] = token
    end
    done = last
  end
  return {
    keys = keys, fields = fields, tags = tags, ids = ids, tokens = tokens, runs = runs, widest_span = widest_span,
    tables = {}, -- by tag; false for one that was refused
    asked = {}, -- the keys that an acquire has named
    leftovers = {}, exceptions = {}, token = false, span = 0,
  }
end

-- Every table is read before anything is granted, so that one token can pass the highest of each.
local function enter_tables(call, batch, reply)
  local answers = {}
  for place, tag in ipairs(batch.tags) do
    if not answers[tag] then
      local tbl, refusal = Tables.enter(call, tag, batch.fields[place])
      batch.tables[tag], answers[tag] = tbl or false, refusal or tbl.visited and '0' or tbl.epoch
      if tbl then
        tbl.first_operation = place
        if not (tbl.open or tbl.visited) and tbl.grace_left_ms > (reply[1][1] or 0) then
          reply[1] = { tbl.grace_left_ms, require('origin').cause(tbl) }
        end
      end
    end
    reply[3 + place] = answers[tag]
  end
end

-- In Cluster, clients that lock different names seldom meet in one table. They all meet in that of the lowest slot.
local function conflict_on_node(call, batch, use)
  if use.node_conflict == nil then
    batch.home = batch.home or batch.tables[call.home_tag] or Tables.read(call, call.home_tag)
    use.node_conflict = batch.home and batch.home.head.current and Settings.use(call, batch.home, use) or false
  end
  return use.node_conflict
end

local function run_on_table(call, batch, tbl, terms, first, last)
  local acquires = IN_BULK[terms.verb] == Bulk.acquire
  if (acquires or terms.renews) and not tbl.visited then
    local conflict = call.home_tag and conflict_on_node(call, batch, terms.use)
    if terms.renews or not conflict then
      conflict = Settings.use(call, tbl, terms.use)
    end
    if acquires and conflict then
      for index = first, last do
        table.insert(batch.exceptions, { index, 'unsafe', conflict[1], conflict[2] })
      end
      return
    elseif acquires and not tbl.head.open and tbl.grace_left_ms == 0 and call.grace_ms > 0 then
      require('epoch').open(call, tbl)
    end
  end
  IN_BULK[terms.verb](call, batch, tbl, terms, first, last)
end

local function run_in_bulk(call, batch)
  local tags, first = batch.tags, 1
  for _, run in ipairs(batch.runs) do
    local run_ends = first + run.length - 1
    while first <= run_ends do
      local tag, last = tags[first] or '0', call.home_tag and first or run_ends
      while last < run_ends and tags[last + 1] == tag do
        last = last + 1
      end
      if batch.tables[tag] then
        run_on_table(call, batch, batch.tables[tag], run.terms, first, last)
      end
      first = last + 1
    end
  end
end

return function(argv)
  local call, refusal = Call.begin(argv)
  if not call then
    return refusal
  end
  local batch, reply = read_batch(call, argv), { {}, 0, 0 }
  enter_tables(call, batch, reply)
  run_in_bulk(call, batch)
  local failure = #batch.leftovers > 0 and require('operations').run(call, batch)

  local swept, remember = batch.tables[batch.tags[1]], Call.has(call, 'r')
  if swept and call.request % SWEEP_EVERY == 0 and not swept.visited then
    require('sweep').in_passing(call, swept)
  end
  for _, tbl in pairs(batch.tables) do
    if tbl then
      Tables.leave(call, tbl, remember)
    end
  end
  if call.messages then
    require('messages').send(call)
  end
  if failure then
    error(failure, 0)
  end
  reply[2], reply[3] = batch.token or 0, batch.span
  for _, exception in ipairs(batch.exceptions) do
    reply[#reply + 1] = exception
  end
  return reply
end
