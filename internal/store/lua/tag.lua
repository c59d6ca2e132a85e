-- A tag is generation|mark. Its generation is empty from a write until the next load.
local function read(key)
  local text = redis.pcall('GET', key)
  local generation, mark = string.match(type(text) == 'string' and text or '', '^([%w.]*)|(%d+)$')
  return generation or '', mark and #mark < 14 and tonumber(mark) or 0
end

