-- The leases and grace periods that a table has seen in recent use. A grace period protects only leases that are no
-- longer than it, so an acquire that would put any lease above any grace period is refused.
--
-- The table's field is a list of `l<lease>:<until>` and `g<grace>:<until>`. Each is remembered for a little over its
-- own length.

local ENTRY = '(%a)(%d+):(%d+)'

local Settings = {}

local function entry(kind, ms, lasts_until)
  return string.format('%s%d:%d ', kind, ms, lasts_until)
end

-- Rounded, so that the field is seldom written, and is the same in most tables of a node.
local function new_entry(call, kind, ms)
  local step = math.ceil(ms / 8)
  return entry(kind, ms, call.now_ms - call.now_ms % step + 2 * step + ms)
end

-- The longest lease and the shortest grace period that are remembered at `lease_at` and at `grace_at`.
function Settings.extremes(text, lease_at, grace_at)
  local longest, shortest = 0, math.huge
  for kind, ms, lasts_until in string.gmatch(text, ENTRY) do
    if kind == 'l' and tonumber(lasts_until) >= lease_at then
      longest = math.max(longest, tonumber(ms))
    elseif kind == 'g' and tonumber(lasts_until) >= grace_at then
      shortest = math.min(shortest, tonumber(ms))
    end
  end
  return longest, shortest
end

-- Rewrites the entries that have not lapsed, and drops the others.
local function rewrite(call, text, change)
  return (string.gsub(text, ENTRY .. ' ', function(kind, ms, lasts_until)
    return tonumber(lasts_until) >= call.now_ms and change(kind, tonumber(ms), tonumber(lasts_until)) or ''
  end))
end

local function remember(call, text, kind, ms)
  local others = rewrite(call, text, function(its_kind, its_ms, lasts_until)
    return (its_kind ~= kind or its_ms ~= ms) and entry(its_kind, its_ms, lasts_until)
  end)
  return others .. new_entry(call, kind, ms)
end

-- Returns the field's new text, and the lease and the grace period that conflict, if any do.
local function judge(call, text, use)
  local lease, grace, now = use.ms, call.grace_ms, call.now_ms
  local longest, shortest = Settings.extremes(text, now, now)
  local conflict = longest > grace and { longest, grace } or lease > shortest and { lease, shortest } or nil
  -- A renewal is never refused, so its lease counts in any case.
  local covering_lease, covering_grace = Settings.extremes(text, now + lease, now + grace)
  if covering_lease < lease and (use.renews or not conflict) then
    text = remember(call, text, 'l', lease)
  end
  if covering_grace > grace and not conflict then
    text = remember(call, text, 'g', grace)
  end
  return { text = text, conflict = conflict }
end

-- Notes that the lease of `use` and the caller's grace period are in use.
-- Returns { lease, grace } if they make an unsafe mix.
function Settings.use(call, tbl, use)
  if call.grace_ms == 0 then
    return nil
  end
  local verdict = use.verdicts[tbl.settings] or judge(call, tbl.settings, use)
  use.verdicts[tbl.settings] = verdict
  if verdict.text ~= tbl.settings then
    tbl.settings = verdict.text
    redis.call('HSET', tbl.key, 'settings', verdict.text)
  end
  return verdict.conflict
end

-- Keeps a table closed, for a call that takes no lock, until the longest lease in use has run out. Such a call's own
-- grace period was never checked against it.
function Settings.outlast_leases(call, tbl)
  if not tbl.head.open and call.grace_ms > 0 then
    local longest = Settings.extremes(tbl.settings, call.now_ms, call.now_ms)
    tbl.grace_left_ms = math.max(tbl.grace_left_ms, tbl.head.began + longest - call.now_ms)
  end
end

-- The field as a new epoch begins: a lease that is still remembered may have been renewed just now, in data that was
-- lost. What has lapsed stays as it is, for vouch.lua.
function Settings.prolong(call, text)
  return (string.gsub(text, ENTRY .. ' ', function(kind, ms, lasts_until)
    return tonumber(lasts_until) >= call.now_ms and new_entry(call, kind, tonumber(ms))
  end))
end

return Settings
