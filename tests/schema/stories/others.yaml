# What others do between a statement and its undo.
- name: a row in the new table
  steps:
    - r1: create table u(id int primary key)
    - other: insert into u values (7)
    - {gmonk: reverse-run r1, statuses: [drift], reason: public.u (id=7) was inserted}
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1, 2]}

- name: a row that came and went
  steps:
    - r1: create table u(id int primary key); create table w(n int)
    - other: insert into u values (7); insert into w values (1)
    - other: delete from u; delete from w
    - {gmonk: reverse-run r1, without: [1, 2, 3]}

- name: rows that were truncated away
  steps:
    - r1: create table u(id int primary key)
    - other: insert into u values (7); truncate u
    - {gmonk: reverse-run r1, without: [1, 2]}

- name: an update of a copied row
  steps:
    - r1: create table u as table t
    - other: update u set n = 0 where id = 1
    - {gmonk: reverse-run r1, statuses: [drift], reason: was updated}

- name: a column of theirs in the new table
  steps:
    - r1: create table u as table t
    - other: alter table u add theirs int default 5
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.u.theirs}

- name: a view on the new table
  steps:
    - r1: create table u(id int)
    - other: create view v as table u
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: view public.v depends}

- name: a table in the new schema
  steps:
    - r1: create schema s
    - other: create table s.u(id int)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: s.u}

- name: the new table is gone already
  steps:
    - r1: create table u(id int primary key); create index on t (n)
    - other: drop table u; drop index t_n_idx
    - {gmonk: reverse-run r1, statuses: [noop], without: [1, 2]}

- name: the new table is gone, and the run's rows may have been copied elsewhere
  steps:
    - r1: create table u(id int primary key); insert into u values (1); update t set n = 0
    - other: drop table u
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.u has been dropped}

- name: a value in the new column
  steps:
    - r1: alter table t add x int
    - other: update t set x = 1 where id = 2
    - {gmonk: reverse-run r1, statuses: [drift], reason: (id=2) was updated}
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1, 2]}

- name: the new column is assigned the value that it had
  steps:
    - r1: alter table t add x int default 7
    - other: update t set x = 7 where id = 2
    - {gmonk: reverse-run r1, statuses: [drift], reason: (id=2) was updated}

- name: a null in the new column against its default
  steps:
    - r1: alter table t add x int default 7
    - other: insert into t values (4, 4, 'd', null)
    - {gmonk: reverse-run r1, statuses: [drift], reason: (id=4) was inserted}

- name: rows that leave the new column alone
  steps:
    - r1: alter table t add x int default 7, add y text; create index on t (x)
    - other: insert into t (id) values (4); update t set n = 0
    - gmonk: reverse-run r1

- name: a write to a column whose type changed
  steps:
    - r1: alter table t alter n type text
    - other: update t set n = n where id = 2
    - {gmonk: reverse-run r1, statuses: [drift], reason: which wrote n}

- name: a value that the old type cannot hold
  steps:
    - r1: alter table t alter n type bigint
    - other: update t set n = 1e10
    - {gmonk: reverse-run r1, statuses: [blocked], reason: integer cannot hold}

- name: a value that the old type can hold
  steps:
    - r1: alter table t alter n type bigint
    - other: update t set n = n + 1
    - gmonk: reverse-run r1

- name: a key changes after a column is dropped
  steps:
    - r1: alter table t drop note
    - other: update t set id = 9 where id = 1
    - {gmonk: reverse-run r1, statuses: [drift], reason: no longer match}

- name: rows come and go after a column is dropped
  steps:
    - r1: alter table t drop note
    - other: delete from t where id = 1; insert into t (id, n) values (4, 4); update t set n = 0
    - gmonk: reverse-run r1

- name: a new row has no value for a required column that was dropped
  setup: create table t(id int primary key, note text not null); insert into t values (1, 'a')
  steps:
    - r1: alter table t drop note
    - other: insert into t values (2)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: note}

- name: a column comes back to a table that was moved, renamed and written
  setup: create table t(id int primary key, n int, note serial); insert into t values (1, 1); create index on t (n, note)
  steps:
    - r1: alter table t drop note
    - other: >
        insert into t values (2, 2); alter table t rename n to m; alter table t add n int; create schema s;
        alter table t set schema s; alter table s.t rename to u; create table t(note int)
    - gmonk: reverse-run r1

- name: a row with no key changes after a column is dropped
  setup: create table t(n int, note text); insert into t values (1, 'a'), (1, 'b'), (2, 'c')
  steps:
    - r1: alter table t drop note
    - other: update t set n = 5 where n = 2
    - {gmonk: reverse-run r1, statuses: [drift], reason: no longer match}

- name: the dropped column's name is taken
  steps:
    - r1: alter table t drop note
    - other: alter table t add note int
    - {gmonk: reverse-run r1, statuses: [blocked], reason: note exists again}

- name: the dropped table's name is taken
  steps:
    - r1: update t set n = 0
    - r1: drop table t
    - other: create table t()
    - {gmonk: reverse-run r1, statuses: [blocked, blocked], reason: table public.t exists again}

- name: the old name is taken
  steps:
    - r1: alter table t rename to u
    - other: create table t(n int)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.t}

- name: the old name of a column is taken
  steps:
    - r1: alter table t rename n to m
    - other: alter table t add n int
    - {gmonk: reverse-run r1, statuses: [blocked]}

- name: renamed again
  steps:
    - r1: alter table t rename to u
    - other: alter table u rename to v
    - {gmonk: reverse-run r1, statuses: [drift], reason: name}

- name: the dropped index is made again
  setup: create table t(id int primary key, n int); create index i on t (n)
  steps:
    - r1: drop index i
    - other: create index i on t (n)
    - {gmonk: reverse-run r1, statuses: [noop], without: [1, 2]}

- name: truncated again
  steps:
    - r1: truncate t
    - other: truncate t
    - {gmonk: reverse-run r1, statuses: [drift], reason: was truncated}

- name: a row at a truncated key
  steps:
    - r1: truncate t
    - other: insert into t values (1, 0, 'theirs'), (9, 9, 'stays')
    - {gmonk: reverse-run r1, statuses: [drift], reason: public.t (id=1) was inserted}
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1, 2], then: "insert into t values (9, 9, 'stays')"}
    - query: select key, cells from gmonk.overwritten where cells ->> 'note' = 'theirs'
      rows: [[{id: "1"}, {id: "1", n: "0", note: theirs}]]

- name: the truncated rows are put back by hand
  steps:
    - r1: truncate t
    - other: insert into t values (1, 100, 'a'), (2, 200, 'b'), (3, 300, 'c')
    - {gmonk: reverse-run r1, statuses: [noop], without: [1, 2]}

- name: one truncated row is put back by hand
  steps:
    - r1: truncate t
    - other: insert into t values (1, 100, 'a')
    - {gmonk: reverse-run r1, without: [1, 2]}

- name: a unique value of a truncated row is taken
  setup: &unique create table t(id int primary key, n int unique check (n > 0), m int not null); insert into t values (1, 1, 1)
  steps:
    - r1: truncate t
    - other: insert into t values (2, 1, 1)
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: t_n_key}
    - {gmonk: reverse-run r1, statuses: [blocked], reason: t_n_key}

- name: columns change after a truncate
  steps:
    - r1: truncate t
    - other: alter table t rename n to m; alter table t drop note; alter table t add x int default 1; alter table t rename to u
    - gmonk: reverse-run r1

- name: a type changes after a truncate
  steps:
    - r1: truncate t
    - other: alter table t alter n type bigint using n * 100
    - {gmonk: reverse-run r1, statuses: [drift], reason: rewritten}

- name: a check that truncated rows fail
  steps:
    - r1: truncate t
    - other: alter table t add constraint small check (n < 5)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: small}

- name: rows against a dropped unique constraint
  setup: *unique
  steps:
    - r1: alter table t drop constraint t_n_key
    - other: insert into t values (2, 1, 1)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: t_n_key}

- name: rows against a dropped check
  setup: *unique
  steps:
    - r1: alter table t drop constraint t_n_check
    - other: update t set n = -1
    - {gmonk: reverse-run r1, statuses: [blocked], reason: t_n_check}

- name: rows against a dropped NOT NULL
  setup: *unique
  steps:
    - r1: alter table t alter m drop not null
    - other: update t set m = null
    - {gmonk: reverse-run r1, statuses: [blocked], reason: "null"}

- name: rows that fit the dropped constraints, beside the run's that do not
  setup: *unique
  steps:
    - r1: alter table t drop constraint t_n_key, drop constraint t_n_check, alter m drop not null
    - r1: insert into t values (2, 1, null), (3, -1, null)
    - other: insert into t values (4, 4, 4)
    - gmonk: reverse-run r1

- name: the parent of truncated rows is deleted
  setup: &family create table p(id int primary key); create table c(id int references p); insert into p values (1); insert into c values (1)
  steps:
    - r1: truncate c
    - other: delete from p
    - {gmonk: reverse-run r1, statuses: [blocked], reason: c_id_fkey}

- name: the parent of dropped rows is deleted
  setup: *family
  steps:
    - r1: drop table c
    - other: delete from p
    - {gmonk: reverse-run r1, statuses: [blocked], reason: c_id_fkey}

- name: a child with no parent among the dropped rows
  setup: *family
  steps:
    - r1: drop table p cascade
    - other: insert into c values (9)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: c_id_fkey}

- name: the parent of a dropped table is dropped
  setup: *family
  steps:
    - r1: drop table c
    - other: drop table p
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.p}

- name: a column of a dropped view is dropped
  setup: create table t(id int, n int); create view v as table t
  steps:
    - r1: drop view v
    - other: alter table t drop n
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.t.n}

- name: an inserted row is truncated away
  steps:
    - r1: insert into t values (4, 4, 'd')
    - r1: alter table t add check (n > 0)
    - other: truncate t
    - {gmonk: reverse-run r1, statuses: [noop, ready], redo: false}

- name: the parent of a dropped table is renamed
  setup: *family
  steps:
    - r1: drop table c
    - other: alter table p rename id to key; alter table p rename to q
    - gmonk: reverse-run r1

- name: the type of a dropped table's column is dropped
  setup: create type e as enum ('a'); create table t(v e); insert into t values ('a')
  steps:
    - r1: drop table t
    - other: drop type e
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.e}

- name: labels of a dropped table's enum are swapped
  setup: create type e as enum ('a', 'b'); create table t(v e); insert into t values ('a')
  steps:
    - r1: drop table t
    - other: alter type e rename value 'a' to 'c'; alter type e rename value 'b' to 'a'
    - gmonk: reverse-run r1

- name: the same default
  steps:
    - r1: alter table t alter n set default 1
    - other: alter table t alter n set default 2
    - {gmonk: reverse-run r1, statuses: [drift], reason: default of}
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1, 2]}

- name: another grant on the same table
  steps:
    - r1: grant delete on t to public
    - other: grant select on t to app
    - {gmonk: reverse-run r1, statuses: [drift], reason: grants of}

- name: a written column is dropped
  steps:
    - r1: update t set n = n + 1, note = 'x'; delete from t where id = 1
    - other: alter table t drop note; alter table t add note text default 'new'
    - gmonk: reverse-run r1

- name: a written table is dropped and made again
  steps:
    - r1: update t set n = n + 1
    - other: create table u as table t; drop table t; alter table u rename to t
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: dropped}

- name: a written table is truncated and refilled
  steps:
    - r1: update t set n = n + 1 where id = 1
    - other: truncate t; insert into t values (1, 101, 'a')
    - {gmonk: reverse-run r1, statuses: [drift]}

- name: a table is truncated after a delete
  steps:
    - r1: delete from t where id = 1
    - other: truncate t
    - {gmonk: reverse-run r1, statuses: [drift], reason: TRUNCATE}

- name: a rewrite that keeps the type
  steps:
    - r1: update t set n = n + 1
    - r1: update t set note = 'x'
    - other: alter table t alter n type int using n * 100
    - {gmonk: reverse-run r1, statuses: [drift, ready], without: [2], reason: rewrite}

- name: a rewrite of the key
  steps:
    - r1: update t set note = 'x' where id = 1
    - r1: insert into t values (4, 4, 'd')
    - other: alter table t alter id type int using id + 10
    - {gmonk: reverse-run r1, statuses: [blocked, blocked], reason: public.t.id}

- name: a rewrite after a delete
  steps:
    - r1: delete from t where id = 1
    - other: alter table t alter n type int using n * 100
    - {gmonk: reverse-run r1, statuses: [drift]}

- name: a new column is filled in a row that the run inserted
  steps:
    - r1: insert into t values (4, 4, 'd')
    - other: alter table t add x int; update t set x = 1
    - {gmonk: reverse-run r1, statuses: [drift]}

- name: a required column is added after a delete
  steps:
    - r1: delete from t
    - other: alter table t add x int not null
    - {gmonk: reverse-run r1, statuses: [blocked]}

- name: a row comes back to a column that came back without it
  steps:
    - r1: alter table t drop note
    - r2: delete from t where id = 1
    - r3: insert into t values (4, 4)
    - gmonk: reverse-run r1
    - {gmonk: reverse-run r2, statuses: [drift], reason: while the row was away}
    - gmonk: reverse-run r3

- name: a column comes back to a row that came back without it
  steps:
    - r1: delete from t where id = 1
    - r2: alter table t drop note
    - gmonk: reverse-run r1
    - {gmonk: reverse-run r2, statuses: [drift], reason: away at the time}

- name: a column comes back to truncated rows that came back without it
  steps:
    - r1: truncate t
    - r2: alter table t drop note
    - gmonk: reverse-run r1
    - {gmonk: reverse-run r2, statuses: [drift], reason: away at the time}

- name: an update of a row that a later action of the run put in its new table
  steps:
    - r1: create table u(id int primary key, n int)
    - r1: insert into u values (1, 1)
    - other: update u set n = 2; delete from u; insert into u values (1, 1); update u set n = 3
    - {gmonk: reverse-run r1, statuses: [drift, drift]}

- name: the key changes after a write
  steps:
    - r1: update t set n = n + 1; delete from t where id = 3
    - other: alter table t drop constraint t_pkey, add primary key (note); insert into t values (4, 4, 'd')
    - gmonk: reverse-run r1

- name: a written table becomes a partition
  steps:
    - r1: update t set n = n + 1
    - other: create table p(like t) partition by range (id); alter table p attach partition t default; update p set n = n + 5
    - gmonk: reverse-run r1

- name: a write while the table was unlogged
  steps:
    - r1: update t set n = n + 1
    - other: alter table t set unlogged; update t set n = 101 where id = 1; alter table t set logged
    - {gmonk: reverse-run r1 --force, statuses: [blocked], reason: unlogged}

- name: a run writes to an unlogged table
  setup: create unlogged table u(n int); create table t(n int)
  steps:
    - r1: insert into u values (1); insert into t values (1)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.u}

- name: a run makes an unlogged table and fills it
  steps:
    - r1: create unlogged table u(n int)
    - r1: insert into u values (1)
    - {gmonk: reverse-run r1, statuses: [blocked, blocked], reason: public.u}

- name: a write while the triggers were disabled
  steps:
    - r1: update t set n = n + 1
    - other: alter table t disable trigger all; update t set n = n + 5; alter table t enable trigger all
    - gmonk: reverse-run r1

- name: a partition that the run attached is written
  setup: create table p(id int primary key) partition by list (id); create table a(id int not null); insert into a values (1)
  steps:
    - r1: alter table p attach partition a default
    - other: insert into p values (2)
    - {gmonk: reverse-run r1, statuses: [drift], reason: (id=2)}

- name: the range of a dropped partition is taken
  setup: create table p(id int) partition by list (id); create table a partition of p for values in (1); insert into p values (1)
  steps:
    - r1: drop table a
    - other: create table b partition of p for values in (1)
    - {gmonk: reverse-run r1, statuses: [blocked], foreseen: false}

- name: the parent of a dropped partition gains a column
  setup: create table p(id int) partition by list (id); create table a partition of p for values in (1); insert into p values (1)
  steps:
    - r1: drop table a
    - other: alter table p add n int
    - {gmonk: reverse-run r1}

- name: the new sequence is drawn from
  steps:
    - r1: create sequence s
    - other: alter table t alter n set default nextval('s')
    - {gmonk: reverse-run r1, statuses: [blocked]}
