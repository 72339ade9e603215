from psycopg.conninfo import make_conninfo

from gmonk.settings import Exclude, Settings
from tests.graph.stories import play

TYPES = """
select attname, format_type(atttypid, atttypmod) from pg_attribute
where attrelid = %s::regclass and attnum > 0 and not attisdropped"""
GRANTS = """
select grantee::regrole::text, privilege_type from pg_class, aclexplode(relacl)
where relname = 'old' and grantee <> relowner"""


def rows(world, table):
    return sorted(row for (row,) in world.query(f"select r::text from {table} r"))


def test_old_rows_come_back_with_their_types(world):
    world.start(
        """create type mood as enum ('ok', 'sad'); create type pair as (a int, b text); create type gone as enum ('x');
           create domain positive as int not null check (value > 0);
           create table t(id positive primary key, "100% odd" varchar(5), price numeric(6, 2), doc jsonb, raw json,
                          tags text[], docs jsonb[], m mood, p pair, b bytea, at timestamptz, c char(3), ns positive[]);
           insert into t select i, 'a''b', i / 3.0, '{"a": [1, null]}', '"s"', '{"x,y",NULL}', array['"s"'::jsonb],
                                'sad', (1, 'z z')::pair, '\\x0001', now(), 'a', '{1}'
           from generate_series(1, 300) i;
           update t set doc = 'null', raw = null, "100% odd" = E'\\x01' where id = 2;
           create table bag(n int, g gone); insert into bag values (1, 'x'), (1, 'x'), (null, null);
           create table part(id int primary key, m mood) partition by range (id);
           create table part1 partition of part for values from (0) to (10);
           create table part2 partition of part for values from (10) to (20);
           insert into part values (1, 'ok'), (11, 'sad')"""
    )
    before = {table: rows(world, table) for table in ("t", "bag", "part")}
    steps = [
        "update t set price = 0 where id < 100; delete from t where id between 100 and 200",
        "insert into t (id) values (999)",
        "truncate t, part",
        "drop table bag; drop type gone",
    ]
    play(world, "it's 100%", steps)
    for table, as_text in ("t", ["ns"]), ("bag", ["g"]), ("part", []):
        made = world.gmonk("state-at", "it's 100%", 1, "--table", table, "--into", f"Old_{table}")
        assert (made.code, made.json["into"], made.json["text_columns"]) == (0, f"public.old_{table}", as_text)
        assert rows(world, f"old_{table}") == before[table] and made.json["rows"] == len(before[table])
    assert dict(world.query(TYPES, "old_t")) == dict(world.query(TYPES, "t")) | {"id": "integer", "ns": "text"}
    assert world.journal("select count(*) from gmonk.changes where table_name ~ 'old_'") == [(0,)]
    assert world.query("select from gmonk.saved_copy where gmonk.table_name(relation) ~ 'old_'") == []

    world.write("alter type mood rename value 'sad' to 'blue'")
    renamed = world.cli("state-at", "it's 100%", 1, "--table", "part", "--into", '"Part 2"')
    assert "are text, since their own types cannot be used: m." in renamed.stdout
    assert rows(world, '"Part 2"') == before["part"]

    for arguments, code, message in [
        (("--table", "part", "--into", "old_t"), 1, "public.old_t already exists"),
        (("--into", "x"), 2, "give --table"),
        (("--table", "t", "--into", "x; drop table t"), 2, "a table's name"),
        (("--table", "t", "--into", "x" * 64), 2, "63 bytes"),
        (("--table", "t", "--into", "gmonk.x"), 2, "a schema of your own"),
        (("--table", "t", "--into", "nope.x"), 1, "Schema nope does not exist"),
    ]:
        refused = world.cli("state-at", "it's 100%", 1, *arguments)
        assert refused.code == code and message in refused.stderr, refused.stderr
    assert len(rows(world, "old_t")) == 300


def test_it_is_private_and_marks_what_is_not_known(world):
    reader, app, backup = (
        f"{name}_{world.query('select current_database()')[0][0]}" for name in ("reader", "app", "dump")
    )
    world.start(
        f"""create table t(id int primary key, n int, note text, secret text);
            insert into t values (1, 1, 'a', 's'), (2, 2, 'b', 's'), (3, 3, 'c', 's');
            create role {app}; create role {backup}; grant select on t to {backup}""",
        Settings(exclude=Exclude(columns=["public.t.secret"])),
    )
    world.write(
        f"""create role {reader} login in role gmonk_reader; create schema {reader} authorization {reader};
            revoke create on schema public from public;
            alter default privileges for role {reader} grant all on tables to public, {app}, {backup}"""
    )
    play(world, "r1", ["update t set n = 0 where id = 1", "alter table t drop note"])
    as_reader = ("--dsn", make_conninfo(world.dsn, user=reader))
    assert "does not let role" in world.cli("state-at", "r1", 1, "--into", "public.old", *as_reader).stderr

    # The rest of rows 2 and 3 is only in the live table, which this role may not read.
    made = world.gmonk("state-at", "r1", 1, "--into", "old", *as_reader)
    assert (made.code, made.json["into"], made.json["unknown"]) == (3, f"{reader}.old", 2)
    found = world.query(f"select id, n, note, gmonk_unknown ~ 'not n: .*may not read' from {reader}.old")
    assert found == [(1, 1, "a", None), (2, None, "b", True), (3, None, "c", True)]
    assert world.query(GRANTS) == [(backup, "SELECT")] and made.json["readers"] == [backup]

    assert world.cli("state-at", "r1", 1, "--into", "whole").code == 0
    assert rows(world, "whole") == ["(1,1,a)", "(2,2,b)", "(3,3,c)"]
