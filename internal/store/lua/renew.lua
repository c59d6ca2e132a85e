local function step(key, token, state, mark)
  local e = parse(get(key))
  if e.token == token then
    e.deadline, e.state, e.mark = now + LEASE, state, math.max(e.mark, tonumber(mark))
    save(key, e)
  end
  return ''
end
