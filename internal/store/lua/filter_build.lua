local function building(generation)
  return select(2, header(journal)) == generation and select(2, whole(draft)) == generation
end

local op = {}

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
