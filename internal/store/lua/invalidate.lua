-- Removes the body and the lease, and extends the named mark. With a nonce it takes
-- a new lease, and replies with the token.
local function step(key, mark, hold, announce, nonce, stamp)
  local text, token = get(key), ''
  -- A full Redis runs a script to its end if the first write is a DEL.
  redis.call('DEL', key)
  -- Most deletes find no mark and no lease, and leave none.
  if hold ~= '0' or nonce ~= '' or text ~= '' and not string.find(text, '^cg1|%w*|%d+|%-?%d+|0||') then
    local e = parse(text)
    empty(e)
    unlease(key, e)
    unmark(e)
    if hold ~= '0' then
      e[mark] = math.max(e[mark], now + hold)
    end
    if nonce ~= '' then
      grant(e, nonce, stamp, 's')
    end
    save(key, e)
    token = e.token
  end
  return (announce ~= '' and publish('#change', key) or '') .. token
end
