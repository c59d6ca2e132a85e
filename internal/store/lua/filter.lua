-- The live filter and the draft of the next are a header and an inverted bitmap.
-- The journal is the draft's header, then the offsets that writes have set since
-- the build began, ten digits each. It is also the builder's lease. The hold key
-- lives while a write may not have reached the source.
local live, journal, draft, hold = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local HEADER, GEOMETRY, SET_AT, SEAL_AT = 80, 19, 63, 79
local LEASE, REPLAY, MAX_JOURNAL, MAX_RECOUNT = 5000, 20000, 64 * 1024 * 1024, 1024 * 1024

-- Returns the header of a key and its generation, size and count of set bits, or
-- nothing if the key does not start with a header.
local function header(key)
  local text = redis.pcall('GETRANGE', key, 0, HEADER - 1)
  if type(text) ~= 'string' or #text ~= HEADER then
    return nil
  end
  local bits, hashes, generation, set = string.match(text, '^cgb1|(%d+)|(%d%d)|(%w+)|%d+|%d+|(%d+)|')
  if bits and #bits == 10 and tonumber(bits) > 0 and tonumber(bits) % 64 == 0 and tonumber(hashes) > 0 then
    return text, generation, tonumber(bits), tonumber(set)
  end
end

local function whole(key)
  local text, generation, bits, set = header(key)
  if text and redis.call('STRLEN', key) == HEADER + bits / 8 then
    return text, generation, bits, set
  end
end

local function building(generation)
  return select(2, header(journal)) == generation and select(2, whole(draft)) == generation
end

local function set_bits(key, offsets)
  local _, _, _, set = header(key)
  for i = 1, #offsets, 10 do
    set = set + redis.call('SETBIT', key, int(tonumber(string.sub(offsets, i, i + 9), 10)), 0)
  end
  redis.call('SETRANGE', key, SET_AT, string.format('%010d', set))
end

-- It deletes first, so that a full Redis runs the rest of the script.
local function extend_hold(ms)
  ms = math.max(tonumber(ms), redis.call('PTTL', hold))
  redis.call('DEL', hold)
  if ms > 0 then
    redis.call('SET', hold, '', 'PX', int(ms))
  end
end

local op = {}

-- Takes pairs of a geometry and offsets. Replies with the geometries in use, after
-- a '?' if the offsets for one of them were not given.
function op.add(ms, ...)
  if ms == '0' and redis.call('EXISTS', live, journal) == 0 then
    return ''
  end
  extend_hold(ms)
  local given, args = {}, {...}
  for i = 1, #args, 2 do
    given[args[i]] = args[i + 1]
  end
  local missed, shapes = '', ''
  local function add(key, text, apply)
    local geometry = text and string.sub(text, 1, GEOMETRY)
    if not text or given[geometry] and not pcall(apply, given[geometry]) then
      -- A filter that cannot take a row's bits would hide the row.
      return redis.call('DEL', key)
    end
    missed = given[geometry] and missed or '?'
    shapes = shapes == geometry and shapes or shapes .. geometry
  end
  add(live, whole(live), function(offsets) set_bits(live, offsets) end)
  add(journal, header(journal), function(offsets) assert(redis.call('APPEND', journal, offsets) < MAX_JOURNAL) end)
  return missed .. shapes
end

function op.state()
  local text, _, bits, set = whole(live)
  if text and bits / 8 <= MAX_RECOUNT and redis.call('BITCOUNT', live, HEADER, -1) ~= bits - set then
    redis.call('DEL', live)
    return ''
  end
  return text or ''
end

function op.read(generation, from, to)
  return select(2, header(live)) == generation and redis.call('GETRANGE', live, from, to) or ''
end

function op.drop(ms)
  redis.call('DEL', live, journal, draft)
  extend_hold(ms)
  return ''
end

-- Replies with how long the scan must wait, or with nothing if the build is not ours.
function op.open(text, replaces)
  local other = header(journal)
  if other ~= text then
    if other and redis.call('PTTL', journal) > 0 or (select(2, whole(live)) or '') ~= replaces then
      return ''
    end
    redis.call('SET', draft, text, 'PX', LEASE)
    redis.call('SETRANGE', draft, int(HEADER + select(3, header(draft)) / 8 - 1), '\0')
    redis.call('SET', journal, text, 'PX', LEASE)
  end
  return int(math.max(redis.call('PTTL', hold), 0))
end

function op.renew(generation)
  if building(generation) then
    redis.call('PEXPIRE', journal, LEASE)
    redis.call('PEXPIRE', draft, LEASE)
  end
  return ''
end

function op.write(generation, offset, data)
  -- Once the journal is sealed, a late copy of this command would undo its replay.
  if not building(generation) or redis.call('GETRANGE', journal, SEAL_AT, SEAL_AT) ~= ' ' then
    return ''
  end
  redis.call('SETRANGE', draft, offset, data)
  return 'ok'
end

-- Replays the journal from the cursor. Replies with the next cursor, or 'done'.
function op.commit(generation, cursor, life)
  if not building(generation) then
    return select(2, header(live)) == generation and 'done' or ''
  end
  redis.call('SETRANGE', journal, SEAL_AT, '.')
  local offsets = redis.call('GETRANGE', journal, cursor, int(cursor + REPLAY - 1))
  set_bits(draft, offsets)
  if #offsets == REPLAY then
    return int(cursor + REPLAY)
  end
  redis.call('RENAME', draft, live)
  redis.call('PEXPIRE', live, life)
  redis.call('DEL', journal)
  return 'done'
end

function op.abort(generation)
  if select(2, header(journal)) == generation then
    redis.call('DEL', journal, draft)
  end
  return ''
end

return {op[ARGV[3]](unpack(ARGV, 4)), int(now)}
