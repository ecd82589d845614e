#!lua flags=no-writes,allow-stale
-- Names the first command that the user may not run, or that the server lacks. Redis does not, inside a script.
--
-- ARGV    for each command its number of words, then the words
-- Reply   0, a NOPERM error, or the error that Redis has for an unknown command

local at = 1
while at <= #ARGV do
  local command = { unpack(ARGV, at + 1, at + ARGV[at]) }
  local exists, is_allowed = pcall(redis.acl_check_cmd, unpack(command))
  if not exists then
    return redis.error_reply("ERR unknown command '" .. command[1] .. "'")
  elseif not is_allowed then
    return redis.error_reply('NOPERM the command, or its key or channel, in: ' .. table.concat(command, ' '))
  end
  at = at + #command + 1
end
if type(redis.pcall('INFO', 'replication')) == 'table' then
  return redis.error_reply('ERR leasehold needs scripts that may call INFO; use Redis 7.0 or later, or Valkey')
end
return 0
