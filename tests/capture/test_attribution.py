"""Which run, action and op each write is journaled under."""

import psycopg
import pytest

ACTIONS = "select run_id, seq, label, changes from gmonk.actions order by committed_at, seq"
OPS = "select key ->> 'id', ops ->> 'n' from gmonk.changes where run_id = %s and table_name = 'public.t' order by 1"
UNCOMMENTED = """
select relname, attname from pg_attribute join pg_class c on c.oid = attrelid
where relnamespace = 'gmonk'::regnamespace and relname = any (%s) and col_description(attrelid, attnum) is null"""


def test_the_views_show_images_ops_and_statements(world):
    world.start().write("update t set n = n + %s, note = null where id = 1", "r1", [5])
    world.write("delete from t where id = 2")
    changes = "select run_id, seq, table_name, kind, key, before, after, ops from gmonk.changes order by pos"
    assert world.journal(changes) == [
        ("r1", 1, "public.t", "update", {"id": "1"}, {"id": "1", "n": "100", "note": "a"},
         {"id": "1", "n": "105", "note": None}, {"n": "additive", "note": "set"}),
        (None, None, "public.t", "delete", {"id": "2"}, {"id": "2", "n": "200", "note": "b"}, None, None),
    ]  # fmt: skip
    assert world.query("select statements, role, undone from gmonk.actions") == [
        (["update t set n = n + $1, note = null where id = 1"], "postgres", False)
    ]
    assert world.query("select run_id, actions, changes, state from gmonk.runs") == [("r1", 1, 1, "applied")]
    assert world.query(UNCOMMENTED, ["runs", "actions", "changes", "effects", "audit_log", "coverage"]) == []


def test_tags_steps_and_rollbacks(world):
    odd = "a 'run'\\ é\x01"
    with world.start().connect() as conn:
        conn.execute("set gmonk.run_id = 'r1'")
        conn.execute("select gmonk.step('a'); update t set n = 1; select gmonk.step('b'); delete from t where id = 3")
        conn.execute("begin; update t set n = 2; rollback; update t set n = 3 where false")
        conn.execute("begin; savepoint s; update t set n = 4; rollback to s; update t set n = 5 where id = 1; commit")
        conn.execute("update t set n = 6 where id = 1; reset gmonk.run_id; update t set n = 7")
        conn.execute("begin; set local gmonk.run_id = 'r2'; update t set n = 8; prepare transaction 'p'")
        conn.execute("commit prepared 'p'")
        conn.execute("select set_config('gmonk.run_id', %s, false)", [odd])
        with conn.cursor().copy("copy t from stdin") as copy:
            copy.write_row((4, 4, "d"))
    assert world.journal(ACTIONS) == [
        ("r1", 1, "a", 3), ("r1", 2, "b", 1), ("r1", 3, None, 1), ("r1", 4, None, 1),
        ("r2", 1, None, 2), (odd, 1, None, 1),
    ]  # fmt: skip
    assert world.query("select count(*) from gmonk.changes where run_id is null") == [(2,)]


def test_no_writer_joins_a_reversal_or_takes_too_long_an_id(world):
    world.start().write("update t set n = 0", "r1")
    reversal = world.gmonk("reverse-run", "r1").json["reversal"]
    world.write("update t set n = 1", reversal)
    assert [row[0] for row in world.journal(ACTIONS)] == ["r1", reversal, f"{reversal}+outsider"]
    with pytest.raises(psycopg.DatabaseError, match="the limit is 200"):
        world.write("update t set n = 1", "x" * 201)


def test_ops_are_read_inside_functions_triggers_and_long_strings(world):
    world.start("""
        create table t(id int primary key, n int); insert into t values (1, 0), (2, 0), (3, 0); create table u(id int);
        create function bump() returns trigger language plpgsql as $$ begin
            update t set n = n + 1 where id = new.id; return null; end $$;
        create trigger bump after insert on u for each row execute function bump();
        create function meddle() returns trigger language plpgsql as $$ begin new.n := new.n - 2; return new; end $$;
        create trigger meddle before update on t for each row when (new.id = 3) execute function meddle()""")
    adds, sets = "update t set n = n + 5 where id = 1", "update t set n = 9 where id = 2"
    stories = {
        "insert into u values (1)": {"1": "additive"},
        f"do $$ begin {adds}; {sets}; end $$": {"1": "additive", "2": "set"},
        f"{sets.replace('9', '8')}; /* {'x' * 2000} */ {adds}": {"1": "additive", "2": "set"},
        "insert into t values (1, 1) on conflict (id) do update set n = t.n + 1": {"1": "additive"},
        "update t set n = n + 5 where id > 1": {"2": "additive", "3": "set"},
    }
    for number, (statement, expected) in enumerate(stories.items()):
        world.write(statement, f"r{number}")
        assert dict(world.journal(OPS, f"r{number}")) == expected


def test_an_unchanged_large_value_is_stored_once(world):
    world.start("""create table t(id int primary key, n int, body text);
        insert into t select 1, 0, string_agg(md5(g::text), '') from generate_series(1, 5000) g""")
    for _ in range(3):
        world.write("update t set n = n + 1", "r1")
    lengths = "select length(before ->> 'body'), length(after ->> 'body') from gmonk.changes"
    assert world.journal(lengths) == [(160_000, 160_000)] * 3
    assert world.query("select count(*) from gmonk.large_value") == [(1,)]
    assert world.query("select max(length(before)) < 100 from gmonk.change") == [(True,)]
