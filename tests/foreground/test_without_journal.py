"""In a copy that lacks the journal, what gmonk leaves on the tables does nothing."""

import subprocess

import pytest

from gmonk_demo.sandbox import server_programs
from tests.foreground.other_slot import OtherSlot
from tests.schema.conftest import elsewhere
from tests.schema.dumps import program
from tests.security.roles import new_role
from tests.support import SIMPLE

__all__ = ["elsewhere"]

WORK = (
    "insert into t values (9, 9)",
    "update t set n = 5",
    "do $$ begin update t set n = 6; end $$",
    "insert into copied values (1, 1); update copied set n = 2; truncate t, copied",
    "create table own.more(n int); alter table own.more alter n type text; drop table own.more",
)
REFRESH = "REFRESH MATERIALIZED VIEW gmonk.secret;"


@pytest.mark.parametrize("options", ["--schema-only --no-acl", "-N gmonk --no-acl", "halfway"])
def test_it_emits_nothing_and_stands_in_nobodys_way(world, elsewhere, options):
    app = new_role(world, "app")
    world.start(f"""{SIMPLE}; create table copied(id int primary key, n int); create schema own authorization {app};
                    alter table t owner to {app}; alter table copied owner to {app}""")
    world.write(f"select gmonk.set_agent('{app}', true)")
    world.write("create trigger by_row after update on copied for each row execute function gmonk_hooks.copy_row('2')")
    dump = program("pg_dump", *(options.split() if options != "halfway" else []), world.dsn).stdout
    psql = [server_programs() / "psql", "-qX", "-v", "ON_ERROR_STOP=1", elsewhere.dsn]
    subprocess.run(psql, input=dump.partition(REFRESH)[0], capture_output=True, text=True, timeout=60, check=True)

    slot = OtherSlot(elsewhere)
    for user, run in ("postgres", None), (app, None), (app, "r1"):
        for statement in WORK:
            elsewhere.write(statement, run, user=user)
    assert [line for line in slot.take() if line.startswith((b"message:", b"table gmonk."))] == []
    elsewhere.write("alter table t set unlogged", user=app)
    if options == "--schema-only --no-acl":
        elsewhere.write("truncate gmonk.change", "r1")


def test_open_sessions_go_on_when_the_journal_is_dropped_by_hand(world):
    world.start().kill_daemon()
    work = "update t set n = 1; create table m(); drop table m; truncate t"
    with world.connect("r1") as tagged, world.connect() as untagged:
        for conn in tagged, untagged:
            conn.execute(work)
        untagged.execute("drop schema gmonk cascade")
        for conn in tagged, untagged:
            conn.execute(work)
    assert world.query("select count(*) from t") == [(0,)]
