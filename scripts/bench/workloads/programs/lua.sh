# shellcheck shell=sh
# Lua 5.4: short-lived trees beside a long-lived one.
exec lua5.4 -e '
local function tree(d) if d == 0 then return {} end return {tree(d - 1), tree(d - 1)} end
local function size(t) return t[1] and 1 + size(t[1]) + size(t[2]) or 1 end
local kept, total = tree(18), 0
for _ = 1, 60 do total = total + size(tree(15)) end
print(total + size(kept))'
