#!lua flags=no-writes,allow-stale
-- Names the first command that the user may not run. Redis 7.0 does not, when it denies one inside a script.
--
-- ARGV    for each command its number of words, then the words
-- Reply   0, or a NOPERM error

local at = 1
while at <= #ARGV do
  local command = { unpack(ARGV, at + 1, at + ARGV[at]) }
  if not redis.acl_check_cmd(unpack(command)) then
    return redis.error_reply('NOPERM the command, or its key or channel, in: ' .. table.concat(command, ' '))
  end
  at = at + #command + 1
end
return 0
