-- Replies with the tag, which has a generation and lasts at least life from now on.
local function step(key, nonce, life)
  local generation, mark = read(key)
  if generation == '' then
    generation = mint(nonce)
    redis.call('SET', key, generation .. '|' .. int(mark), 'PXAT', int(math.max(now + life, mark)))
  elseif redis.call('PTTL', key) < tonumber(life) then
    redis.call('PEXPIRE', key, life)
  end
  return generation .. '|' .. int(mark)
end
