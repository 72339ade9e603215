# Later statements that relied on a run's schema change, though they left its objects as they were.
- name: the same view again
  setup: &schema |
    create table t(id int primary key, n int); create view v as select id from t;
    create function f() returns trigger language plpgsql as 'begin return new; end';
    create trigger g before update on t for each row execute function f()
  steps:
    - r1: create or replace view v as select id from t where n > 0
    - other: create or replace view v as select id from t where n > 0
    - {gmonk: reverse-run r1, statuses: [drift], reason: set again}
    - {gmonk: reverse-run r1 --force, statuses: [drift], without: [1, 2]}

- name: the same default by another run
  setup: *schema
  steps:
    - r1: alter table t alter n set default 1
    - r2: alter table t alter column n set default 1
    - {gmonk: reverse-run r1, statuses: [drift], reason: set again}

- name: a trigger disabled twice
  setup: *schema
  steps:
    - r1: alter table t disable trigger g
    - other: alter table t disable trigger g
    - {gmonk: reverse-run r1, statuses: [drift], reason: set again}

- name: the run repeats itself, and another sets something else
  setup: *schema
  steps:
    - r1: alter table t alter n set not null
    - r1: alter table t alter n set not null
    - other: alter table t alter n set default 1
    - {gmonk: reverse-run r1}

- name: a later row took the default
  setup: *schema
  steps:
    - r1: alter table t alter n set default 1
    - other: insert into t values (1)
    - {gmonk: reverse-run r1, statuses: [drift], reason: taken the default}
    - other: delete from t; insert into t values (2, 2)
    - {gmonk: reverse-run r1}

- name: a type was changed while a view on the column was away
  setup: *schema
  steps:
    - r1: drop view v
    - r2: alter table t alter id type bigint
    - {gmonk: reverse-run r1, statuses: [drift], reason: type was changed}
    - {gmonk: reverse-run r2}
    - {gmonk: reverse-run r1}

- name: a row was deleted from the copy that took a table's name
  setup: create table t(id int); insert into t values (1)
  steps:
    - r1: alter table t rename to old; create table t as table old
    - other: delete from t
    - {gmonk: reverse-run r1, statuses: [drift], reason: was deleted}
