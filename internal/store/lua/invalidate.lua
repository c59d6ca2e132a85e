-- Removes the body and the lease, and extends the named mark. With a nonce it takes
-- a new lease, and replies with the token.
local function step(key, mark, hold, announce, nonce, stamp)
  local e = read(key)
  -- A full Redis runs a script to its end if the first write is a DEL.
  redis.call('DEL', key)
  empty(e)
  unlease(key, e)
  unmark(e)
  if hold ~= '0' then
    e[mark] = math.max(e[mark], now + hold)
  end
  if nonce ~= '' then
    grant(e, nonce, stamp, 's')
  end
  if e.mark > 0 or e.writing > 0 or nonce ~= '' then
    save(key, e)
  end
  return (announce ~= '' and publish('#change', key) or '') .. e.token
end
