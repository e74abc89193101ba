# shellcheck shell=sh
# SQLite in memory: inserts, indexes and aggregates.
exec sqlite3 :memory: "
create table t(a integer primary key, b text, c text);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 300000)
  insert into t select i, printf('%x', i * 2654435761 % 4294967296), printf('%0*d', i % 200, i) from n;
create index by_b on t(b);
select count(*), sum(length(g)) from (select group_concat(c) g from t group by substr(b, 1, 4));"
