-- Redis has no `require`, so mod.rs begins each script with this, and puts each module's file in `sources` as a
-- function.
-- Redis runs a script from the top on every call. A module that a call does not require therefore costs it nothing.

local sources
local loaded = {}

local function require(name)
  local module = loaded[name]
  if not module then
    module = sources[name](require)
    loaded[name] = module
  end
  return module
end
