"""Histories that once went wrong. `make histories` prints each new one in this form."""

from tests.histories.model import Excise, History, Redo, Repair, Sql, Undo, UndoPart, Write

ITEM = "create table item(id int primary key, n int, tier text)"
DERIVE = (
    "create function derive() returns trigger language plpgsql as"
    " $$ begin new.tier := case when new.n > 100 then 'high' else 'low' end; return new; end $$;"
    " create trigger derive before update on item for each row execute function derive()"
)


def test_a_later_increment_derives_the_same_tier_again(check):
    check(History(
        schema=(ITEM, DERIVE),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("update item set n = n + 10 where id = 1"),)),
            Write(None, (Sql("update item set n = n + 10 where id = 1"),)),
            Undo("r1"),
        ),
    ))  # fmt: skip


def test_an_increment_by_a_sql_function_commutes(check):
    check(History(
        schema=(ITEM,),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("update item set n = n + 10 where id = 1"),)),
            Write(None, (Sql("select add(50)"),)),
            Undo("r1"),
        ),
        routines=("create function add(x int) returns void language sql as 'update item set n = n + x where id = 1'",),
        commutes=True,
    ))  # fmt: skip


def test_a_parent_key_changes_hands_while_foreign_keys_are_in_force(check):
    tally = check(History(
        schema=(
            "create table team(id int primary key)",
            "create table item(id int primary key, team int references team on update cascade on delete cascade)",
        ),
        rows="insert into team values (1), (2); insert into item values (3, 2)",
        steps=(
            Write("r1", (
                Sql("insert into item values (4, 2)"),
                Sql("update team set id = 3 where id = 2"),
                Sql("insert into team values (2)"),
            )),
            Undo("r1"),
        ),
        superuser=False,
    ))  # fmt: skip
    assert tally["undone"] == 1


def test_a_view_that_the_undo_has_restored_is_still_read_as_it_was(check):
    tally = check(History(
        schema=(ITEM,),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("update item set tier = 'high' where id = 1"),)),
            Write(None, (Sql("update large set n = n + 1 where id = 1"),)),
            Write("r1", (Sql("create or replace view large as select * from item"),)),
            Undo("r1"),
        ),
        routines=("create view large as select * from item where id < 5",),
    ))  # fmt: skip
    assert tally["undone"] == 2


def test_an_undo_is_taken_back_after_an_older_write_was_undone(check):
    check(History(
        schema=(ITEM,),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("update item set n = n + 10 where id = 1"),)),
            Write("r2", (Sql("update item set tier = 'high' where id = 1"),)),
            Write("r2", (Sql("update item set n = n + 5 where id = 1"),)),
            Excise("r1", 1),
            Excise("r2", 1),
            Redo(back=1),
        ),
        commutes=True,
    ))  # fmt: skip


def test_a_redo_hides_no_later_reader(check):
    tally = check(History(
        schema=(ITEM,),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("update item set tier = 'high' where id = 1"),)),
            Undo("r1"),
            Redo(),
            Write(None, (Sql("update item set n = 0 where tier = 'high'"),)),
            Undo("r1"),
        ),
    ))  # fmt: skip
    assert tally["undone"] == 1


def test_a_redo_is_no_reader_of_the_write_that_it_restores(check):
    tally = check(History(
        schema=("create table item(id int primary key, n int, doc jsonb)",),
        rows="""insert into item values (1, 100, '{"a": 0}')""",
        steps=(
            Write("r1", (Sql("update item set doc = jsonb_set(doc, '{a}', to_jsonb((doc ->> 'a')::int + 1))"),)),
            Undo("r1"),
            Redo(),
            Write(None, (Sql("update item set n = 0 where id = 1"),)),
            Undo("r1"),
        ),
    ))  # fmt: skip
    assert tally["undone"] == 2


def test_an_insert_is_not_replayed_onto_a_taken_key_that_a_later_delete_frees(check):
    tally = check(History(
        schema=(ITEM,),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("truncate item"),)),
            Write("r1", (Sql("insert into item values (1, 5, 'new')"),)),
            Write("r1", (Sql("delete from item where id = 1"),)),
            Repair("r1", 1),
        ),
    ))  # fmt: skip
    assert not tally["replayed"]


def test_another_run_has_counted_the_rows_that_a_truncate_left(check):
    tally = check(History(
        schema=(ITEM, "create table team(id int primary key, total int)"),
        rows="insert into item values (1, 100, 'low'); insert into team values (1, 7)",
        steps=(
            Write("r1", (Sql("truncate item"),)),
            Write("r2", (Sql("update team set total = (select count(*) from item) where id = 1"),)),
            Undo("r1"),
        ),
    ))  # fmt: skip
    assert (tally["judged"], tally["ready"]) == (1, 0)


def test_a_column_is_undone_alone_in_a_table_with_a_generated_one(check):
    check(History(
        schema=(ITEM, "alter table item add twice int generated always as (n * 2) stored"),
        rows="insert into item values (1, 100, 'low')",
        steps=(
            Write("r1", (Sql("update item set tier = 'high', n = n - 5"),)),
            UndoPart("r1", table="item", column="n"),
        ),
    ))  # fmt: skip
