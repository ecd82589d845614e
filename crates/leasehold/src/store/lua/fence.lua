#!lua
-- Runs a pipeline's commands only if no higher token has written to the resource. As in a pipeline, one that fails does
-- not stop the others.
--
-- KEYS    the resource's key
-- ARGV    the key of its mark; the token; 1 if the pipeline is atomic; then for each command its number of words, and
--         the words
-- Reply   { stale, the higher token }
--         { aborted, the index from 0 of a command that MULTI would refuse, its error }, if atomic
--         { ran, { each command's reply, in RESP2 } }. RESP2 has no maps, so a map stands for a reply with an integer
--         that Lua has rounded: { exact = its digits } if it could be read back, and otherwise an empty one.
--         The error TRYAGAIN, while the slot migrates.

local mark, token, atomic = ARGV[1], ARGV[2], ARGV[3] == '1'

local commands, at = {}, 4
while at <= #ARGV do
  local command = {}
  for word = 1, tonumber(ARGV[at]) do
    command[word] = ARGV[at + word] -- `unpack` of a range takes fewer words than that of a whole table
  end
  commands[#commands + 1], at = command, at + #command + 1
end

-- Why a transaction would refuse to queue `command`, if it would.
local function refusal(command)
  local info = redis.call('COMMAND', 'INFO', command[1])[1]
  local has_subcommands = info and #info[10] > 0
  if has_subcommands and command[2] then
    info = redis.call('COMMAND', 'INFO', command[1] .. '|' .. command[2])[1]
  end
  if not info then
    return 'ERR unknown command'
  end
  local name, arity = info[1], info[2]
  -- This comes first, as the check of permissions looks for keys without counting the arguments.
  if #command < math.abs(arity) or (arity > 0 and #command > arity) then
    return "ERR wrong number of arguments for '" .. name .. "' command"
  elseif not redis.acl_check_cmd(unpack(command)) then
    return "NOPERM the user may not run '" .. name .. "' on these keys"
  end
  for _, flag in ipairs(info[3]) do
    if flag.ok == 'noscript' then
      return "ERR '" .. name .. "' is not allowed in a script"
    end
  end
end

local function is_rounded(reply)
  if type(reply) == 'number' then
    return math.abs(reply) >= 2 ^ 53
  end
  for _, part in ipairs(type(reply) == 'table' and reply or {}) do
    if is_rounded(part) then
      return true
    end
  end
  return false
end

-- The digits of the counter that `command` has just changed, if it is such a command.
local function read_back(command)
  local name = string.upper(command[1])
  if name == 'INCR' or name == 'INCRBY' or name == 'DECR' or name == 'DECRBY' then
    return redis.pcall('GET', command[2])
  elseif name == 'HINCRBY' then
    return redis.pcall('HGET', command[2], command[3])
  end
end

-- In a migrating slot an absent key is an error, which could leave the writes half done.
local absent = string.match(mark, '^.-}:')
if type(redis.pcall('EXISTS', absent)) == 'table' and redis.acl_check_cmd('EXISTS', absent) then
  return redis.error_reply('TRYAGAIN the slot is migrating')
end

-- Compared as digits, since a token may have 64 bits.
local seen = string.match(redis.call('GET', mark) or '', '^%d+$') or ''
if #seen > #token or (#seen == #token and seen > token) then
  return { 'stale', seen }
end

if atomic and select(2, pcall(redis.acl_check_cmd, 'COMMAND', 'INFO')) == true then -- it may be renamed
  for index, command in ipairs(commands) do
    local problem = refusal(command)
    if problem then
      return { 'aborted', index - 1, { err = problem } }
    end
  end
end

redis.call('SET', mark, token)
local replies = {}
for index, command in ipairs(commands) do
  replies[index] = redis.pcall(unpack(command))
  if is_rounded(replies[index]) then
    local digits = read_back(command)
    replies[index] = { map = { exact = type(digits) == 'string' and digits or nil } }
  end
end
return { 'ran', replies }
