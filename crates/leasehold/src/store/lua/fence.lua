#!lua
-- Applies writes only if no higher token has written to the resource.
--
-- KEYS    the resource's key
-- ARGV    the key of its mark, the token, then for each command its number of words and the words
-- Reply   { the higher token } if refused, or else { 0, { each command's reply } }; TRYAGAIN while its slot migrates

local mark, token = ARGV[1], ARGV[2]

-- In a migrating slot an absent key is an error, which could leave the writes half done.
local absent = string.match(mark, '^.-}:')
if type(redis.pcall('EXISTS', absent)) == 'table' and redis.acl_check_cmd('EXISTS', absent) then
  return redis.error_reply('TRYAGAIN the slot is migrating')
end

local seen = tonumber(redis.call('GET', mark)) or 0
if seen > tonumber(token) then
  return { seen }
end
redis.call('SET', mark, token)

local replies, at = {}, 3
while at <= #ARGV do
  local words = tonumber(ARGV[at])
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, at + words))
  at = at + words + 1
end
return { 0, replies }
