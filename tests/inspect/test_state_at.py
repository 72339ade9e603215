import psycopg
import pytest
from psycopg.types.json import Jsonb

from gmonk.inspect.state_at import hurrying_daemon
from tests.graph.stories import play

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def state(world, run, seq, table=None, **key):
    """Each row's values in the order of its columns' names, None if it was absent, or why it is unknown."""
    named = Jsonb(key) if key else None
    with hurrying_daemon(world.dsn):
        rows = world.journal("select * from gmonk.state_at(%s, %s, %s, %s)", run, seq, table, named)
    return [why or (row and ",".join(str(row[name]) for name in sorted(row))) for _, _, row, why in rows]


def test_every_moment_of_a_run_is_as_it_was_seen_then(world):
    world.start(
        """create table t(id int primary key deferrable, n int, note text);
           insert into t values (1, 1, 'a'), (2, 2, repeat('x', 500)), (3, 3, E'\\x01');
           create table bag(n int); insert into bag values (1), (1), (2);
           create table part(id int primary key, n int) partition by range (id);
           create table part1 partition of part for values from (0) to (10);
           create table part2 partition of part for values from (10) to (20); insert into part values (1, 1)"""
    )
    steps = [
        "update t set n = n + 1; update bag set n = n; update part set n = 2",
        "!update t set id = 9 where id = 3",
        "update t set id = id + 1 where id < 3",
        "!update t set note = null where id = 2",
        "insert into bag values (1); update part set id = 11",
        "alter table t rename note to remark; alter table t add extra int default 7",
        "delete from t where id = 2; update bag set n = 3 where n = 1",
        "alter table t drop n",
        "alter table t alter extra type text using extra || '!'",
        "alter table t rename to u; update u set remark = 'z' where id = 9",
        "truncate u, bag",
        "create table fresh(id int primary key); insert into fresh values (1); insert into u values (3)",
        "drop table fresh",
        "delete from part",
    ]
    tables = "select oid::regclass::text from pg_class where relnamespace = 'public'::regnamespace and relkind = 'r'"
    seen = []
    for step in steps:
        if not step.startswith("!"):
            text = "select (select jsonb_object_agg(key, value) from jsonb_each_text(to_jsonb(r))) from {} r".format
            seen.append([(f"public.{t}", row) for (t,) in world.query(tables) for (row,) in world.query(text(t))])
        play(world, "r1", [step])
    for seq, rows in enumerate(seen, 1):
        found = world.journal('select table_name, "row", unknown from gmonk.state_at(%s, %s)', "r1", seq)
        assert [why for *_, why in found if why] == [], seq
        assert sorted((row[:2] for row in found if row[1]), key=repr) == sorted(rows, key=repr), seq

    assert state(world, "r1", 2, "u", id=9) == ["9,4,\x01"]
    assert [state(world, "r1", seq, "part", id=11) for seq in (3, 4)] == [[None], ["11,2"]]
    assert state(world, "r1", 4, "bag", n=1) == ["1", "1", "1"]
    history = world.query("select seq, kind, key ->> 'id' from gmonk.history('u', 9)")
    assert history == [(1, "update", "3"), (None, "update", "3"), (8, "update", "9")]
    assert world.query("select kind from gmonk.history('part', '{\"id\": 11}')") == [("insert",), ("delete",)]


def test_keys_as_people_type_them_and_errors_that_list_what_exists(world):
    world.start(
        f"""create table "Odd T"(a uuid, b numeric(5, 2), c numeric, d date, n int, primary key (a, b, c, d));
            insert into "Odd T" values ('{UUID}', 1.5, 2.50, '2020-01-02', 0);
            create table t(id int primary key, n int); insert into t values (1, 1), (2, 2)"""
    )
    play(world, "r1", ['update "Odd T" set n = 1', "update t set n = 5 where id = 1"])
    key = {"a": UUID.upper(), "b": "1.5", "c": "2.5", "d": "Jan 2, 2020"}
    for name in ("Odd T", 'PUBLIC."Odd T"'):
        assert state(world, "r1", 1, name, **key) == [f"{UUID},1.50,2.50,2020-01-02,0"]
    assert len(world.query("select from gmonk.history('Odd T', %s)", Jsonb(key))) == 1

    # Only the live table knows a row that nobody has written.
    untouched = world.gmonk("state-at", "r1", 1, "--table", "T", "--key", "id=02")
    assert untouched.json["rows"] == [
        {"table": "public.t", "key": {"id": "2"}, "row": {"id": "2", "n": "2"}, "unknown": None}
    ]
    assert "did not exist" in world.cli("state-at", "r1", 1, "--table", "t", "--key", "id=3").stdout
    assert world.cli("state-at", "r1", 1, "--key", "id").code == 2
    wrong = world.cli("state-at", "r1", 1, "--table", "nope")
    assert wrong.code == 1 and 'public."Odd T", public.t' in wrong.stderr
    for arguments, named, message in [
        (("r9", 1), {}, "The latest are: r1"),
        (("r1", 3), {}, "actions 1 to 2"),
        (("r1", 1), {"id": "1"}, "needs a table.*public.t"),
        (("r1", 1, "t"), {"n": "1"}, "named by: id"),
        (("r1", 1, "Odd T"), {"a": UUID}, "all of: a, b, c, d"),
        (("r1", 1, "t"), {"id": "1'; --"}, "not a value of public.t.id"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            state(world, *arguments, **named)


def test_it_says_what_it_cannot_know(world):
    world.start(
        "create table t(id int primary key, n int); insert into t values (1, 1), (2, 2);"
        + "".join(f"create table {name} (like t including all); insert into {name} table t;" for name in "uvwx")
    )
    steps = [
        "update t set n = 5 where id = 1",
        "update t set n = 6 where id = 1",
        "!truncate t; alter table u alter n type text using n || 'x'; alter table v set unlogged; drop table w",
        "!create table late(id int primary key)",
        "insert into late values (1); update u set n = 'y'",
    ]
    play(world, "r1", steps)
    assert state(world, "r1", 2, "t") == ["1,5"]
    assert state(world, "r1", 3, "t") == [None]
    for table, why in {"t": "truncated", "u": "not n: a column was rewritten", "v": "gap", "w": "dropped"}.items():
        assert why in state(world, "r1", 1, table, id=2)[0]
    unknown = world.gmonk("state-at", "r1", 1, "--table", "late")
    assert unknown.code == 3 and unknown.json["rows"][0]["unknown"] == "the table was not covered at that time"

    role = f"reader_{world.query('select current_database()')[0][0]}"
    world.write(f"create role {role} login in role gmonk_reader")
    with world.connect(user=role) as reader:
        assert len(reader.execute("select from gmonk.state_at('r1', 3)").fetchall()) == 4
        assert len(reader.execute("select from gmonk.history('t', '1')").fetchall()) == 2
        assert "may not read" in reader.execute("select unknown from gmonk.state_at('r1', 1, 'x', '2')").fetchone()[0]

    play(world, "r2", ["update x set n = 3 where id = 1", "!update x set n = n + 1", "update x set n = 9"])
    world.journal("select")
    world.write("""update gmonk.config set settings = jsonb_set(settings, '{retention}', '{"untagged_hours": 0}')""")
    assert world.gmonk("prune").json["changes"] == 1
    assert state(world, "r2", 1, "x") == ["1,1", "its history around that time has been pruned"]
    assert state(world, "r2", 2, "x") == ["1,4", "2,3"]
