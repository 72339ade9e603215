"""A string of many statements is fetched and sent once, and each of its statements is still read."""

import pytest

from tests.foreground.other_slot import OtherSlot

COUNT = 400
SETUP = f"create table t(id int primary key, n int); insert into t select generate_series(1, {COUNT}), 0"
UPDATES = [f"update t set n = n + 1 where id = {n};" for n in range(1, COUNT + 1)]
STRINGS = {
    "plain": "".join(UPDATES),
    "with commits": "commit;".join(UPDATES),
    "DO block": f"do $$ begin {''.join(UPDATES)} end $$",
    "DO block with commits": f"do $$ begin {'commit;'.join(UPDATES)} end $$",
}
OPS = "select ops ->> 'n', count(*) from gmonk.changes where run_id = %s group by 1 order by 1"
# Built-in functions are not counted, so an SQL function takes this one's place.
COUNT_FETCHES = """
create sequence fetches;
alter function pg_catalog.current_query rename to uncounted_query;
create function pg_catalog.current_query() returns text language sql
return case when nextval('public.fetches') > 0 then uncounted_query() end"""


def test_a_string_is_fetched_and_sent_once(world):
    world.start(f"{SETUP}; {COUNT_FETCHES}")
    slot = OtherSlot(world)
    for name, string in STRINGS.items():
        for run in None, name:
            ((before,),) = world.query("select nextval('fetches')")
            world.write(string, run)
            ((after,),) = world.query("select nextval('fetches')")
            messages = slot.messages()
            assert (name, len(messages)) == (name, COUNT)
            assert after - before < 10, name
            assert sum(map(len, messages)) < len(string) + 400 * COUNT, name
        assert world.journal(OPS, name) == [("additive", COUNT)], name


def test_the_session_goes_back_to_unsigned_markers(world):
    world.start(SETUP)
    with world.connect() as conn:
        slot = OtherSlot(world)
        for string in UPDATES[0], STRINGS["with commits"], UPDATES[0], UPDATES[0]:
            conn.execute(string)
    signed = [b"prefix: gmonk.marker" in message for message in slot.messages()]
    assert signed == [False, *[True] * (COUNT + 1), False]


def test_a_daemon_that_starts_in_the_middle_of_a_string_assumes_the_worst(world):
    world.start(SETUP)
    with world.connect() as holder, world.connect("r1") as writer:
        holder.execute("select pg_advisory_lock(1)")
        string = f"{UPDATES[0]} commit; select pg_advisory_lock(1); {UPDATES[1]} -- {'x' * 20_000}"
        writer.pgconn.send_query(string.encode())
        while not world.journal(OPS, "r1"):
            pass
        world.kill_daemon()
        world.start_daemon()
        holder.execute("select pg_advisory_unlock(1)")
        while writer.pgconn.get_result():
            pass
    assert world.journal(OPS, "r1") == [("additive", 1), ("set", 1)]


@pytest.mark.parametrize("run", [None, "r1"])
def test_a_long_string_in_the_call_stack_is_not_sent_for_every_statement(world, run):
    world.start(SETUP)
    slot = OtherSlot(world)
    world.write(f"do $$ begin execute '{STRINGS['plain']} -- {'x' * 100_000}'; end $$", run)
    assert sum(len(message) > 100_000 for message in slot.messages()) <= 101
    assert world.journal("select count(*) from gmonk.changes where ops ->> 'n' is distinct from 'additive'") == [
        (COUNT,)
    ]
