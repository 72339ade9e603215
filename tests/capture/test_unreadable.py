"""A statement that cannot be analysed is unknown. It stops neither capture nor an undo."""

from gmonk.analysis import query, reading, shape, template, triggers
from gmonk.database import connect
from gmonk.journal.reader import open_journal
from gmonk.ops import additive
from tests.operations.watching import log_of
from tests.support import SIMPLE

SETUP = f"""{SIMPLE}
create function run(statement text) returns void language plpgsql as 'begin execute statement; end';
create table odd(id int primary key, at timestamptz, day date, n numeric, doc jsonb);
insert into odd values (1, 'infinity', '4713-01-01 BC', 1, '{{}}')"""
UPDATE = "update t set n = n + 1 where id = 1"
DEEP = "[" * 3000 + "]" * 3000


def assert_undone(world, actions):
    assert world.journal("select count(*) from gmonk.event where kind = 'gap'") == [(0,)]
    for command in "show r1", "show r1 1", "deps r1":
        assert world.cli(*command.split()).stderr == ""
    answer = world.gmonk("reverse-run", "r1")
    assert (len(answer.applied), world.snapshot()) == (actions, world.initial), answer.reasons
    assert '"error"' not in log_of(world)


def test_statements_that_look_like_call_stacks(world):
    world.start(SETUP)
    lines = ["PL/pgSQL " * 5000 + "a" * 45_000, 'SQL function "' + '" ' * 40_000 + "1 2", "SQL function " * 7000]
    for line in lines:
        world.write("select run(%s)", "r1", [f"{UPDATE} /*\n{line}\n*/"])
    assert_undone(world, len(lines))


def test_statements_and_values_beyond_pythons_limits(world):
    world.start(SETUP)
    statements = [
        *(f"update t set n = n {' + 1' * terms} where id = 1" for terms in (150, 300, 450, 2000)),
        *(f"{UPDATE} and {'(select ' * depth} true {')' * depth}" for depth in (60, 120, 400)),
        *(f"update t set n = {'case when id = 1 then ' * d} n + 1 {' end' * d} where id = 1" for d in (100, 240)),
        "update odd set at = '294276-12-31', day = day + 1",
        f"update odd set n = n + 1{'0' * 5000}",
        "update odd set n = n * 1e100000",
        f"""update odd set doc = doc || '{{"a": {DEEP}, "b": 1e5000}}'""",
    ]
    for statement in statements:
        world.write(statement, "r1")
    world.write(rb"select pg_logical_emit_message(true, 'gmonk:1', '\x7500ff'::bytea)")
    assert_undone(world, len(statements))


def test_a_failure_anywhere_in_the_analysis_reads_as_the_worst(world, monkeypatch):
    world.start(f"""{SIMPLE}
        create function keep() returns trigger language plpgsql as 'begin return new; end';
        create trigger keep before update on t for each row execute function keep()""")
    world.write(UPDATE, "r1")
    ((id,),) = world.journal("select statement from gmonk.change")

    def fail(*_):
        raise KeyError("an unexpected node")

    def read(*broken):
        with connect(world.dsn) as conn, monkeypatch.context() as patch:
            statement = open_journal(conn).statements([id])[id]
            if broken:
                patch.setattr(*broken, fail)
            writes = statement.inference(statement.target).writes(["1", "100", "a"], ["1", "101", "a"])
            return "".join(write.op.code for write in writes), shape.EVERYTHING in statement.reads()

    assert read() == ("a", False)
    assert read(shape, "_in_string") == ("ss", True)
    assert read(reading.Reading, "_recognise") == ("ss", False)
    assert read(additive.Additive, "fits") == ("ss", False)
    for part in (template.Template, "reads"), (query.Query, "__init__"), (triggers.Attached, "_each"):
        codes, reads_everything = read(*part)
        assert reads_everything and len(codes) == 2
