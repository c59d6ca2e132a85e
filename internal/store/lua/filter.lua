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

