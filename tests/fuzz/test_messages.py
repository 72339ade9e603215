"""Whatever an ordinary role says to a real server, the daemon carries on and every row is journaled."""

import uuid
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.types.json import Jsonb

from tests.conftest import drop_database
from tests.fuzz import noise
from tests.operations.truth import Replay
from tests.operations.watching import log_of
from tests.support import SIMPLE, World

SETUP = """
create function run(statement text) returns void language plpgsql as 'begin execute statement; end';
grant all on t to public"""
PREFIXES = ["gmonk", "gmonk:1", "gmonk:0", "gmonk:9999999999", "gmonk.marker", "gmonk.announce", "gmonk.barrier"]
OWN_SETTINGS = ["run_id", "step", "step_number", "depends_on", "sent", "probing"]
UPDATE = "update t set n = n + 1 where id = 1"


@pytest.fixture
def started(request, cluster, tmp_path):
    name = f"fuzz_{uuid.uuid4().hex[:12]}"
    encoding = getattr(request, "param", "UTF8")
    World(cluster.dsn, None).write(f"create database {name} template template0 locale 'C' encoding '{encoding}'")
    world = World(make_conninfo(cluster.dsn, dbname=name), tmp_path)
    try:
        world.start(f"{SIMPLE} {SETUP}; create role {name} login")
        replay = Replay(world.dsn)
        yield world, replay, World(make_conninfo(world.dsn, user=name), None)
    finally:
        world.kill_daemon()
        drop_database(cluster, name)
    print(log_of(world))


def say_something(conn, random):
    some = noise.text(random)
    match random.randrange(6):
        case 0 | 1:
            content = random.choice([noise.octets(random), noise.statement(random).encode()])
            emit = "select pg_logical_emit_message(%s, %s::text, %s::bytea)"
            conn.execute(emit, [random.random() < 0.7, random.choice(PREFIXES), content])
        case 2:
            conn.execute("select set_config(%s, %s, true)", [f"gmonk.{random.choice(OWN_SETTINGS)}", some])
        case 3:
            conn.execute("select gmonk.step(%s, %s::text[])", [some, [noise.text(random), None]])
        case 4:
            conn.execute("select gmonk.record_effect(%s, %s, %s)", [some, Jsonb({some: [some]}), Jsonb(some)])
        case 5:
            conn.execute("update t set note = %s where id = 2", [some])


@pytest.mark.parametrize("started", ["UTF8", "LATIN1", "SQL_ASCII", "EUC_JP"], indirect=True)
def test_random_messages_settings_and_effects(started, rounds):
    world, replay, ordinary = started
    with ordinary.connect() as untagged, ordinary.connect("r1") as tagged:
        for random in rounds(150):
            conn = random.choice([untagged, tagged])
            refused = psycopg.DataError, psycopg.NotSupportedError  # what the encoding cannot hold
            with suppress(*refused), conn.transaction(force_rollback=random.random() < 0.1):
                for _ in range(3):
                    say_something(conn, random)
                comment = noise.text(random).replace("\n", " ")
                conn.execute(
                    *random.choice([[f"{UPDATE} -- {comment}"], ["select run(%s)", [f"{UPDATE} -- {comment}"]]])
                )
    replay.check()
    assert replay.kinds["update"] > 30 and "interrupted" not in log_of(world)


def test_a_nested_statement_that_is_nearly_all_white_space(started):
    _, replay, ordinary = started
    for padded in (" " * 120_000 + UPDATE, UPDATE + " " * 90_000 + "-- end", "-- SQL" * 15_000 + "\n" + UPDATE):
        ordinary.write("select run(%s)", run="r1", params=[padded])
    replay.check()


def test_a_signature_that_a_session_can_read_is_good_for_nothing_else(started):
    _, replay, ordinary = started
    subject = "concat(pg_current_xact_id(), extract(epoch from statement_timestamp()), octet_length(current_query()))"
    ordinary.write(
        f"""{UPDATE}; /* long enough to be sent only once: {"." * 1000} */
        select pg_logical_emit_message(false, 'gmonk.announce', current_setting('gmonk.sent') || {subject})""",
        run="r1",
    )
    replay.check()
