# NOT VALID constraints, and references whose parent has changed.
- name: rows that always broke a NOT VALID check return
  setup: |
    create domain small as int; create table t(id int primary key, n int, s small, note text); insert into t values (1, -1, 99, 'a');
    alter table t add check (n > 0) not valid; comment on constraint t_n_check on t is 'soon';
    alter domain small add check (value < 9) not valid
  steps:
    - r1: alter table t drop note
    - r1: truncate t
    - r1: drop table t
    - {gmonk: reverse-run r1}
    - {query: "select obj_description(oid), convalidated from pg_constraint where conname = 't_n_check'", rows: [[soon, false]]}

- name: and so under a check that partitions share, valid in the newer of them
  setup: |
    create table p(id int, n int) partition by list (id); create table a partition of p for values in (1); insert into p values (1, -1);
    alter table p add check (n > 0) not valid; create table b partition of p for values in (2)
  steps:
    - r1: truncate a
    - {gmonk: reverse-run r1}

- name: a NOT VALID NOT NULL
  since: 18
  setup: create table t(id int primary key, n int); insert into t values (1, null); alter table t add constraint given not null n not valid
  steps:
    - r1: truncate t
    - {gmonk: reverse-run r1}
    - r2: alter table t drop constraint given
    - other: insert into t values (2, null)
    - {gmonk: reverse-run r2, statuses: [blocked], reason: written since}

- name: a dropped NOT VALID check answers only for what was written since
  setup: create table t(id int primary key, n int); insert into t values (1, -1); alter table t add check (n > 0) not valid
  steps:
    - r1: alter table t drop constraint t_n_check
    - other: insert into t values (2, 2)
    - {gmonk: reverse-run r1}
    - r2: alter table t drop constraint t_n_check
    - other: update t set n = -2 where id = 2
    - {gmonk: reverse-run r2, statuses: [blocked], reason: written since}

- name: an old orphan returns, and a new one does not
  setup: &unvalidated |
    create table p(id int primary key); create table c(id int primary key, p int);
    insert into p values (1), (2); insert into c values (1, 1), (2, 77); alter table c add foreign key (p) references p not valid
  steps:
    - r1: truncate c
    - other: delete from p where id = 2
    - {gmonk: reverse-run r1}
    - r2: drop table c
    - other: delete from p
    - {gmonk: reverse-run r2, statuses: [blocked], reason: public.c (1) would refer}

- name: the parent of a dropped column under a NOT VALID key is truncated
  setup: *unvalidated
  steps:
    - r1: alter table c drop p
    - other: truncate p
    - {gmonk: reverse-run r1, statuses: [blocked], reason: would refer}

- name: an orphan is written while a NOT VALID key is away
  setup: *unvalidated
  steps:
    - r1: drop table p cascade
    - other: insert into c values (3, 2)
    - {gmonk: reverse-run r1}
    - r2: alter table c drop constraint c_p_fkey
    - other: insert into c values (4, 88)
    - {gmonk: reverse-run r2, statuses: [blocked], reason: public.c (88) would refer}

- name: a stranger has taken the key that truncated, dropped and partitioned rows refer to
  setup: &owners |
    create table person(org int, name text, mail text, primary key (org, name)); insert into person values (1, 'ann', 'a'), (1, 'bo', 'b');
    create table a(id int primary key, org int, name text, foreign key (org, name) references person);
    create table b(like a including all, foreign key (org, name) references person);
    create table c(like a including all, foreign key (org, name) references person);
    create table d(like a including all, foreign key (org, name) references person) partition by hash (id);
    create table d0 partition of d for values with (modulus 1, remainder 0);
    insert into a values (1, 1, 'ann'); insert into b table a; insert into c table a; insert into d table a
  steps:
    - r1: truncate a
    - r2: drop table b
    - r3: alter table c drop name
    - r4: drop table d0
    - other: update person set name = 'anna' where name = 'ann'
    - other: insert into person values (1, 'ann', 'stranger')
    - {gmonk: reverse-run r1, statuses: [blocked], reason: "public.a (1, ann) would refer"}
    - {gmonk: reverse-run r2 --force, statuses: [blocked], reason: another may have its key}
    - {gmonk: reverse-run r3, statuses: [blocked], reason: another may have its key}
    - {gmonk: reverse-run r4, statuses: [blocked], reason: another may have its key}

- name: other writes to the parent, and the run's own, are no obstacle
  setup: *owners
  steps:
    - r1: truncate a, d; drop table b; alter table c drop name
    - other: update person set mail = 'new'; delete from person where name = 'bo'; insert into person values (1, 'bo', 'z')
    - r1: delete from person where name = 'ann'; insert into person values (1, 'ann', 'mine')
    - {gmonk: reverse-run r1}

- name: another table has taken the parent's name
  setup: create table p(id int primary key); create table c(p int references p); insert into p values (1); insert into c values (1)
  steps:
    - r1: drop table c
    - other: drop table p; create table p(id int primary key); insert into p values (1)
    - {gmonk: reverse-run r1, statuses: [blocked], reason: another may have its key}
