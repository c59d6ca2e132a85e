-- An entry is cg1|stamp|fresh|keep|mark|token|deadline|flags|body.
local LEASE = 3500

-- The mark is when the replica lag of the last write ends. After a comma may come a
-- second one, when a Write in progress would end if its process died now.
local function parse(text)
  local stamp, fresh, keep, mark, writing, token, deadline, state, waiters, at =
    string.match(text, '^cg1|(%w*)|(%d+)|(%-?%d+)|(%d+),?(%d*)|([%w.]*)|(%d+)|([qs]?)(w?)|()')
  if stamp and math.max(#fresh, #keep, #mark, #writing, #deadline) < 14 then
    return {
      stamp = stamp, fresh = tonumber(fresh), keep = tonumber(keep), mark = tonumber(mark),
      writing = writing == '' and 0 or tonumber(writing), token = token, deadline = tonumber(deadline),
      state = state, waiters = waiters, body = string.sub(text, at),
    }
  end
  return {
    stamp = '', fresh = 0, keep = 0, mark = 0, writing = 0, token = '', deadline = 0, state = '', waiters = '', body = '',
  }
end

-- The key lives as long as the last of its body, its lease and its marks.
local function save(key, e)
  local last = math.max(e.mark, e.writing, e.deadline, e.fresh + e.keep)
  if last <= now and e.keep >= 0 then
    return redis.call('DEL', key)
  end
  local text = string.format('cg1|%s|%d|%d|%d%s|%s|%d|%s%s|', e.stamp, e.fresh, e.keep, e.mark,
    e.writing > 0 and ',' .. int(e.writing) or '', e.token, e.deadline, e.state, e.waiters) .. e.body
  if e.keep < 0 then
    return redis.call('SET', key, text)
  end
  return redis.call('SET', key, text, 'PXAT', int(last))
end

-- Forgets the marks that have passed. A lease that was claimed under one ends with it.
local function unmark(e)
  if e.mark > 0 and e.mark <= now then
    e.mark, e.deadline = 0, 0
  end
  if e.writing > 0 and e.writing <= now then
    e.writing, e.deadline = 0, 0
  end
end

local function empty(e)
  e.fresh, e.keep, e.body = 0, 0, ''
end

local function grant(e, nonce, stamp, state)
  e.stamp, e.token, e.deadline, e.state = stamp, mint(nonce), now + LEASE, state
end

local function unlease(key, e)
  if e.waiters ~= '' then
    publish('#wake', key)
  end
  e.token, e.deadline, e.state, e.waiters = '', 0, '', ''
end

