"""No literal of an excluded column or table reaches the database's other logical slots through gmonk."""

from gmonk.database import connect
from gmonk.install.installer import install
from gmonk.settings import Exclude, Settings
from tests.foreground.other_slot import OtherSlot
from tests.retention.stories import reverse
from tests.support import SIMPLE

SETUP = f"""{SIMPLE}
create table people(id int primary key, name text, ssn text);
insert into people values (1, 'a', 'x');
create table vault(id int primary key, pan text);
create view wallet as select * from vault;
create function keep(pan text) returns int language plpgsql as $$
begin
    update t set n = n + 1 where id = 3;
    update wallet set pan = keep.pan;
    return 1;
end $$;
"""
SETTINGS = Settings(exclude=Exclude(tables=["public.vault"], columns=["public.people.ssn"]))
STATEMENTS = (
    "update people set ssn = 'hush-named'",
    "update wallet set pan = 'hush-view'",
    "update t set n = n + keep('hush-argument') where id = 2",
    "select keep('hush-query')",
    "update t set n = n + 1 where id = 2; insert into vault values (1, 'hush-string') on conflict do nothing",
    "do $$ begin execute $e$ select keep('hush-stack') $e$; end $$",
    f"update t set n = n + 1 where id = 2; update people set ssn = 'hush-long é' -- {'x' * 20_000}",
    "alter table people add check (ssn <> 'hush-ddl')",
)


def test_texts_reach_the_daemon_and_no_other_slot(world):
    world.start(SETUP, SETTINGS)
    slot = OtherSlot(world)
    for run in None, "r1":
        for statement in STATEMENTS:
            world.write(statement, run)
    world.write("""select gmonk.record_effect('mail', '{"to": "hush-effect"}', '{}')""", "r1")
    # The tables' own rows are the slot's business, and what the journal keeps is the daemon's.
    lines = [line for line in slot.take() if line.startswith((b"message:", b"table gmonk.inbox"))]
    assert len(lines) > 2 * len(STATEMENTS)
    assert [line for line in lines if b"hush" in line] == []

    assert world.journal("select tool from gmonk.effects") == [("mail",)]
    world.write("update t set n = n + 10 where id = 1", "r2")
    world.write("update t set n = n + 5 where id = 1")
    assert reverse(world, "r2").verdicts[0].applied
    assert world.query("select n from t where id = 1") == [(105,)]
    assert world.query("select statements from gmonk.actions where run_id = 'r2'") == [
        (["update t set n = n + 10 where id = 1"],)
    ]


def test_a_session_that_is_already_open_follows_a_new_exclusion(world):
    world.start(SETUP)
    slot = OtherSlot(world)
    with world.connect() as untagged, world.connect("r1") as tagged:
        for settings, in_clear in (Settings(), 2), (SETTINGS, 0), (Settings(), 2):
            with connect(world.dsn) as conn:
                install(conn, settings, patience=5)
            for session in untagged, tagged:
                session.execute("update people set ssn = 'hush'")
            assert sum(b"hush" in line for line in slot.messages()) == in_clear


def test_only_an_update_without_literals_keeps_the_unsigned_marker(world):
    world.start(f"{SETUP}; alter table people add flag boolean, add pin2 int", SETTINGS)
    slot = OtherSlot(world)
    world.write("update people set ssn = %s, pin2 = %s where id = %s", params=["bound", 1, 1])
    assert [b"pin2 = $2" in message for message in slot.messages()] == [True]
    literals = "ssn = $$a$$", "ssn = $x$a$x$", "pin2=1", "pin2 = .5", "flag = TRUE", "ssn = null", "id = id /* a */"
    for assignment in *literals, "id = id -- a":
        world.write(f"update people set {assignment}")
        assert [b"prefix: gmonk.encrypted" in message for message in slot.messages()] == [True], assignment
