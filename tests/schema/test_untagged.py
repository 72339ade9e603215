"""TRUNCATE and DDL outside any run: saved where that is cheap, never refused, and undone after `adopt`."""

from gmonk.inspect.adoption import adopt
from gmonk.inspect.untagged import Filters
from gmonk.journal.barrier import catch_up
from tests.schema.dumps import EVERYTHING, state_after_reset
from tests.schema.stories import CLEAR, Stage, same
from tests.support import SIMPLE

REBUILD = [
    "drop schema public cascade",
    "create schema public",
    "create table _migrations(id text primary key, done timestamptz)",
    "insert into _migrations values ('init')",
    """create type role as enum ('user', 'admin');
       create table t(id serial, email text not null, role role not null default 'user', primary key (id));
       create table post(id int generated always as identity, author int, title varchar(20), draft bool);
       create unique index t_email on t(email);
       alter table post add constraint post_author foreign key (author) references t on delete cascade""",
    "update _migrations set done = now()",
    "alter type role add value 'guest' before 'user'",
    "create schema audit; create table audit.log(who role default 'guest'); insert into audit.log default values",
    "insert into t(email) values ('a'), ('b'); insert into post(author, title) values (1, null)",
    "update post set title = 'x'; alter table post alter title set not null, add primary key (id)",
    "alter table post drop draft, add views int not null default 0; alter table post rename title to heading",
    "alter table post alter heading type text, alter views set default 1; comment on table post is 'posts'",
    "create view v as select * from post; drop index t_email; grant select on post to public",
]
ON_OLD_TABLES = [
    "truncate t",
    "drop table t",
    "alter table t drop note",
    "alter table t alter n type bool using n > 150",
    "alter table t add m serial unique, add check (n > 0)",
    "alter table t alter n set default 5, alter n set not null; alter table t alter n set default 6",
    "alter table t rename to u; alter table u rename n to m; create table t(id int)",
    "alter table t enable row level security; create policy p on t using (true); comment on column t.n is 'n'",
    "create table u as table t; drop table t; alter table u rename to t",
    "drop index concurrently i",
    "create index concurrently on t(note)",
    "create or replace view v as select 2 as one",
    "do $$ begin execute 'truncate t'; insert into t values (1, 0); execute 'drop view v'; end $$",
    "alter table p add x int default 1",
    "alter table p add unique (id)",
    "truncate p restart identity",
    "alter table p detach partition p1 concurrently",
    "drop table p1; create table p1 partition of p for values in (1, 2)",
]
OLD_TABLES = """
create index i on t(n); create view v as select 1 as one;
create table p(id int, n serial) partition by list (id); create table p1 partition of p for values in (1);
insert into p values (1)"""


def adopted(stage, run, statements):
    """Run the statements outside any run, each by itself, and adopt them all."""
    ((since,),) = stage.world.query("select clock_timestamp()")
    for statement in statements:
        stage.write(statement)
    with stage.world.connect() as conn:
        catch_up(conn)
        return adopt(conn, run, Filters(since), dry_run=False)


def test_statements_on_tables_that_were_there_are_adopted_and_undone(world):
    world.start("select")
    with Stage(world) as stage:
        for number, statement in enumerate(ON_OLD_TABLES):
            print(statement)
            stage.write(CLEAR + SIMPLE + OLD_TABLES)
            before = stage.look()
            adopted(stage, f"r{number}", [statement])
            after = stage.look()
            reversal = stage.take_back(f"r{number}", before)
            if "create table" in statement:
                stage.take_back(reversal, after)


def test_a_reset_and_rebuild_comes_back_whole(world):
    world.start(EVERYTHING)
    assert world.cli("install").code == 0 and world.gmonk("untagged").json["transactions"] == []
    dump = state_after_reset(world.dsn)
    with Stage(world) as stage:
        before = stage.look()
        assert len(adopted(stage, "oops", REBUILD)) == len(REBUILD)
        stage.take_back("oops", before)
        same(state_after_reset(world.dsn), dump)


def test_what_others_did_since_does_not_pass_for_the_adopted_statements_work(world):
    world.start()
    cases = [
        ("create table u(id int)", "alter table u alter id set default 1", "drift"),
        ("create table v(id int)", "alter table v add m int", "blocked"),
        ("create table w(id int)", "create view on_w as table w", "blocked"),
        ("create table x(id int)", "insert into x values (1)", "drift"),
        ("alter table t alter n set default 1", "alter table t alter n set default 2", "drift"),
        ("comment on table t is 'a'", "set gmonk.bytes_saved = 999999999; comment on table t is 'b'", "blocked"),
        ("create table y(id int)", "alter table y rename to z", "ready"),
    ]
    with Stage(world) as stage:
        for number, (own, later, status) in enumerate(cases):
            stage.write(own)
            ((xid,),) = world.query("select xid from gmonk.schema_change order by id desc limit 1")
            stage.write(later)
            with world.connect() as conn:
                catch_up(conn)
                adopt(conn, f"r{number}", Filters(xids=[xid]), dry_run=False)
            assert stage.reverse(f"r{number}")[0] == [status], own


def test_ddl_after_the_tag_is_cleared_is_no_part_of_the_run(world):
    world.start(f"{SIMPLE}; create table u(id int)")
    for ddl in ("drop table u", "alter table t alter n set default 1"):
        world.write(f"set local gmonk.run_id = 'r1'; update t set n = n + 1; set local gmonk.run_id = ''; {ddl}")
    assert world.journal("select e.kind from gmonk.event e, gmonk.action_at(pos)") == []
    assert world.gmonk("reverse-run", "r1").statuses == ["ready", "ready"]
