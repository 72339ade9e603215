"""What the catalog says of an object comes back with it, or the undo says that it cannot."""

from tests.schema.dumps import ROLE, state
from tests.schema.stories import Stage, same

SETUP = """
drop schema public;
create schema public;
create extension citext;
revoke execute on function citext_hash from public;
create type pair as (a int, b text);
create type span as range (subtype = int);
create domain given as int;
alter domain given set not null;
create function nothing() returns trigger language plpgsql as 'begin return null; end';
alter function nothing depends on extension citext;
create table t(id int generated always as identity primary key, s text not null, n int);
create index by_lower on t (n, lower(s));
alter index by_lower alter 2 set statistics 50;
create constraint trigger late after insert on t deferrable for each row execute function nothing();
revoke usage on type t from public;
create materialized view m with (toast.autovacuum_enabled = false) as select s from t;
alter materialized view m alter s set statistics 7, alter s set storage external, alter s set (n_distinct = 3);
create table p(id int, t int references t) partition by list (id);
create table p1 partition of p for values in (1);
create table p2 partition of p for values in (2);
create trigger each_row after insert on p for each row execute function nothing();
alter table p1 disable trigger each_row;
create index half_built on only p (t);
create index built on p1 (t);
alter index half_built attach partition built;
create table elder(n int);
insert into elder values (-1);
create table heir(n int constraint small check (n < 9)) inherits (elder);
alter table elder add constraint small check (n < 9), add constraint positive check (n > 0) not valid;
create table younger() inherits (elder);
comment on index t_pkey is 'key';
comment on column pair.b is 'second';
comment on type span_multirange is 'many';
comment on type t is 'row';
comment on constraint late on t is 'late';
comment on trigger each_row on p2 is 'copy';
comment on constraint p_t_fkey on p2 is 'copy';
"""
SINCE = {
    15: "alter sequence t_id_seq set unlogged;",
    17: "alter domain given rename constraint given_not_null to needed;",
    18: "comment on constraint t_s_not_null on t is 'needed'; alter index by_lower set (fillfactor = 50);",
}
# pg_dump leaves some of these out.
CATALOG = """
select concat_ws(' ', pg_describe_object(classoid, objoid, objsubid), description) from pg_description
where objoid >= 16384 and pg_describe_object(classoid, objoid, objsubid) !~ 'gmonk'
union all select concat_ws(' ', tgrelid::regclass, tgname, tgenabled) from pg_trigger where tgname !~ '^(gmonk|RI)_'
union all select concat_ws(' ', indexrelid::regclass, indisvalid, relispartition) from pg_index join pg_class c
on c.oid = indexrelid where relnamespace::regnamespace::text = 'public'
union all select concat_ws(' ', conrelid::regclass, conname, conislocal, convalidated) from pg_constraint
where connamespace::regnamespace::text = 'public'
union all select concat_ws(' ', typname, typacl) from pg_type where typname = 't' order by 1"""
STATEMENTS = [
    "drop schema public cascade",
    "alter index by_lower alter 2 set statistics 9; alter table p2 disable trigger each_row; "
    "alter table p1 enable trigger each_row; comment on index t_pkey is null; comment on column pair.a is 'first'; "
    "alter materialized view m alter s set storage extended; alter index built depends on extension citext",
    "alter table p enable always trigger each_row",
]
LABEL = "insert into pg_seclabel values ('t'::regclass, 'pg_class'::regclass, 2, 'masks', 'hidden')"


def test_attributes_beside_the_definitions_come_back(world):
    version = int(world.query("show server_version_num")[0][0]) // 10000
    world.start(ROLE.format("app") + SETUP + "".join(sql for since, sql in SINCE.items() if version >= since))
    dumped, catalog = state(world.dsn), world.query(CATALOG)
    with Stage(world) as stage:
        before = stage.look()
        for number, statement in enumerate(STATEMENTS):
            stage.write(statement, run=f"r{number}")
            stage.take_back(f"r{number}", before)
            same(world.query(CATALOG), catalog)
            same(state(world.dsn), dumped)


def test_a_security_label_that_cannot_be_set_again_blocks_the_undo(world):
    """No provider is loaded here, so the label is written straight into the catalog."""
    world.start().write(LABEL)
    world.write("alter table t drop n", "r1")
    for command in "reverse-plan", "reverse-run":
        answer = world.gmonk(command, "r1")
        assert answer.statuses == ["blocked"] and 'provider "masks" is not loaded' in answer.reasons


def test_a_catalog_column_that_gmonk_does_not_know_is_noticed(world):
    """attndims stands in for a column of a later version: no statement that gmonk writes would set it to 2."""
    world.start("create table flat(a int[]); create table deep(a int[][])")
    assert world.query("select gmonk.undescribed_columns()") == [(None,)]
    ((definition,),) = world.query("select pg_get_functiondef('gmonk.described_catalogs'::regproc)")
    world.write(definition.replace("attndims", ""))
    world.write("drop table flat", "r1")
    world.write("drop table deep", "r2")
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"]
    answer = world.gmonk("reverse-run", "r2")
    assert answer.statuses == ["blocked"] and "pg_attribute.attndims" in answer.reasons
