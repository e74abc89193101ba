-- Fills Redis with strings, lists, hashes and sorted sets, and deletes some of them.
for i = 1, 50000 do
    redis.call("APPEND", "string:" .. i % 5000, string.rep("x", i % 300))
    redis.call("RPUSH", "list:" .. i % 100, i)
    redis.call("HSET", "hash:" .. i % 200, "field" .. i, string.rep("y", i % 100))
    redis.call("ZADD", "set:" .. i % 50, i * 7919 % 1000, "member" .. i)
    if i % 7 == 0 then redis.call("DEL", "string:" .. i * 13 % 5000) end
end
return redis.call("DBSIZE")
