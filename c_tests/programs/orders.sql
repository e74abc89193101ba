-- Fills, indexes, groups and rewrites a table.
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, note TEXT);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 150000)
INSERT INTO orders SELECT i, i * 7919 % 1000, printf('%d%.*c', i * 31 % 977, i % 200, 'x') FROM n;
CREATE INDEX by_note ON orders(note);
SELECT customer, count(DISTINCT note), length(group_concat(note)) FROM orders GROUP BY customer;
UPDATE orders SET note = note || note WHERE id % 3 = 0;
DELETE FROM orders WHERE id % 5 = 0;
VACUUM;
SELECT count(*), sum(length(note)) FROM orders;
PRAGMA integrity_check;
