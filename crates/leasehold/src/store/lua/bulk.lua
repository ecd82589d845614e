-- Operations on names that nobody else holds, awaits or watches, at a few Redis calls for a whole run. Such a name has
-- no field, or one bare record. Nothing is refused here: any other case is left to operations.lua.
--
-- Each function takes the operations `first` to `last` of a batch, which have one table and the same terms.

local Call = require('call')
local Mirror = require('mirror')
local Record = require('record')
local Tables = require('tables')

local unpack = unpack

local Bulk = {}

local function leave_over(batch, index, tbl, terms)
  batch.leftovers[#batch.leftovers + 1] = { index = index, table = tbl, terms = terms }
end

local function read_values(batch, tbl, first, last)
  if first == last and tbl.first_operation == first then
    return { tbl.extra } -- it came with the table, and nothing has been written since
  end
  return redis.call('HMGET', tbl.key, unpack(batch.fields, first, last))
end

-- Returns the mirrors' values, or nil if some key cannot be read.
local function read_mirrors(call, batch, first, last)
  if not call.mirror then
    return {}
  end
  local mirrors = redis.pcall('MGET', unpack(batch.keys, first, last))
  return not mirrors.err and mirrors or nil
end

-- Tokens rise, and ids differ, for each name. So different names can share both, and with them the whole record.
function Bulk.acquire(call, batch, tbl, terms, first, last)
  if terms.privilege then
    for index = first, last do
      leave_over(batch, index, tbl, terms)
    end
    return
  elseif not batch.token then
    batch.token, batch.span = Tables.take_tokens(call, tbl, batch.widest_span)
  end
  Tables.note_tokens(call, tbl, batch.token, batch.span)
  local fields, values = batch.fields, read_values(batch, tbl, first, last)
  local keys, ids, asked, mirrored = batch.keys, batch.ids, batch.asked, call.mirror
  local writes, count = { 'token', Call.digits(tbl.token), nil, nil }, 2
  for index = first, last do
    local key, free = keys[index], tbl.open and not values[index - first + 1]
    -- A batch may ask for one name twice. The second then finds the first's mirror.
    if mirrored then
      free = free and Mirror.create(call, key, terms.expires_text)
    else
      free, asked[key] = free and not asked[key], true
    end
    if free then
      if terms.granted_id ~= ids[index] or terms.granted_epoch ~= tbl.epoch then
        terms.granted_id, terms.granted_epoch = ids[index], tbl.epoch
        terms.granted = Record.encode(Record.new(call, tbl, terms, ids[index], terms.granted_state, batch.token))
      end
      writes[count + 1], writes[count + 2], count = fields[index], terms.granted, count + 2
    else
      leave_over(batch, index, tbl, terms)
    end
  end
  if count > 2 then
    redis.call('HSET', tbl.key, unpack(writes))
    tbl.token_rose = false
  end
end

-- What a renewal writes in the place of `value`, or nil if there is more to it.
local function renewed(call, tbl, terms, value, id, token)
  local own = value and Record.belongs_to(value, id) and Record.decode(value)
  if value and (not own or Record.is_over(call, tbl, own)) then
    return nil
  end
  local record = Record.renew(call, tbl, terms, own, id, token)
  return record and Record.encode(record)
end

function Bulk.renew(call, batch, tbl, terms, first, last)
  local fields, values = batch.fields, read_values(batch, tbl, first, last)
  local mirrors = not tbl.visited and read_mirrors(call, batch, first, last)
  local keys, ids, tokens, asked = batch.keys, batch.ids, batch.tokens, {}
  local writes, count, text = {}, 0, nil
  for index = first, last do
    local key, at = keys[index], index - first + 1
    local as_before = at > 1 and values[at] == values[at - 1] and ids[index] == ids[index - 1]
    if not as_before or tokens[index] ~= tokens[index - 1] then
      text = renewed(call, tbl, terms, values[at], ids[index], tokens[index])
    end
    local done = text and mirrors and not asked[key]
    if done and mirrors[at] == call.mirror then
      done = not call.mirror or redis.call('PEXPIREAT', key, terms.expires_text)
    elseif done then
      done = Mirror.create(call, key, terms.expires_text)
    end
    if done then
      writes[count + 1], writes[count + 2], count = fields[index], text, count + 2
      Tables.note_tokens(call, tbl, tokens[index], terms.span)
    else
      leave_over(batch, index, tbl, terms)
    end
    asked[key] = true
  end
  if count > 0 then
    redis.call('HSET', tbl.key, unpack(writes))
  end
end

function Bulk.release(call, batch, tbl, terms, first, last)
  local fields, values = batch.fields, read_values(batch, tbl, first, last)
  -- A lone mirror that is denied or out of reach expires by itself. Its record would not.
  local mirrors = terms.ms == 0 and (read_mirrors(call, batch, first, last) or first == last and {})
  local keys, ids, owned = batch.keys, batch.ids, nil
  local own_fields, count, mirror_count = { unpack(fields, first, last) }, 0, 0
  for index = first, last do
    local at = index - first + 1
    if at == 1 or values[at] ~= values[at - 1] or ids[index] ~= ids[index - 1] then
      owned = mirrors and values[at] and Record.belongs_to(values[at], ids[index])
    end
    local mirror = owned and mirrors[at]
    if owned and (not mirror or mirror == call.mirror) then
      count = count + 1
      own_fields[count] = fields[index]
      if mirror then
        mirror_count = mirror_count + 1
        mirrors[mirror_count] = keys[index] -- the list is reused, behind where it is read
      end
    else
      leave_over(batch, index, tbl, terms)
    end
  end
  if count > 0 then
    redis.call('HDEL', tbl.key, unpack(own_fields, 1, count))
  end
  if mirror_count > 0 then
    redis.call('DEL', unpack(mirrors, 1, mirror_count))
  end
end

return Bulk
