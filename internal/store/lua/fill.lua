-- Stores a body if the lease still stands, and replies with its freshness.
local function step(key, token, ttl, keep, mark, body)
  local e = read(key)
  if e.token ~= token then
    return ''
  end
  e.fresh, e.keep, e.mark, e.body = now + ttl, tonumber(keep), math.max(e.mark, tonumber(mark)), body
  if e.mark > 0 then
    -- It was claimed so soon after a write that it may be the old row.
    e.fresh = math.min(e.fresh, e.mark)
    if e.keep < 0 or e.fresh + e.keep > e.mark then
      e.keep = e.mark - e.fresh
    end
  end
  unlease(key, e)
  save(key, e)
  return e.fresh == now + ttl and ttl or int(e.fresh - now)
end
