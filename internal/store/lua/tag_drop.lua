-- Ends the tag's generation, and keeps the later mark.
local function step(key, hold)
  local _, mark = read(key)
  redis.call('DEL', key)
  mark = math.max(mark, now + hold)
  if mark > now then
    redis.call('SET', key, '|' .. int(mark), 'PXAT', int(mark))
  end
  return publish('#change', key)
end
