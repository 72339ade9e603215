"""Whatever a run does to a schema, the undo gives back what pg_dump saw, and the redo what the run left."""

from tests.schema.dumps import EVERYTHING, state
from tests.schema.statements import REVERSIBLE
from tests.schema.stories import EVERY_ROUND, Stage, same

ODD_SETTINGS = (
    "set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard; set timezone = 'Asia/Kathmandu';"
    "set extra_float_digits = -10; set bytea_output = escape; set quote_all_identifiers = on; set array_nulls = off;"
)


def reverse(world, run):
    answer = world.gmonk("reverse-run", run)
    assert answer.code == 0, answer.stdout + answer.stderr
    return answer.json["reversal"]


def test_a_schema_with_every_kind_of_object_is_dropped_restored_dropped_and_restored(world):
    world.start(EVERYTHING + "delete from shop.scratch")
    before = state(world.dsn)
    world.write("update shop.customer set spent = spent + 1; delete from shop.review", run="r1")
    world.write(ODD_SETTINGS + "drop schema shop cascade; create schema shop", run="r1")
    after = state(world.dsn)
    assert world.gmonk("reverse-plan", "r1").statuses == ["ready", "ready"]
    reversal = reverse(world, "r1")
    assert state(world.dsn) == before
    assert world.query("select table_name from gmonk.coverage where not covered") == [("shop.scratch",)]
    reverse(world, reversal)
    assert state(world.dsn) == after
    reverse(world, "r1")
    assert state(world.dsn) == before
    assert world.query("insert into shop.customer (email) values ('c') returning id, nextval('shop.ticket')") == [
        (12, 110)
    ]
    assert world.gmonk("reverse-run", "r1").statuses == ["noop", "noop"]


def test_each_statement_is_undone(world):
    world.start(EVERYTHING + "delete from shop.scratch")
    dumped = state(world.dsn)
    with Stage(world) as stage:
        before = stage.look()
        for number, statement in enumerate(REVERSIBLE):
            print(statement[:200])
            stage.write(statement, run=f"r{number}")
            after = state(world.dsn) if EVERY_ROUND else None
            reversal = stage.take_back(f"r{number}", before)
            if after:
                stage.take_back(stage.take_back(reversal, after), before)
            if number % 5 == 0 or statement is REVERSIBLE[-1]:  # what one statement loses stays lost
                same(state(world.dsn), dumped)
