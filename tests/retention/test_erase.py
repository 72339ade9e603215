import time
from concurrent.futures import ThreadPoolExecutor

from gmonk.database import connect
from gmonk.inspect import adoption
from gmonk.inspect.untagged import Filters
from gmonk.retention import erase as eraser
from gmonk.retention import handover, subject
from tests.retention.stories import holders, reverse, statuses

KEY = "6f1c2a9e-77aa-4d0b-9c55-0123456789ab"
SETUP = """
create table people(id uuid primary key, email text, n int, bio text);
insert into people values (gen_random_uuid(), 'other@bystander.test', 0, '');
create table totals(id int primary key, n int);
insert into totals values (1, 0), (2, 0);
"""


def test_a_rows_values_leave_every_part_of_the_journal_and_its_actions_are_blocked(world):
    world.start(SETUP)
    old_key = KEY.replace("6f1c", "0000")
    row = f"where id = '{KEY}'"
    world.write(
        f"insert into people values ('{old_key}', 'zebulon@first', 0, repeat('zebulon bio ', 50));"
        "update totals set n = n + 1 where id = 2"
    )
    world.write(f"update people set id = '{KEY}' where id = '{old_key}'")
    world.write(f"update people set email = 'zebulon@second' {row}", "forced")
    world.write(f"update people set email = 'zebulon@third' {row}")
    reverse(world, "forced")
    forcing = reverse(world, "forced", force=True).reversal
    world.write(f"update people set n = 1 {row} and email = 'zebulon@nomatch'")
    world.write(f"update people set n = n + 1 {row}; update totals set n = n + 1 where id = 1", "mixed")
    world.write("update people set n = n + 5 where email = 'other@bystander.test'", "mixed")
    world.write("alter table people rename id to person; alter table people rename email to address")
    world.write("truncate people", "truncater")
    truncated = reverse(world, "truncater").reversal
    world.write(f"delete from people where person = '{KEY}'")
    assert holders(world, "zebulon") == {
        f"gmonk.{name}" for name in ("change", "pack", "statement", "large_value", "overwritten", "audit", "saved_row")
    }

    erase = ("erase", "people", "--key", f"person={KEY.upper()}")
    rehearsed = world.gmonk(*erase, "--dry-run").json
    assert len(holders(world, "zebulon")) == 7
    done = world.gmonk(*erase).json
    assert done == rehearsed | {"dry_run": False}
    assert (done["changes"], done["saved_rows"], done["audit_entries"]) == (7, 1, 2)
    assert holders(world, "zebulon") | holders(world, "0123456789ab") == set()
    assert "gmonk.statement" in holders(world, "other@bystander.test")
    assert statuses(world, "mixed", forcing, truncated) == {
        "mixed": "blocked ready",
        forcing: "blocked",
        truncated: "blocked",
    }
    assert [v.applied for v in reverse(world, "mixed", force=True, partial=True).verdicts] == [False, True]
    assert world.query("select n from totals where id = 1") == [(1,)]
    assert world.query("select count(*) from gmonk.audit_log where command = 'reverse-run'") == [(4,)]
    assert world.gmonk(*erase).json["changes"] == 0


def test_partitions_dropped_tables_and_tables_with_no_key(world):
    world.start("""
        create table visits(id int, day int, who text, primary key (id, day)) partition by list (day);
        create table visits_1 partition of visits for values in (1);
        create table visits_2 partition of visits for values in (2);
        create table bag(who text, n int);
        create table gone(code varchar(3) primary key, who text)""")
    world.write("insert into visits values (1, 1, 'quentin'), (1, 2, 'bystander')")
    world.write("insert into bag values ('quentin', 1); insert into gone values ('abc', 'quentin')", "twice")
    world.write("update bag set who = 'renamed-quentin'")
    world.write("drop table gone", "dropper")

    for arguments, code, said in (
        (["nothing", "--key", "n=1"], 1, "no table nothing"),
        (["visits", "--key", "id=1"], 2, "all of: id, day"),
        (["visits", "--key", "id"], 2, "COL=VALUE"),
        (["visits", "--key", "id=x'", "--key", "day=1"], 2, "is not a value of public.visits.id"),
    ):
        refused = world.cli("erase", *arguments)
        assert (refused.code, said in refused.stderr) == (code, True), refused.stderr

    assert world.gmonk("erase", "gone", "--key", "code=abcd").json["changes"] == 0
    assert world.gmonk("erase", "visits", "--key", "id=01", "--key", "day=1").json["changes"] == 1
    assert world.gmonk("erase", "public.bag", "--key", "who=renamed-quentin").json["changes"] == 2
    assert "Erased 1 change and 1 saved row" in world.cli("erase", "gone", "--key", "code=abc").stdout
    assert holders(world, "quentin") == set()
    assert holders(world, "bystander") == {"gmonk.pack"}
    assert statuses(world, "twice", "dropper") == {"twice": "blocked", "dropper": "blocked"}


def test_adopt_and_state_at_do_not_make_up_what_was_erased(world):
    world.start()
    world.write("update t set note = 'x' where id = 3", "r1")
    world.write("update t set n = n - 50 where id = 1; update t set n = n + 50 where id = 2")
    world.write("update t set note = 'whole' where id = 3")
    assert world.gmonk("erase", "t", "--key", "id=2").json["blocked_runs"] == []
    assert world.gmonk("adopt", "late", "--table", "t").code == 0
    assert statuses(world, "late") == {"late": "blocked ready"}
    past = "select row, unknown is not null from gmonk.state_at('r1', 1, 't', %s)"
    assert world.query(past, '{"id": "2"}') == [(None, True)]
    assert world.query(past, '{"id": "1"}') == [({"id": "1", "n": "100", "note": "a"}, False)]


def meet(world, monkeypatch, first, step, second):
    """Start the second command when the first has made this step, and go on once it has to wait."""
    module, name = step
    make_step, started = getattr(module, name), []
    waiting = """select from pg_stat_activity where datname = current_database()
                 and (wait_event_type = 'Lock' or query ~ 'pg_try_advisory_lock.*adopt|^.SELECT DISTINCT pid')"""

    def stepping(*args):
        make_step(*args)
        if not started:
            started.append(pool.submit(second, world))
            while not started[0].done() and not world.query(waiting + " and pid <> pg_backend_pid()"):
                time.sleep(0.02)

    monkeypatch.setattr(module, name, stepping)
    world.journal("select")
    with ThreadPoolExecutor(1) as pool:
        first(world)
        started[0].result()


def erase_first_row(world):
    with connect(world.dsn) as conn, handover.alone(conn, 10):
        eraser.erase(conn, *subject.resolve(conn, "t", {"id": "1"}))


def adopt_all(world):
    with connect(world.dsn) as conn:
        adoption.adopt(conn, "late", Filters(tables=["t"]), dry_run=False)


def test_an_adopt_in_the_middle_of_an_erase_neither_deadlocks_nor_brings_a_change_back(world, monkeypatch):
    world.start()
    world.write("update t set note = 'zebulon' where id = 1; update t set n = 0 where id = 2")
    world.write("alter table t add more text default 'zebulon'")  # both commands rewrite its record
    meet(world, monkeypatch, erase_first_row, (eraser, "_scrub"), adopt_all)
    assert world.query("select key from gmonk.change") == [("2",)]
    assert not holders(world, "zebulon") & {"gmonk.change", "gmonk.pack", "gmonk.statement"}
    assert world.query("select sum(changes) from gmonk.action") == [(1,)]


def test_an_erase_in_the_middle_of_an_adopt_blocks_the_new_actions_that_need_the_row(world, monkeypatch):
    world.start()
    world.write("alter table t add more text")
    world.write("update t set more = 'zebulon' where id = 1")
    meet(world, monkeypatch, adopt_all, (adoption, "_infer_ops"), erase_first_row)
    assert holders(world, "zebulon") == set()
    assert statuses(world, "late") == {"late": "blocked blocked"}


def test_a_schema_change_that_is_adopted_after_a_later_write_was_erased_is_blocked(world):
    world.start()
    world.write("alter table t add more text")
    world.write("update t set more = 'theirs' where id = 1")
    world.write("alter table t add newer text")
    world.gmonk("erase", "t", "--key", "id=1")
    world.gmonk("adopt", "late", "--table", "t")
    assert [world.gmonk("reverse-plan", "late", "--seq", seq).statuses for seq in (1, 2)] == [["blocked"], ["ready"]]
