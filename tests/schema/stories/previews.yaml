# A preview foresees what the undo of a schema change, or of the writes before it, will refuse.
- name: truncated rows whose parent has a new key
  setup: &family |
    create table p(id int primary key); insert into p values (1), (2);
    create table c(id int primary key, p int references p on update cascade, n int) partition by range (id);
    create table low partition of c for values from (0) to (3); create table high partition of c default;
    insert into c values (1, 1, 0), (3, 2, 5)
  steps:
    - r1: truncate c
    - other: update p set id = 3 where id = 1
    - {gmonk: reverse-run r1, statuses: [blocked]}

- name: truncated rows that a newer index cannot hold
  setup: *family
  steps:
    - r1: truncate c
    - other: create index on c ((1000 / n))
    - {gmonk: reverse-run r1, statuses: [blocked], reason: division by zero}

- name: truncated rows that break only the run's own newer check
  setup: *family
  steps:
    - r1: truncate c
    - r1: alter table c add check (n > 0)
    - other: insert into p values (4)
    - {gmonk: reverse-run r1, without: [1, 2]}

- name: a dropped index that a newer row makes raise
  setup: &indexed |
    create table t(id int primary key, n int, name text); insert into t values (1, 5, 'a'), (2, 6, 'b');
    create index inverse on t ((1000 / n)); create unique index folded on t (lower(name)) where id < 9
  steps:
    - r1: drop index inverse
    - other: update t set n = 0
    - {gmonk: reverse-run r1, statuses: [blocked]}

- name: a dropped unique index on an expression
  setup: *indexed
  steps:
    - r1: drop index folded
    - other: insert into t values (3, 1, 'A')
    - {gmonk: reverse-run r1, statuses: [blocked]}

- name: a deleted row behind a schema change has lost its parent
  setup: *family
  steps:
    - r1: delete from c where id = 1
    - r1: alter table c add extra int
    - other: delete from p where id = 1
    - {gmonk: reverse-run r1, statuses: [blocked, ready], without: [2]}

- name: an old value breaks only the rules that the run added later
  setup: *family
  steps:
    - r1: update c set n = 7
    - r1: create index on c ((1000 / n))
    - r1: alter table c add check (n > 0), add extra int not null default 1
    - {gmonk: reverse-run r1}

- name: the run itself put another table in the name
  setup: *indexed
  steps:
    - r1: delete from t where id = 1
    - r1: alter table t rename to old; create table t as table old
    - {gmonk: reverse-run r1}

- name: the old key of a row behind a schema change is taken
  setup: *indexed
  steps:
    - r1: update t set id = 4 where id = 1
    - r1: alter table t drop name
    - other: insert into t values (1, 1)
    - {gmonk: reverse-run r1, statuses: [drift, ready], compare: false, without: [2]}

- name: an index returns to rows that both the run and another have written
  setup: *indexed
  steps:
    - r1: drop index inverse; update t set n = 0 where id = 1
    - other: update t set n = 7 where id = 2
    - {gmonk: reverse-run r1}
    - r2: drop index inverse; update t set n = 0 where id = 1
    - other: update t set n = 0 where id = 2
    - {gmonk: reverse-run r2, statuses: [blocked]}
