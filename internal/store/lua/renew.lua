local function step(key, token, state)
  local e = read(key)
  if e.token == token then
    e.deadline, e.state = now + LEASE, state
    save(key, e)
  end
  return ''
end
