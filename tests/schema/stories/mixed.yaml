# A run's row changes and schema changes together.
- name: writes before and after a drop and a new table of the same name
  steps:
    - r1: update t set n = n + 1; delete from t where id = 2
    - r1: drop table t
    - r1: create table t(id int primary key, x text); insert into t values (1, 'x')
    - r1: update t set x = 'y'
    - gmonk: reverse-run r1

- name: all of it in one transaction
  steps:
    - r1: >
        update t set n = n + 1; alter table t add x int default 5; update t set x = n; alter table t drop n;
        insert into t values (4, 'd', 4); alter table t rename x to n; truncate t; insert into t values (1, 'z', 0);
        alter table t alter n type text; update t set n = 'a'
    - {gmonk: reverse-run r1, again: true}

- name: a column is added, filled and made required
  steps:
    - r1: alter table t add x int
    - r1: update t set x = n * 2
    - r1: alter table t alter x set not null, add check (x > 0), add unique (x)
    - other: update t set n = n + 1
    - gmonk: reverse-run r1

- name: writes on both sides of a change of type
  setup: &money create table t(id int primary key, v numeric(8, 2), n int); insert into t values (1, 1.25, 0), (2, 2.75, 0)
  steps:
    - r1: update t set v = v + 0.1
    - r1: alter table t alter v type int
    - r1: update t set v = v * 2; insert into t values (3, 3, 0); delete from t where id = 1
    - other: update t set n = 1 where id = 2
    - gmonk: reverse-run r1

- name: a column is dropped, another loses its decimals, and someone writes a third
  setup: >
    create table t(id int primary key, email text not null unique, spent numeric(8, 2) not null check (spent >= 0), n int);
    insert into t values (1, 'a', 10.55, 0), (2, 'b', 0, 0)
  steps:
    - r1: alter table t drop email
    - r1: alter table t alter spent type int
    - other: update t set n = 1 where id = 2
    - gmonk: reverse-run r1

- name: writes on both sides of a dropped column
  steps:
    - r1: update t set note = 'x', n = n + 1; insert into t values (4, 4, 'd'); delete from t where id = 3
    - r1: alter table t drop note
    - r1: delete from t where id = 1; insert into t values (5, 5); update t set n = 0 where id = 2
    - gmonk: reverse-run r1

- name: rows are deleted after a required column is dropped
  setup: create table t(id int primary key, note text not null); insert into t values (1, 'a'), (2, 'b')
  steps:
    - r1: alter table t drop note
    - r1: delete from t where id = 1; update t set id = 7
    - gmonk: reverse-run r1

- name: the key is dropped and replaced
  steps:
    - r1: update t set n = n + 1
    - r1: alter table t drop id; alter table t add id serial primary key
    - r1: update t set n = 0 where note = 'a'
    - gmonk: reverse-run r1

- name: the key goes, and duplicates come in
  steps:
    - r1: alter table t drop constraint t_pkey
    - r1: insert into t values (1, 1, 'twin'); update t set n = n + 1
    - gmonk: reverse-run r1

- name: a table without a key gets one after its duplicates go
  setup: create table t(id int, n int); insert into t values (1, 1), (1, 1), (2, 2), (null, 3)
  steps:
    - r1: delete from t where id = 1 or id is null; update t set n = n + 1
    - r1: alter table t add primary key (id)
    - r1: update t set n = n + 1
    - gmonk: reverse-run r1

- name: a constraint is added once the rows are made to fit
  steps:
    - r1: update t set n = 1; update t set note = id
    - r1: alter table t add check (n < 5), alter note type int using note::int
    - gmonk: reverse-run r1

- name: a foreign key is dropped so that the parent can be emptied
  setup: &family >
    create table p(id serial primary key, name text); create table c(id int primary key, p int references p);
    insert into p (name) values ('a'), ('b'); insert into c values (1, 1), (2, null)
  steps:
    - r1: alter table c drop constraint c_p_fkey
    - r1: delete from p
    - gmonk: reverse-run r1

- name: the child is truncated and the parent deleted
  setup: *family
  steps:
    - r1: truncate c
    - r1: delete from p
    - gmonk: reverse-run r1

- name: the child is dropped and the parent deleted
  setup: *family
  steps:
    - r1: drop table c; delete from p
    - gmonk: reverse-run r1

- name: the child's rows are deleted and the parent dropped
  setup: *family
  steps:
    - r1: delete from c
    - r1: drop table p cascade
    - r1: insert into c values (7, 7)
    - gmonk: reverse-run r1

- name: truncated twice and seeded with the same keys
  setup: *family
  steps:
    - r1: truncate p restart identity cascade; insert into p (name) values ('seed'); insert into c values (1, 1)
    - r1: truncate p restart identity cascade; insert into p (name) values ('again')
    - gmonk: reverse-run r1
    - {query: insert into p (name) values ('c') returning id, rows: [[3]]}

- name: a reset, a new schema and its seed
  setup: *family
  steps:
    - r1: update p set name = 'x'
    - r1: drop schema "public" cascade
    - r1: create schema "public"
    - r1: create table _prisma_migrations(id varchar(36) primary key not null, at timestamptz not null default now())
    - r1: insert into _prisma_migrations values ('1')
    - r1: >
        create type "Role" as enum ('USER'); create table p(id serial not null, role "Role", constraint p_pkey primary key (id));
        create table c(id serial not null, p int, constraint c_pkey primary key (id)); create unique index c_p on c (p);
        alter table c add constraint c_p_fkey foreign key (p) references p on delete set null on update cascade
    - r1: insert into p (role) values ('USER'); insert into c (p) values (1); update _prisma_migrations set id = '2'
    - gmonk: reverse-run r1

- name: two resets
  steps:
    - r1: drop schema public cascade; create schema public; create table t(id int primary key); insert into t values (1)
    - r1: drop schema public cascade; create schema public; create table t(id int primary key); insert into t values (2)
    - gmonk: reverse-run r1

- name: in a DO block, a function, a procedure and a trigger
  setup: >
    create table a as select 1 n; create table b as select 2 n; create table c as select 3 n; create table d as select 4 n, 5 m;
    create table e as select 5 n; create table f as select 6 n; create table go(n int);
    create function wipe(name text) returns void language plpgsql as $$ begin execute 'drop table ' || name; end $$;
    create procedure slim() language sql as 'alter table d drop m; truncate c; drop table e';
    create function fire() returns trigger language plpgsql as $$ begin drop table f; return null; end $$;
    create trigger fire after insert on go execute function fire()
  steps:
    - r1: select wipe(x) from unnest(array['a', 'b']) x
    - r1: call slim()
    - r1: insert into go values (1)
    - r1: >
        do $$ declare r record; begin for r in select tablename from pg_tables where schemaname = 'public' loop
        execute 'drop table if exists ' || quote_ident(r.tablename) || ' cascade'; end loop; end $$
    - gmonk: reverse-run r1

- name: what a savepoint or an exception takes back is not undone
  setup: create table a as select 1 n; create table b as select 2 n; create table c as select 3 n; create view v as table c
  steps:
    - r1: begin; savepoint s; truncate a; drop table b; rollback to s; drop table a; commit
    - r1: begin; drop table b; rollback; truncate b
    - r1: >
        do $$ begin begin drop table c; exception when others then null; end; drop table b; end $$
    - gmonk: reverse-run r1

- name: partitions are written, dropped and truncated
  setup: &parts >
    create table p(id int primary key, n int) partition by range (id); create table a partition of p for values from (0) to (10);
    create table b partition of p for values from (10) to (20); insert into p values (1, 1), (11, 11), (12, 12)
  steps:
    - r1: update p set n = n + 1; update p set id = 2 where id = 12
    - r1: drop table a
    - r1: create table c partition of p default; insert into p values (1, 0), (30, 30)
    - r1: truncate p
    - gmonk: reverse-run r1

- name: a partition is detached, written and its parent dropped
  setup: *parts
  steps:
    - r1: alter table p detach partition a concurrently
    - r1: update a set id = 5
    - r1: drop table p
    - gmonk: reverse-run r1

- name: two tables swap names
  setup: create table a as select 1 n; create table b as select 2 n
  steps:
    - r1: alter table a rename to c; alter table b rename to a; alter table c rename to b; update a set n = 9
    - gmonk: reverse-run r1

- name: triggers are switched off around a write
  setup: >
    create table t(id int primary key, n int); insert into t values (1, 1); create table log(n int);
    create function f() returns trigger language plpgsql as 'begin insert into log values (1); return null; end';
    create trigger f after update on t execute function f()
  steps:
    - r1: alter table t disable trigger all
    - r1: update t set n = n + 1
    - r1: alter table t enable trigger all
    - r1: set session_replication_role = replica; update t set n = n + 1; truncate t
    - gmonk: reverse-run r1

- name: a new table is filled from an old one that is then emptied
  steps:
    - r1: create table archive as select * from t; alter table archive add primary key (id)
    - r1: update archive set n = 0; delete from archive where id = 1; delete from t
    - gmonk: reverse-run r1

- name: a table is rewritten without a change to its values
  steps:
    - r1: update t set n = n + 1
    - other: vacuum full t
    - other: cluster t using t_pkey
    - other: alter table t alter n type bigint, add r uuid default md5('')::uuid, add s serial
    - gmonk: reverse-run r1

- name: an enum gains a value
  setup: create type e as enum ('a', 'c'); create table t(id int primary key, v e default 'a', vs e[]); insert into t values (1, 'c', '{a}')
  steps:
    - r1: alter type e add value 'b' before 'c'
    - r1: update t set v = 'b'
    - {gmonk: reverse-run r1, statuses: [blocked, blocked], reason: was built on}
    - {gmonk: reverse-run r1 --partial, statuses: [blocked, ready], without: [2], reason: add value}

- name: an enum's new value goes with the enum, and only then
  setup: create type e as enum ('a'); create table t(id int primary key, v e); insert into t values (1, 'a')
  steps:
    - r1: drop table t; drop type e
    - r1: create type e as enum ('a')
    - r1: alter type e add value 'b'
    - other: create table u(v e)
    - {gmonk: reverse-run r1 --seq 3, statuses: [blocked], reason: cannot be removed}
    - {gmonk: reverse-run r1 --seq 2-3, statuses: [blocked, blocked]}
    - other: drop table u
    - r1: create table t(id int primary key, v e default 'b'); insert into t values (2)
    - {gmonk: reverse-run r1, again: true}

- name: under partial too, an enum's new value stays if the enum does
  steps:
    - r1: create type e as enum ('a')
    - r1: alter type e add value 'b'
    - r1: update t set n = 0
    - other: create table u(v e)
    - {gmonk: reverse-run r1 --partial, statuses: [blocked, blocked, ready], without: [3]}

- name: excise takes a drop out of the middle
  setup: *family
  steps:
    - r1: update p set name = 'x'
    - r1: drop table c
    - r1: insert into p values (7, 'c')
    - {gmonk: excise r1 2, statuses: [ready], without: [2]}

- name: excise of a new table takes what was built on it
  steps:
    - r1: create table u(id int primary key)
    - r1: update t set n = 0
    - r1: insert into u values (1)
    - r1: create index on u (id); create view v as table u
    - {gmonk: excise r1 1, statuses: [ready, ready, ready], without: [1, 3, 4]}

- name: excise of a write takes the drop of its table
  steps:
    - r1: update t set n = 0
    - r1: drop table t
    - {gmonk: excise r1 1, statuses: [ready, ready], without: [1, 2]}

- name: excise of a drop takes the table that has its name
  steps:
    - r1: drop table t
    - r1: create table t(id int)
    - {gmonk: excise r1 1, statuses: [ready, ready], without: [1, 2]}

- name: excise of a truncate leaves the rows written since
  steps:
    - r1: truncate t
    - r1: insert into t values (9, 9, 'stays')
    - r1: insert into t values (1, 1, 'in the way')
    - {gmonk: excise r1 1, statuses: [ready, ready], without: [1, 3]}

- name: rrr drops a truncate
  steps:
    - r1: update t set n = n + 1
    - r1: truncate t
    - r1: insert into t values (9, 9, 'stays')
    - {gmonk: rrr r1 2 --exclude, without: [2], redo: false}

- name: rrr replaces a drop by a delete
  steps:
    - r1: drop table t
    - {gmonk: rrr r1 1 --override 'delete from t where id = 1', then: delete from t where id = 1, redo: false}

- name: two runs are undone newest first
  steps:
    - r1: update t set n = n + 1; alter table t drop note
    - r2: update t set n = n * 2; drop table t
    - {gmonk: reverse-run r1, statuses: [blocked], reason: dropped}
    - gmonk: reverse-run r2
    - gmonk: reverse-run r1

- name: a write is undone after another run's truncate and rewrite are
  setup: *money
  steps:
    - r1: update t set v = v + 0.1
    - r2: alter table t alter v type int; truncate t
    - gmonk: reverse-run r2
    - gmonk: reverse-run r1
