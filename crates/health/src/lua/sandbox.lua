-- Runs before each script. The time limit is checked between Lua instructions, so whatever could
-- loop for long inside C, or with the check turned off, is removed or done in Lua here.
local search, check_time = ...
local c_pcall, c_setmetatable, c_sort = pcall, setmetatable, table.sort
local c_format, c_rep, concat, pack, unpack = string.format, string.rep, table.concat, table.pack, table.unpack
local sub, byte, error, type, tostring, rawget, rawlen = string.sub, string.byte, error, type, tostring, rawget, rawlen

collectgarbage, dofile, load, loadfile, loadstring, string.dump = nil
function print() end

local modules = { math = math, os = os, string = string, table = table }
function require(name)
  return modules[name] or error("module '" .. tostring(name) .. "' is not available", 2)
end

-- Scripts are written for Lua 5.1.
_G.unpack, table.getn = unpack, rawlen

local function unless_past_a_limit(ok, ...)
  check_time()
  if not ok and ... == "not enough memory" then error(..., 0) end
  return ok, ...
end

function pcall(...) return unless_past_a_limit(c_pcall(...)) end

function xpcall(body, handler, ...)
  local results = pack(unless_past_a_limit(c_pcall(body, ...)))
  if results[1] then return unpack(results, 1, results.n) end
  return false, handler(results[2])
end

function setmetatable(value, metatable)
  if type(metatable) == "table" and rawget(metatable, "__gc") ~= nil then
    error("__gc is not available", 2)
  end
  return c_setmetatable(value, metatable)
end

function table.insert(list, ...)
  local position, value = ...
  if select("#", ...) < 2 then position, value = #list + 1, position end
  for index = #list, position, -1 do list[index + 1] = list[index] end
  list[position] = value
end

function table.remove(list, position)
  local last = #list
  position = position or last
  if position < 1 or position > last then return nil end
  local removed = list[position]
  for index = position, last do list[index] = list[index + 1] end
  return removed
end

function table.sort(list, before)
  c_sort(list, function(a, b)
    if before then return before(a, b) end
    return a < b
  end)
end

function string.rep(text, count)
  return text == "" and "" or c_rep(text, count)
end

-- A __tostring that formats again would pile C's large buffers onto the stack.
function string.format(...)
  local arguments = pack(...)
  for index = 1, arguments.n do
    if type(arguments[index]) == "table" then arguments[index] = tostring(arguments[index]) end
  end
  return c_format(unpack(arguments, 1, arguments.n))
end

-- `search` gives a match's first and last position, and then its captures.
local function captures(text, first, last, ...)
  if first == nil then return nil end
  if ... == nil then return sub(text, first, last) end
  return ...
end

function string.find(text, pattern, start, plain)
  return search(text, pattern, start or 1, plain)
end

function string.match(text, pattern, start)
  return captures(text, search(text, pattern, start or 1))
end

local function matches(text, pattern)
  local start, is_anchored = 1, byte(pattern) == byte("^")
  return function()
    local found = start and pack(search(text, pattern, start))
    if not (found and found[1]) then return nil end
    start = not is_anchored and (found[2] < found[1] and found[1] or found[2]) + 1
    return found
  end
end

function string.gmatch(text, pattern)
  local next_match = matches(text, pattern)
  return function()
    local found = next_match()
    if found then return captures(text, unpack(found)) end
  end
end

local function replacement(with, whole, ...)
  if type(with) == "function" then return with(...) or whole end
  if type(with) == "table" then return with[(...)] or whole end
  local parts, groups, copied = {}, { [0] = whole, ... }, 0
  for escape in matches(with, "%%(.)") do
    local number = tonumber(escape[3])
    parts[#parts + 1] = sub(with, copied + 1, escape[1] - 1)
    parts[#parts + 1] = not number and escape[3] or groups[number] or error("invalid capture index", 3)
    copied = escape[2]
  end
  return concat(parts) .. sub(with, copied + 1)
end

function string.gsub(text, pattern, with, most)
  local parts, count, copied = {}, 0, 0
  for found in matches(text, pattern) do
    if most and count >= most then break end
    parts[#parts + 1] = sub(text, copied + 1, found[1] - 1)
    parts[#parts + 1] = replacement(with, sub(text, found[1], found[2]), captures(text, unpack(found)))
    count, copied = count + 1, found[2]
  end
  return concat(parts) .. sub(text, copied + 1), count
end
