local function step(key, token, drop)
  local e = parse(get(key))
  if e.token == token then
    -- A full Redis runs a script to its end if the first write is a DEL.
    redis.call('DEL', key)
    if drop == 'true' then
      empty(e)
    end
    unlease(key, e)
    save(key, e)
  end
  return ''
end
