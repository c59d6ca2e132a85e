
-- One step for each key, each with an equal share of the arguments.
local width = (#ARGV - 2) / #KEYS
local replies = {}
for i = 1, #KEYS do
  replies[i] = step(KEYS[i], unpack(ARGV, 3 + (i - 1) * width, 2 + i * width))
end
replies[#KEYS + 1] = int(now)
return replies
