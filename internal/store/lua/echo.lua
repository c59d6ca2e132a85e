local function step()
  return publish('#echo:' .. ARGV[2], '')
end
