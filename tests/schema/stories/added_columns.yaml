# A row that comes back has, in a column added since, the value that existing rows were given.
- name: constants of awkward types, whose defaults change and whose table is then rewritten
  setup: &two |
    create table t(id int primary key, n int); insert into t values (1, 1), (2, 2), (3, 3);
    create type mood as enum ('calm', 'cross'); create domain short as text default 'brief' check (length(value) < 9)
  steps:
    - r1: delete from t where id = 1
    - r2: truncate t
    - other: |
        set datestyle = 'SQL, DMY'; set extra_float_digits = -5;
        alter table t add a bool not null default true, add b box default '(1,1),(0,0)', add c text[] default '{x,NULL}',
                      add d date default '2020-02-01', add e float8 default 0.1::float8 + 0.2::float8, add f mood default 'calm',
                      add g text default E'it''s\x01', add h int;
        alter table t add i short
    - other: |
        alter table t alter a drop default, alter d set default '1999-01-01', alter f set default 'cross', alter h set default 9;
        alter domain short set default 'other'
    - other: cluster t using t_pkey
    - {gmonk: reverse-run r2}
    - {gmonk: reverse-run r1}

- name: a row that was also updated, in a table with rows to read the value from
  setup: *two
  steps:
    - r1: update t set n = n + 1 where id = 1; delete from t where id = 1
    - other: alter table t add a short default 'first', add b int, alter b set default 5, alter n type bigint
    - other: alter table t alter a set default 'second'
    - {gmonk: reverse-run r1}

- name: a default that the adding statement sets afterwards
  setup: *two
  steps:
    - r1: truncate t
    - other: alter table t add a uuid, alter a set default gen_random_uuid()
    - other: alter table t add b int default 1, alter b set default 2
    - {gmonk: reverse-run r1}

- name: the time of the migration, and a value of its own from a sequence or a volatile default
  setup: *two
  steps:
    - r1: delete from t where id = 1
    - r2: truncate t
    - other: |
        alter table t add at timestamptz default now(), add u uuid default gen_random_uuid(), add s serial,
                      add i int generated always as identity;
        insert into t (id) values (9)
    - other: alter table t alter u drop default; alter sequence t_s_seq rename to renamed
    - {gmonk: reverse-run r2, compare: false}
    - {gmonk: reverse-run r1, compare: false}
    - {query: "select count(*), count(distinct at), count(distinct u), count(distinct s), count(distinct i) from t", rows: [[4, 1, 4, 4, 4]]}

- name: a volatile default that is gone blocks only the rows that lack the column
  setup: |
    create table t(id int primary key); insert into t values (1), (2);
    create function draw() returns float8 language sql as 'select 0 * random()'
  steps:
    - r1: delete from t where id = 1
    - other: alter table t add a float8 default draw()
    - other: drop function draw cascade
    - r2: delete from t
    - {gmonk: reverse-run r2}
    - {gmonk: reverse-run r1, statuses: [blocked], reason: public.t.a was added while the row was away}

- name: the added column is rewritten
  setup: *two
  steps:
    - r2: delete from t where id = 1
    - r1: truncate t
    - other: alter table t add a int default 1
    - other: alter table t alter a type int using a * 2
    - {gmonk: reverse-run r1, statuses: [drift], reason: rewritten}
    - {gmonk: reverse-run r2, statuses: [drift]}

- name: deleted, truncated and dropped rows of partitions
  setup: |
    create table p(id int primary key) partition by range (id);
    create table a partition of p for values from (0) to (10); create table b partition of p for values from (10) to (20);
    create table c partition of p for values from (20) to (30); insert into p values (1), (11), (21)
  steps:
    - r1: delete from p where id = 1
    - r1: truncate b
    - r1: drop table c
    - other: alter table p add plan text not null default 'old'; alter table p alter plan set default 'new'
    - {gmonk: reverse-run r1}

- name: a dropped child, and the only partition
  setup: |
    create table p(id int) partition by list (id); create table a partition of p default; insert into p values (1);
    create table m(id int); create table k() inherits (m); insert into k values (1)
  steps:
    - r1: drop table a, k
    - other: alter table p add n int default 1; alter table m add n int default 1
    - other: alter table p alter n set default 2; alter table m alter n set default 2
    - {gmonk: reverse-run r1}

- name: rows inserted while a column was away get its default, not what it was added with
  steps:
    - other: alter table t add a int default 1; alter table t alter a set default 2
    - r1: alter table t drop a
    - other: insert into t (id) values (4)
    - {gmonk: reverse-run r1}
