# Kinds of statement, table and value that everything.sql does not have.
- name: names that need quotes, or are those of gmonk's own SQL
  setup: >
    create schema "My Schema"; create table "My Schema"."Or.der" ("select" int primary key, "a""b" text, "%s" text, t int, k int,
    n int, cells text, tid text, l int, s int, r int, copy int);
    insert into "My Schema"."Or.der" values (1, 'x', '%', 1, 1, 1, 'c', 't', 1, 1, 1, 1)
  steps:
    - r1: alter table "My Schema"."Or.der" drop "a""b", drop "%s", drop cells, drop k
    - r1: ALTER TABLE IF EXISTS ONLY "My Schema" . "Or.der" ALTER COLUMN t SET DATA TYPE text
    - r1: TRUNCATE TABLE ONLY "My Schema"."Or.der"
    - r1: insert into "My Schema"."Or.der" values (1)
    - r1: Drop/**/Table"My Schema"."Or.der"RESTRICT;
    - gmonk: reverse-run r1

- name: values that text could lose
  setup: >
    create type pair as (a int, b text);
    create table t(id int primary key, f float4, d float8, n numeric, c char(4), v varchar(4), b bit varying, i inet, p pair, j jsonb,
                   r int4range, ts tsvector, a int[][], tz timetz, at timestamp(2), big text, y bytea, nm name, o regclass);
    insert into t values
      (1, 'NaN', '-0', 1.500, 'a', 'a  ', '101', '10.0.0.1', (null, null), 'null', 'empty', 'a:1', '{{1,2},{3,null}}', '01:02+03',
       'infinity', repeat(md5('x'), 9000), '\x00', 'n', 'pg_class'),
      (2, 1e-38, 0.1::float8 + 0.2, 'NaN', '', e'\x01\n', '', '::1/64', null, '{"a": 1.10}', '[1,3)', '', '{}', null, '0001-01-01 BC', '', '', '', null)
  steps:
    - r1: alter table t drop f, drop d, drop n, drop c, drop v, drop b, drop i, drop p, drop j, drop r, drop big
    - r1: truncate t
    - gmonk: reverse-run r1
    - r2: drop table t
    - gmonk: reverse-run r2

- name: a table with no columns, and one whose only column is dropped
  setup: create table a(); insert into a select from generate_series(1, 3); create table b as values (1), (1), (2)
  steps:
    - r1: truncate a; alter table b drop column1
    - r1: drop table a
    - gmonk: reverse-run r1

- name: changes of type
  setup: >
    create table t(id int primary key, a text, b timestamptz, c numeric(6, 2) default 1.5, d varchar(9), e float8, f jsonb, g text[], h bigint,
                   i text unique, j int check (j > 0), k timestamp);
    insert into t values (1, '007', '2020-01-01 12:00+00', 1.25, 'abc   ', 0.123456789, '{"a": 1}', '{a}', 5, 'I', 1, '2020-01-01 12:00:00.5');
    create index on t (a, b)
  steps:
    - r1: alter table t alter a type int using a::int
    - r1: alter table t alter b type date, alter c type numeric(6, 1), alter d type varchar(3), alter e type real
    - r1: alter table t alter f type text using f ->> 'a', alter g type text using g[1], alter h type int
    - r1: alter table t alter i type text collate "POSIX" using lower(i), alter j type numeric using j / 2.0
    - r1: alter table t alter k type timestamptz
    - r1: alter table t alter k type timestamptz(0)
    - r1: alter table t alter id type uuid using md5(id::text)::uuid
    - gmonk: reverse-run r1

- name: a key that is referenced changes type
  setup: >
    create table p(id serial primary key); create table c(id int generated always as identity primary key, p int references p);
    insert into p default values; insert into c (p) values (1)
  steps:
    - r1: alter table p alter id type bigint; alter sequence p_id_seq as bigint; alter table c alter p type bigint, alter id type bigint
    - r1: alter table c alter p type smallint using p + 0
    - r1: alter table p alter id type int using id * 1
    - gmonk: reverse-run r1

- name: a referenced key column is dropped
  setup: >
    create table p(id int primary key, name text); create table c(id int primary key, p int references p on delete cascade);
    insert into p values (1, 'a'), (2, 'a'); insert into c values (1, 1)
  steps:
    - r1: alter table p drop id cascade
    - gmonk: reverse-run r1

- name: a column is dropped and added again in one statement
  steps:
    - r1: alter table t drop n, add n text default 'new', drop note, add note int
    - gmonk: reverse-run r1

- name: a generated column and its source
  setup: create table t(id int primary key, n int, g int generated always as (n * 2) stored); insert into t values (1, 1); create index on t (g)
  steps:
    - r1: alter table t add h int generated always as (id + 1) stored
    - r1: alter table t drop n cascade
    - gmonk: reverse-run r1

- name: a generated column becomes a plain one
  setup: create table t(id int primary key, n int, g int generated always as (n * 2) stored); insert into t values (1, 1)
  steps:
    - r1: alter table t alter g drop expression
    - {gmonk: reverse-run r1, statuses: [blocked], reason: drop expression}

- name: a virtual generated column
  since: 18
  setup: create table t(id int primary key, n int, v int generated always as (n * 2) virtual); insert into t values (1, 1), (2, 2)
  steps:
    - r1: update t set n = n + 1; alter table t drop v; update t set n = n + 1
    - r1: alter table t add w int generated always as (n) virtual; delete from t where id = 1; truncate t; drop table t
    - gmonk: reverse-run r1

- name: a table in a publication that lists its columns
  since: 15
  setup: >
    create table t(id int primary key, n int, note text); insert into t values (1, 1, 'a'), (2, 2, 'b');
    create publication theirs for table t (id, n) where (id > 0)
  steps:
    - r1: update t set n = n + 1; alter table t drop note; delete from t where id = 1
    - r1: truncate t
    - r1: drop table t
    - gmonk: reverse-run r1
    - other: update t set note = 'x'

- name: a table in a publication of everything
  setup: create table t(n int); insert into t values (1)
  steps:
    - other: create publication theirs for all tables
    - r1: update t set n = 2; alter table t add m int default 1; update t set m = 2; alter table t drop n; drop table t
    - gmonk: reverse-run r1

- name: constraints of newer servers
  since: 18
  setup: >
    create table p(id int primary key); create table t(id int constraint named not null, u int, unique nulls not distinct (u),
    p int references p not enforced, check (id > 5) not enforced, r int4range, k int4range, primary key (k, r without overlaps));
    insert into t values (1, null, 9, '[1,2)', '[1,2)')
  steps:
    - r1: alter table t drop constraint named
    - r1: truncate t
    - r1: drop table t
    - gmonk: reverse-run r1

- name: constraints are validated and made deferrable
  setup: >
    create table p(id int primary key, parent int); insert into p values (1, 1);
    alter table p add constraint f foreign key (parent) references p not valid, add constraint c check (id > 0) not valid;
    create unique index u on p (parent)
  steps:
    - r1: alter table p validate constraint f, validate constraint c
    - r1: alter table p alter constraint f deferrable initially deferred
    - r1: alter table p add constraint uq unique using index u
    - gmonk: reverse-run r1

- name: tables that refer to each other and to themselves
  setup: >
    create table a(id int primary key, b int, a int references a); create table b(id int primary key, a int references a);
    alter table a add foreign key (b) references b; insert into a values (2, null, null), (1, null, 2); insert into b values (1, 1);
    update a set b = 1
  steps:
    - r1: truncate a, b
    - gmonk: reverse-run r1
    - r2: drop table a, b
    - gmonk: reverse-run r2

- name: an extension goes with the schema
  setup: >
    create extension citext; create table t(id int primary key, email citext unique); insert into t values (1, 'Ab');
    create extension pg_trgm; create extension hstore; create extension btree_gist; create extension pgcrypto;
    create index on t using gin ((email::text) gin_trgm_ops)
  steps:
    - r1: drop schema public cascade; create schema public
    - gmonk: reverse-run r1
    - r2: drop extension citext cascade
    - gmonk: reverse-run r2

- name: a function finds its helper by the search path
  setup: >
    create function helper(int) returns int language sql immutable as 'select $1';
    create function f(int) returns int language plpgsql immutable as 'begin return helper($1); end';
    create table t(id int primary key check (f(id) > 0), g int generated always as (f(id)) stored); insert into t values (1)
  steps:
    - r1: truncate t
    - gmonk: reverse-run r1
    - r2: drop schema public cascade
    - gmonk: reverse-run r2

- name: views on views, with triggers and a materialized one
  setup: >
    create table t(id int primary key, n int); insert into t values (1, 1); create view a as select * from t; create view b as select n from a;
    create function f() returns trigger language plpgsql as 'begin return new; end';
    create trigger i instead of insert on b for each row execute function f(); alter view b alter n set default 1;
    create constraint trigger c after insert on t deferrable initially deferred for each row execute function f();
    create trigger s after update on t referencing new table as x execute function f();
    create materialized view m as table b; create recursive view r(n) as values (1) union select n from r
  steps:
    - r1: alter view a rename n to m; drop view r
    - r1: alter table t drop n cascade
    - r1: drop table t cascade
    - gmonk: reverse-run r1

- name: a materialized view is made, and another dropped
  setup: create table t as select 1 n; create materialized view m as table t
  steps:
    - r1: update t set n = 2; create materialized view k as table t; drop materialized view m
    - gmonk: reverse-run r1

- name: a table and its schema belong to a plain role
  setup: >
    create schema mine authorization app; set role app; create table mine.t(id serial primary key, n int not null);
    insert into mine.t (n) values (1); alter table mine.t enable row level security, force row level security;
    create function mine.f(int) returns int language sql immutable return $1; create table mine.u(id int primary key, t int references mine.t);
    create index on mine.u (mine.f(id)); insert into mine.u values (1, 1); reset role
  steps:
    - r1: set role app; alter table mine.t alter n type bigint; alter table mine.t drop n; truncate mine.u; insert into mine.u values (1)
    - r1: set role app; drop schema mine cascade
    - gmonk: reverse-run r1

- name: default privileges do not reach what comes back
  setup: create table t as select 1 n; alter default privileges in schema public grant all on tables to app
  steps:
    - r1: drop table t; create table u(n int)
    - gmonk: reverse-run r1

- name: inheritance
  setup: create table p(id int, n int); create table c(m int) inherits (p); insert into p values (1, 1); insert into c values (2, 2, 2)
  steps:
    - r1: alter table p rename n to k; alter table p alter k type text; alter table p add x int default 1
    - r1: create table d() inherits (c); insert into d values (3); truncate p
    - r1: drop table c cascade
    - gmonk: reverse-run r1

- name: columns of a partitioned table change, and one partition has them in another order
  setup: >
    create table p(id int primary key, a text not null, b numeric default 1.5) partition by range (id);
    create table x partition of p for values from (0) to (10); create table y(b numeric, a text not null, id int not null);
    alter table p attach partition y default; insert into p values (1, 'a', 1.25), (11, 'b', 2.75)
  steps:
    - r1: alter table p alter b type int; alter table p drop a; update p set b = b + 1
    - r1: truncate y
    - gmonk: reverse-run r1

- name: a prepared transaction
  steps:
    - r1: begin; truncate t; drop table t; prepare transaction 'dropping'
    - other: commit prepared 'dropping'
    - {gmonk: reverse-run r1, without: [1, 2]}

- name: a session that the server has given odd settings
  steps:
    - r1: >
        set search_path = ''; set standard_conforming_strings = off; set quote_all_identifiers = on;
        create table public.u(id serial primary key); truncate public.t; drop table public.t
    - gmonk: reverse-run r1

- name: a temporary table has the name of a real one
  steps:
    - r1: create temp table t(n int); drop table t; create temp table u as table t; drop table t
    - gmonk: reverse-run r1

- name: a table is made by a query that also writes
  steps:
    - r1: create table gone as with d as (delete from t returning *) select * from d
    - gmonk: reverse-run r1

- name: a table is made by a prepared statement
  steps:
    - r1: prepare q as table t; create table u as execute q
    - gmonk: reverse-run r1

- name: a sequence goes on from where it was
  setup: >
    create table t(id int generated by default as identity primary key, s bigserial); insert into t default values;
    insert into t default values; delete from t where id = 2
  steps:
    - r1: alter table t drop s
    - r1: drop table t
    - gmonk: reverse-run r1
    - {query: "insert into t default values returning id, s", rows: [[3, 3]]}

- name: maintenance is no action
  steps:
    - r1: vacuum full t
    - r1: analyze t; reindex table t; alter table t set without cluster
    - r1: reindex table concurrently t
    - r1: update t set n = 0
    - {gmonk: reverse-run r1, without: [4]}

- name: an index is rebuilt after the run made it
  steps:
    - r1: create index i on t (n)
    - other: reindex index concurrently i
    - {gmonk: reverse-run r1, statuses: [blocked], reason: made anew}

- name: an index is rebuilt by the run's own change of type
  steps:
    - r1: create index i on t (n); alter table t add constraint c check (n > 0)
    - r1: alter table t alter n type bigint; alter table t alter n type numeric(9, 1)
    - gmonk: reverse-run r1

- name: a function with overloads
  setup: create function f(int) returns int language sql return 1; create function f(text) returns int language sql return 2
  steps:
    - r1: drop function f(int); alter function f(text) security definer set search_path = '' cost 5
    - r1: create or replace function f(bool) returns int language sql return 3; alter function f(text) rename to g
    - gmonk: reverse-run r1

- name: a domain and a composite type change
  setup: >
    create domain d as int; create type c as (a int); create table t(id int primary key, d d, c c); insert into t values (1, 1, row(1))
  steps:
    - r1: alter domain d set default 1; alter domain d set not null; alter domain d add check (value > 0); alter domain d rename to e
    - r1: drop type c cascade; drop domain e cascade
    - gmonk: reverse-run r1

- name: a partition's copy of an ALWAYS trigger does not fire as its rows return
  setup: |
    create table p(id int) partition by list (id); create table a partition of p default; insert into p values (1);
    create table log(id int);
    create function note() returns trigger language plpgsql as 'begin insert into public.log values (new.id); return null; end';
    create trigger noted after insert on p for each row execute function note(); alter table p enable always trigger noted
  steps:
    - r1: truncate p
    - gmonk: reverse-run r1
