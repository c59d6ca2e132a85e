local deadline = int(now + LEASE)

-- Replies with the entry if it is fresh, '+token' for a lease that is ours, or
-- '-token|flags' for another's. An expired body stays readable under the lease.
local function step(key, nonce, stamp, replace)
  -- Most claims find no key, and need nothing parsed.
  local token = mint(nonce)
  if redis.call('SET', key, 'cg1|' .. stamp .. '|0|0|0|' .. token .. '|' .. deadline .. '||', 'NX', 'PXAT', deadline) then
    return '+' .. token
  end
  local text = get(key)
  local e = parse(text)
  if e.stamp ~= stamp then
    -- A tag has changed, which ends the lease as well as the body.
    empty(e)
    unlease(key, e)
  end
  if e.body ~= '' and e.fresh > now and replace ~= '*' and tonumber(replace) ~= e.fresh then
    return text
  end
  unmark(e)
  -- A deadline too far ahead is damage, or a clock that was set back.
  if e.deadline > now and e.deadline <= now + 2 * LEASE then
    if string.sub(e.token, 1, #nonce) == nonce then
      return '+' .. e.token
    end
    if e.waiters == '' then
      e.waiters = 'w'
      save(key, e)
    end
    return '-' .. e.token .. '|' .. e.state
  end
  grant(e, nonce, stamp, '')
  save(key, e)
  return '+' .. e.token
end
