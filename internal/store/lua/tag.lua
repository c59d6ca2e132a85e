-- A tag is generation|mark. Its generation is empty from a write until the next load.
local function read(key)
  local generation, mark = string.match(get(key), '^([%w.]*)|(%d+)$')
  return generation or '', mark and #mark < 14 and tonumber(mark) or 0
end

