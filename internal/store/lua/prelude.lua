-- Every script gets the cache's base name and the sender's id, then its own
-- arguments. It replies with a text for each step, then the time.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Lua's own conversion of a large number differs between servers.
local function int(n)
  return string.format('%d', n)
end

-- A key of another type reads as empty, and is overwritten.
local function get(key)
  local text = redis.pcall('GET', key)
  return type(text) == 'string' and text or ''
end

-- A command can arrive twice, the second time after a write has revoked what the
-- first one made. With the time in it, a token never comes back.
local function mint(nonce)
  return nonce .. clock[1] .. clock[2]
end

-- Returns '!' if Redis refuses the message.
local function publish(channel, key)
  local reply = redis.pcall('PUBLISH', ARGV[1] .. channel, ARGV[2] .. ' ' .. key)
  return type(reply) == 'number' and '' or '!'
end

