- name: a signup keeps one user away, with that user's rows, until it is gone
  setup: &shop |
    create table users(id serial primary key, email text not null unique, boss int references users);
    create table posts(id int primary key, author int references users, body text);
    insert into users (email, boss) values ('a', null), ('b', 1), ('c', 2), ('d', null), ('e', null);
    insert into posts values (1, 1, 'x'), (2, 3, 'y'), (3, 4, 'z'), (4, null, 'w'), (5, 5, 'v')
  steps:
    - r1: truncate users, posts restart identity
    - other: insert into users (email) values ('e')
    - {gmonk: reverse-run r1, statuses: [drift], conflicts: 7, reason: Only --force passes}
    - {gmonk: reverse-run r1 --partial, statuses: [drift], conflicts: 7, compare: false, reversible: true}
    - {query: "select id, email from users order by 1", rows: [[1, e], [4, d]]}
    - {query: "select id from posts order by 1", rows: [[3], [4]]}
    - {query: "select state, rows_removed from gmonk.runs where run_id = '0-r1'", rows: [[partly undone, 10]]}
    - {gmonk: reverse-run r1 --partial, statuses: [drift], conflicts: 7}
    - other: delete from users where id = 1
    - {gmonk: reverse-run r1, statuses: [drift], reason: --by-value passes}
    - {gmonk: reverse-run r1 --by-value, without: [1, 2, 3], then: "select setval('users_id_seq', 5)"}
    - {query: "select state from gmonk.runs where run_id = '0-r1'", rows: [[undone]]}

- name: force replaces a signup, unless rows reference it
  setup: *shop
  steps:
    - r1: truncate users, posts restart identity
    - other: insert into users (email) values ('new')
    - other: insert into posts values (9, 1, 'mine')
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: would pass to it}
    - other: delete from posts
    - {gmonk: reverse-run r1 --force, statuses: [drift], destroys: [{id: "1", email: new, boss: null}], without: [1, 2, 3, 4]}

- name: one table of a truncate, then some rows, then the rest
  setup: *shop
  steps:
    - r1: update posts set body = 'edited'
    - r1: truncate users, posts
    - {gmonk: reverse-run r1 --seq 2 --table posts, statuses: [blocked]}
    - {gmonk: reverse-run r1 --table users --key id=2, statuses: [blocked]}
    - {gmonk: reverse-run r1 --table users --where "id < 4 and users.email <> 'c'", compare: false, reversible: true}
    - {query: select id from users order by 1, rows: [[1], [2]]}
    - {gmonk: reverse-run r1 --table users, without: [1, 2], then: truncate posts}
    - gmonk: reverse-run r1

- name: some rows of a dropped table, and one table of a dropped schema
  setup: |
    create schema s; create type s.kind as enum ('a', 'b'); create table s.t(id int generated always as identity primary key, k s.kind);
    create table s.u(id serial primary key, t int references s.t); create view s.v as table s.t; create index on s.t (k);
    insert into s.t (k) values ('a'), ('b'), ('b'); insert into s.u (t) values (1), (2)
  steps:
    - r1: drop schema s cascade
    - {gmonk: reverse-run r1 --table s.u, statuses: [blocked], reason: has not come back}
    - {gmonk: reverse-run r1 --table s.t --where "id > 1", compare: false, reversible: true}
    - {query: "select id, to_regclass('s.u') from s.t order by 1", rows: [[2, null], [3, null]]}
    - {gmonk: reverse-run r1 --table s.t, compare: false}
    - gmonk: reverse-run r1

- name: one of two dropped columns, for one row and then for all
  setup: create table t(id int primary key, n int, a text, b text unique); insert into t values (1, 1, 'a1', 'b1'), (2, 2, 'a2', 'b2')
  steps:
    - r1: alter table t drop a, drop b, alter n type text
    - {gmonk: reverse-run r1 --table t --column a --key id=2, compare: false, reversible: true}
    - {query: select * from t order by 1, rows: [[1, "1", null], [2, "2", a2]]}
    - other: update t set a = 'theirs' where id = 2
    - {gmonk: reverse-run r1 --table t --column n, compare: false}
    - {query: select * from t order by 1, rows: [[1, 1, null], [2, 2, theirs]]}
    - gmonk: reverse-run r1

- name: a dropped column comes back but for the row whose key was reused
  setup: create table t(id int primary key, a text); insert into t values (1, 'a1'), (2, 'a2')
  steps:
    - r1: alter table t drop a
    - other: delete from t where id = 1; insert into t values (1)
    - {gmonk: reverse-run r1 --partial, statuses: [drift], conflicts: 1, without: [1]}

- name: force gives no saved value to the row that has reused its key
  setup: create table t(id int primary key, a text default 'new'); insert into t values (1, 'a1'), (2, 'a2')
  steps:
    - r1: alter table t drop a
    - other: delete from t where id = 1; insert into t values (1)
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1], reversible: true}

- name: nor does it after a partial undo, or to rows that have swapped their keys
  setup: create table t(id int primary key deferrable, a text); insert into t values (1, 'a1'), (2, 'a2'), (3, 'a3')
  steps:
    - r1: alter table t drop a
    - other: update t set id = 3 - id where id < 3
    - {gmonk: reverse-run r1 --partial, statuses: [drift], compare: false}
    - {gmonk: reverse-run r1 --force, statuses: [drift], compare: false}
    - {query: select * from t order by 1, rows: [[1, null], [2, null], [3, a3]]}

- name: nor to a row that came after a truncate, and a new row's value is cast back
  setup: create table t(id int primary key, m numeric); insert into t values (1, 1.5)
  steps:
    - r1: alter table t alter m type int
    - other: truncate t; insert into t values (1, 7)
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1]}

- name: nor, with no key, to a row that has become equal to one that is gone
  setup: create table t(n int, m int, a text); insert into t values (1, null, 'a1'), (2, 2, 'a2'), (3, 3, 'a3')
  steps:
    - r1: alter table t drop a
    - other: delete from t where n = 1; update t set n = 1, m = null where n = 2
    - {gmonk: reverse-run r1 --force, statuses: [drift], compare: false}
    - {query: select * from t order by 1, rows: [[1, null, null], [3, 3, a3]]}

- name: a row that has left its key and come back gets its saved value, and one that came back in its place does not
  setup: create table t(id int primary key, a text); insert into t values (1, 'a1'), (2, 'a2'), (3, 'a3')
  steps:
    - r1: alter table t drop a
    - other: delete from t where id = 2; insert into t values (2)
    - other: update t set id = -id; delete from t where id = -3; insert into t values (-3); update t set id = -id
    - {gmonk: reverse-run r1 --force, statuses: [drift], compare: false}
    - {query: select * from t order by 1, rows: [[1, a1], [2, null], [3, null]]}

- name: so do rows with no key in which a flag was set and cleared
  setup: create table t(n int, busy bool, a text); insert into t values (1, false, 'a1'), (1, false, 'a1'), (2, false, 'a2')
  steps:
    - r1: alter table t drop a
    - other: update t set busy = true; update t set busy = false; update t set busy = true; update t set busy = false
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1]}

- name: force gives no saved value by a key that has been rewritten
  setup: create table t(id int primary key, a text); insert into t values (1, 'a1'), (2, 'a2')
  steps:
    - r1: alter table t drop a
    - r2: alter table t alter id type int using id + 1
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: undo that change first}
    - gmonk: reverse-run r2
    - gmonk: reverse-run r1

- name: nor does it guess which of several otherwise equal rows had which key
  setup: create table t(id int primary key, a text); insert into t values (1, 'x'), (2, 'x'), (3, 'y')
  steps:
    - r1: alter table t alter id type int using id + 100
    - other: delete from t where id = 101
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: (id=101) was deleted}
    - other: delete from t where id = 102
    - r2: insert into t values (7, 'y')
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: (id=7) was inserted}
    - gmonk: reverse-run r2
    - {gmonk: reverse-run r1 --force, statuses: [drift], compare: false}
    - {query: select * from t, rows: [[3, y]]}

- name: a row that force brings back in place of another gets its saved value
  setup: create table t(id int primary key, n int, a text); insert into t values (1, 1, 'a1')
  steps:
    - r1: alter table t drop a
    - r1: delete from t
    - other: insert into t values (1, 2); delete from t; insert into t values (1, 3)
    - {gmonk: reverse-run r1 --force, statuses: [drift, drift], foreseen: false, compare: false}
    - {query: select * from t, rows: [[1, 1, a1]]}

- name: a saved value does not replace a null that someone has assigned
  setup: create table t(id int primary key, a text); insert into t values (1, 'a1'), (2, 'a2'), (3, 'a3')
  steps:
    - r1: alter table t drop a
    - {gmonk: reverse-run r1 --table t --column a --key id=1, compare: false}
    - other: update t set a = null where id = 2
    - {gmonk: reverse-run r1 --partial, statuses: [drift], conflicts: 1, without: [1]}

- name: a dropped column stays away once its rows cannot be followed by their key
  setup: create table t(id int primary key, code text not null, a text); insert into t values (1, 'x', 'a1'), (2, 'y', 'a2')
  steps:
    - r1: alter table t drop a
    - other: alter table t drop constraint t_pkey, add primary key (code)
    - other: update t set id = 3 - id
    - {gmonk: reverse-run r1 --partial, statuses: [drift], reason: has had another key}

- name: a constraint is left off and named, and comes back once it holds
  setup: create table t(id int primary key, n int not null constraint one unique constraint small check (n < 9)); insert into t values (1, 1)
  steps:
    - r1: alter table t drop constraint one, drop constraint small, alter n drop not null
    - other: insert into t values (2, 1), (3, null)
    - {gmonk: reverse-run r1 --partial, statuses: [blocked], reason: "Left off: ", conflicts: 2, compare: false, reversible: true}
    - {query: "select conname from pg_constraint where conname in ('one', 'small')", rows: [[small]]}
    - other: delete from t where id > 1
    - {gmonk: reverse-run r1, without: [1, 2, 3]}

- name: an added column that is in use stays with its index, and the action's other steps and rows go
  setup: create table t(id int primary key, old text); insert into t values (1, 'kept')
  steps:
    - r1: alter table t add a int unique, add b int, drop old; insert into t values (2); create table u(n int)
    - other: update t set a = 5 where id = 1
    - {gmonk: reverse-run r1 --partial, statuses: [drift], compare: false}
    - {query: select * from t, rows: [[1, 5, kept]]}
    - {query: "select to_regclass('t_a_key')::text, to_regclass('u')", rows: [[t_a_key, null]]}

- name: an insert is not counted as undone while its row is away
  setup: create table t(id int primary key, email text unique)
  steps:
    - r1: insert into t values (1, 'a'), (2, 'b')
    - r1: truncate t
    - other: insert into t values (3, 'a')
    - {gmonk: reverse-run r1 --partial, statuses: [blocked, blocked], foreseen: false, compare: false}
    - other: delete from t
    - {gmonk: reverse-run r1, without: [1, 2, 3, 4]}

- name: after a reset and a signup, the rows join the new table, or force brings the old one back
  setup: *shop
  steps:
    - r1: drop schema public cascade; create schema public
    - r1: create table users(id serial primary key, email text not null unique, boss int references users)
    - r1: create table posts(id int primary key, author int references users, body text)
    - other: insert into users (email) values ('new')
    - {gmonk: reverse-run r1, statuses: [blocked, drift, drift], reason: "made it, and that stays, because dropping table public.users"}
    - {gmonk: reverse-run r1 --partial, statuses: [blocked, drift, ready], foreseen: false, compare: false, reversible: true}
    - {query: "select id, email from users order by 1", rows: [[1, new], [4, d], [5, e]]}
    - {query: "select id from posts order by 1", rows: [[3], [4], [5]]}
    - {query: "select nextval('users_id_seq')", rows: [[6]]}
    - {gmonk: reverse-run r1 --partial, statuses: [blocked, drift, noop], foreseen: false}
    - {gmonk: reverse-run r1 --partial --force, statuses: [blocked, drift, noop], foreseen: false, compare: false}
    - {query: "select (select string_agg(email, '' order by id) from users), count(*) from posts", rows: [[abcde, 5]]}

- name: a reset is undone whole by force
  setup: *shop
  steps:
    - r1: drop schema public cascade; create schema public; alter default privileges in schema public grant select on tables to app
    - r1: create table users(id serial primary key, email text)
    - other: insert into users (email) values ('new')
    - {gmonk: reverse-run r1 --force, statuses: [ready, drift], destroys: [{id: "1", email: new}], without: [1, 2, 3]}

- name: default privileges, in a schema and in all
  setup: alter default privileges in schema public grant select on tables to app; alter default privileges grant usage on types to app
  steps:
    - r1: alter default privileges in schema public grant insert on tables to app with grant option
    - r1: alter default privileges revoke execute on functions from public
    - r1: alter default privileges revoke usage on types from app
    - r1: alter default privileges for role app grant usage on schemas to public; alter default privileges for role app revoke all on sequences from app
    - r1: alter default privileges in schema public revoke all on tables from app
    - gmonk: reverse-run r1
    - query: select defaclobjtype::text, defaclacl::text ~ 'app=[rU]/' from pg_default_acl order by defaclnamespace
      rows: [[T, true], [r, true]]
