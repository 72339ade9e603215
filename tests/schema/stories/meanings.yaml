# A restored definition uses the operators and functions that it used. The comparison includes each object's operators.
- name: every kind of definition, with every construct that prints no operator
  setup: &all |
    create schema ext; grant usage on schema ext to public; create extension citext schema ext; create extension ltree;
    set search_path = public, ext;
    create domain other as citext default nullif('X'::citext, 'x'::citext) check (value is distinct from 'NO');
    create table t(id int primary key, a citext, b citext default nullif('X'::citext, 'x'::citext), path ltree, o other, n int,
                   g bool generated always as (a is not distinct from b) stored,
                   h int generated always as (case path when 'a.b' then 1 else 0 end) stored,
                   constraint differs check (n > 0 or a is distinct from 'Z'), check ((a, id) < ('zz', 0)), check (a in ('q', 'r')),
                   exclude (id with =) where (a is distinct from b));
    insert into t (id, a, b, path, n) values (1, 'Q', 'q', 'a.b', 1), (2, 'R', 'x', 'c', 2);
    create unique index some_rows on t (n) where a is not distinct from 'q';
    create index on t (nullif(a, 'q'));
    create statistics related on (nullif(a, b)), n from t;
    create table u(a citext, path ltree) partition by list (nullif(a, 'none')); create table u0 partition of u default;
    insert into u values ('q', 'a.b');
    create view joined as select id from t join u using (a, path);
    create view cased as select case a when 'q' then 1 end from t;
    create view mixed as select (a, path) in (select a, path from u) as found, (a, id) < (select a, 1 from u) as less from t;
    create materialized view kept as select id from t natural join u;
    create function same(x citext, y citext default nullif('A'::citext, 'a')) returns bool return x is not distinct from y;
    create function nothing() returns trigger language plpgsql as 'begin return null; end';
    create trigger moved after update on t for each row when (old.a is distinct from new.a or old.path is distinct from new.path)
        execute function nothing();
    create rule skip as on insert to u where new.a is not distinct from 'skip' do instead nothing;
    create policy hide on t using (a is distinct from 'q') with check (nullif(path, 'a') is not null);
    reset search_path
  steps:
    - r1: drop schema public, ext cascade
    - {gmonk: reverse-run r1}
    - {query: "select (select count(*) from joined), (select count(*) from kept), same('A', 'a')", rows: [[1, 1, true]]}
    - r2: alter table t drop a cascade
    - {gmonk: reverse-run r2}

- name: a default fills the rows inserted since by its own operator
  setup: *all
  steps:
    - r1: alter table t drop b cascade
    - other: insert into t (id, a, n) values (3, 'r', 3)
    - {gmonk: reverse-run r1, redo: false}

- name: an owner who is no superuser
  setup: |
    create extension citext; create table t(a citext check (a is distinct from 'X'), g bool generated always as (a is distinct from 'y') stored);
    create index on t (a) where a is distinct from 'z'; insert into t values ('Y'); alter table t owner to app
  steps:
    - r1: drop table t
    - {gmonk: reverse-run r1}

- name: the server makes a check again as a column's type is set back
  setup: create extension citext; create table t(n int, a citext); insert into t values (1, 'a')
  steps:
    - r1: alter table t alter n type bigint
    - other: alter table t add check (n > 5 or a is distinct from 'X')
    - {gmonk: reverse-run r1, redo: false}

- name: a view is replaced by the same text with another operator
  setup: create extension citext; create table t(a citext, b citext); create view v as select * from t join t s using (a, b)
  steps:
    - r1: set search_path = pg_catalog; create or replace view public.v as select * from public.t join public.t s using (a, b)
    - {gmonk: reverse-run r1}

- name: the operator has gone, and text's would stand in for it
  setup: |
    create domain code as text; create function loose(code, code) returns bool immutable return lower($1) = lower($2);
    create operator = (function = loose, leftarg = code, rightarg = code);
    create table t(a code, b code); create policy hide on t using (a is distinct from b)
  steps:
    - r1: drop policy hide on t
    - other: drop operator = (code, code)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: has since been dropped}

- name: another function would answer to the name
  setup: create function f(int) returns int immutable return 1; create view v as select f(1)
  steps:
    - r1: drop view v
    - other: drop function f; create function f(numeric) returns int immutable return 2
    - {gmonk: reverse-run r1, statuses: [blocked], reason: has since been dropped}

- name: a function in the operator's schema would capture a built-in name
  setup: create extension citext; create table t(a citext, n int[]); create policy hide on t using (a is distinct from 'x' and cardinality(n) > 0)
  steps:
    - r1: drop policy hide on t
    - other: create function cardinality(int[]) returns int return 1
    - {gmonk: reverse-run r1, statuses: [blocked], reason: would not mean what it meant, foreseen: false}

- name: a function that was made again as it was
  setup: create function f(int) returns int immutable return 1; create view v as select f(1)
  steps:
    - r1: drop view v
    - other: drop function f; create function f(int) returns int immutable return 1
    - {gmonk: reverse-run r1, compare: false}
    - {query: table v, rows: [[1]]}

- name: deleted rows are checked by the operators of their table's checks and indexes
  setup: |
    create schema ext; create extension ltree schema ext; set search_path = public, ext;
    create table t(id int primary key, a ltree, b ltree, g bool generated always as (a is distinct from b) stored, check (nullif(a, 'x') is not null));
    create unique index on t (id) where a is distinct from b; insert into t values (1, 'a', 'b'); reset search_path
  steps:
    - r1: delete from t
    - {gmonk: reverse-run r1}
