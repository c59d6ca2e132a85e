-- What was claimed under a mark may be the old row, so it must not outlive the mark.
local function cap(e, mark)
  if mark > 0 then
    e.fresh = math.min(e.fresh, mark)
    if e.keep < 0 or e.fresh + e.keep > mark then
      e.keep = mark - e.fresh
    end
  end
end

-- Stores a body if the lease still stands, and replies with its freshness.
local function step(key, token, ttl, keep, mark, body)
  local text = get(key)
  -- Most fills find their lease with no mark and no waiter, and need nothing parsed.
  local head = 'cg1||0|0|0|' .. token .. '|'
  if keep == '0' and mark == '0' and string.sub(text, 1, #head) == head and string.sub(text, -2) ~= 'w|' then
    local fresh = int(now + ttl)
    redis.call('SET', key, 'cg1||' .. fresh .. '|0|0||0||' .. body, 'PXAT', fresh)
    return ttl
  end
  local e = parse(text)
  if e.token ~= token then
    return ''
  end
  e.fresh, e.keep, e.mark, e.body = now + ttl, tonumber(keep), math.max(e.mark, tonumber(mark)), body
  cap(e, e.mark)
  cap(e, e.writing)
  unlease(key, e)
  save(key, e)
  return e.fresh == now + ttl and ttl or int(e.fresh - now)
end
