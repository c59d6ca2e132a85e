local function geometry(key, text)
  if not text then
    redis.call('DEL', key)
  end
  return text and string.sub(text, 1, GEOMETRY) or ''
end

local function note(key, offsets)
  assert(redis.call('APPEND', key, offsets) < MAX_JOURNAL)
end

-- A filter that cannot take a row's bits would hide the row.
local function add(key, shape, apply, offsets)
  if shape ~= '' and not pcall(apply, key, offsets) then
    redis.call('DEL', key)
  end
end

-- Each call is a hold, the geometries of the filter and the journal as the writer last
-- saw them, and the offsets for each. The reply is the geometries as they are; if the
-- writer had others, nothing was added.
local calls, ms = (#ARGV - 2) / 4, 0
for i = 0, calls - 1 do
  ms = math.max(ms, tonumber(ARGV[3 + 4 * i]))
end
local exists = redis.call('EXISTS', live, journal) > 0
if exists or ms > 0 then
  extend_hold(ms)
end
local first = exists and geometry(live, whole(live)) or ''
local second = exists and geometry(journal, header(journal)) or ''
local shapes = exists and first .. ' ' .. second or ''

local replies, firsts, seconds = {}, {}, {}
for i = 0, calls - 1 do
  replies[i + 1] = shapes
  if ARGV[4 + 4 * i] == shapes then
    firsts[#firsts + 1], seconds[#seconds + 1] = ARGV[5 + 4 * i], ARGV[6 + 4 * i]
  end
end
add(live, first, set_bits, table.concat(firsts))
add(journal, second, note, table.concat(seconds))
replies[calls + 1] = int(now)
return replies
