-- What every call knows: who calls, under which rules, and the server's time.
--
-- ARGV[1..9] are named below. `request` rises with each batch of a client, and is 0 in an inspection.
-- `flags` holds a letter for each of the booleans that follow it.

local find, format, match, sub = string.find, string.format, string.match, string.sub
local call, try, max, tonumber = redis.call, redis.pcall, math.max, tonumber

local prefix, client, request, grace_ms = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local flags, term, home_tag, owned_slots, process = ARGV[5], ARGV[6], ARGV[7], ARGV[8], ARGV[9]
local BODY = 10
local ID_LENGTH = 36

local witnessed = term ~= '' -- witnesses named this node, with the configuration epoch `term`
local fresh = find(flags, 'f', 1, true) -- and did so just now
local cluster = home_tag ~= ''
local quorum = find(flags, 'q', 1, true)
local watch_evictions = find(flags, 'e', 1, true)
local remember = find(flags, 'r', 1, true) -- refuse this client's earlier requests from now on
local visiting = find(flags, 'v', 1, true) -- sent after an ASK

local clock = call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
local now_ms = (now_us - now_us % 1000) / 1000

-- Lua's own conversion keeps 14 digits, which ruins a token, and Redis's is slow.
local function digits(number)
  return format('%d', number)
end
