"""A transaction that cannot be sent, read or stored leaves one narrow gap, and capture goes on by itself."""

import subprocess
import sys

import pytest

from tests.operations.watching import WAITING, findings_of, log_of, version_of, wait_until
from tests.support import SIMPLE

# A bigint that is printed as a timestamp. Out of range, it makes the server fail in mid-stream as a huge value does.
FRAGILE = """
create type {0};
create function {0}_in(cstring) returns {0} language internal strict as 'int8in';
create function {0}_out({0}) returns cstring language internal strict as 'timestamp_out';
create function {0}_send({0}) returns bytea language internal strict as 'int8send';
create type {0} (input = {0}_in, output = {0}_out, like = bigint {1});
"""
UNSENDABLE = "'-9223372036854775000'"
SETUP = f"""{SIMPLE} {FRAGILE.format("sendable", ", send = sendable_send")} {FRAGILE.format("textual", "")}
create table docs(id int primary key, a sendable, b textual, body bytea, note text);
create table other(id int primary key)"""
GAPS = """
select l.table_name from gmonk.event e left join gmonk.relation r on r.id = e.relation
left join gmonk.layout l on l.id = r.layout where kind = 'gap' order by 1"""
CHANGES = "select count(*) from gmonk.change"


def between_two_runs(world, statement, run="big"):
    """All three wait in the slot together, as for a daemon that is behind."""
    world.kill_daemon()
    world.write("update t set n = n + 1 where id = 1", "earlier")
    world.write(statement, run)
    world.write("update t set n = n + 1 where id = 2", "later")


def statuses(world, run):
    return world.gmonk("reverse-plan", run).statuses


def test_only_the_tables_of_a_transaction_that_cannot_be_sent_get_a_gap(world):
    world.start(SETUP)
    between_two_runs(
        world,
        f"insert into docs (id, a) values (1, {UNSENDABLE}); insert into other values (1); create table new(n int)",
    )
    assert world.cli("daemon", "--once").code == 0
    world.start_daemon()
    assert world.journal(GAPS) == [("docs",), ("other",)]
    assert world.journal(CHANGES) == [(2,)]
    assert statuses(world, "earlier") == statuses(world, "later") == ["ready"]
    answer = world.gmonk("reverse-run", "big")
    assert answer.statuses == ["blocked"] and "the server could not send transaction" in answer.reasons
    assert "on public.other, the server could not send transaction" in findings_of(world)["gap"]["text"]
    world.write("insert into new values (1)", "next")  # its schema change was not lost
    assert world.gmonk("reverse-run", "next").applied == ["next:1"]


@pytest.mark.parametrize("run", ["big", None])
def test_where_the_tables_cannot_be_learnt_the_gap_is_for_all(world, run):
    world.start(SETUP)
    between_two_runs(world, f"insert into docs (id, b) values (1, {UNSENDABLE}); insert into other values (1)", run)
    world.start_daemon()
    assert world.journal(GAPS) == ([("docs",), ("other",), (None,)] if run else [(None,)])
    assert world.journal(CHANGES) == [(2,)]
    assert (statuses(world, "earlier"), statuses(world, "later")) == (["blocked"], ["ready"])
    assert not run or statuses(world, run) == ["blocked"]


def test_a_daemon_that_is_killed_before_the_gap_commits_leaves_it_to_the_next(world):
    world.start(SETUP)
    world.journal(CHANGES)
    between_two_runs(world, f"insert into docs (id, a) values (1, {UNSENDABLE})")
    with world.connect() as conn, conn.transaction():
        conn.execute("lock gmonk.event in share mode")
        world.start_daemon()
        wait_until(lambda: world.query(WAITING, conn.info.backend_pid))
        world.kill_daemon()
    world.start_daemon()
    assert (world.journal(GAPS), world.journal(CHANGES)) == ([("docs",)], [(2,)])
    assert statuses(world, "big") == ["blocked"]


def refuse(world, table, column):
    """The journal then fails on a value, as it does on bytes that are not valid in the database's encoding."""
    world.write(f"alter table gmonk.{table} add check (1 / (strpos({column}::text, 'poison') = 0)::int = 1)")


def test_a_row_that_the_journal_refuses_is_found_among_others_and_not_quoted(world):
    world.start(SETUP)
    refuse(world, "change", "after")
    between_two_runs(world, "insert into docs (id, note) values (1, 'poison')")
    world.start_daemon()
    assert (world.journal(GAPS), world.journal(CHANGES)) == ([("docs",)], [(2,)])
    assert "the journal could not store transaction" in world.gmonk("reverse-plan", "big").reasons
    assert statuses(world, "earlier") == ["ready"] and "poison" not in log_of(world)


def test_a_run_keeps_its_action_when_nothing_of_the_transaction_can_be_stored(world):
    world.start(SETUP)
    refuse(world, "statement", "text")
    between_two_runs(world, "insert into docs (id, note) values (1, 'poison')")
    world.start_daemon()
    assert (world.journal(GAPS), world.journal(CHANGES)) == ([("docs",), (None,)], [(2,)])
    assert (statuses(world, "big"), statuses(world, "later")) == (["blocked"], ["ready"])


def test_a_row_too_large_for_the_journal_costs_only_itself(world):
    # gmonk captures a table by a row trigger if a publication lists its columns, which 14 cannot do.
    listed = "create publication listed for table by_trigger (body)" if version_of(world) > 14 else ""
    world.start(f"{SETUP}; create table by_trigger(body text); {listed}")
    large = "repeat('x', 1100000)"
    between_two_runs(
        world,
        f"insert into docs (id, note) values (1, {large}); insert into by_trigger values ({large});"
        "insert into other values (1)",
    )
    with_low_limit = """
import sys, gmonk.capture.pgoutput
gmonk.capture.pgoutput.LARGEST_ROW = 1 << 20
from gmonk.service.daemon import serve_once
serve_once(sys.argv[1])"""
    subprocess.run([sys.executable, "-c", with_low_limit, world.dsn], check=True, timeout=60)
    world.start_daemon()
    assert (world.journal(GAPS), world.journal(CHANGES)) == ([("by_trigger",), ("docs",)], [(3,)])
    assert "limit of 1 MB" in world.gmonk("reverse-plan", "big").reasons
    assert statuses(world, "earlier") == ["ready"]


def test_replacing_a_value_of_280_megabytes(world, request):
    if not request.config.getoption("--huge"):
        pytest.skip("needs --huge")
    world.start(SETUP)
    world.write("insert into docs (id, body) values (1, repeat(repeat('x', 1000), 280000)::bytea)")
    assert world.journal(GAPS) == [("docs",)]
    between_two_runs(world, "update docs set body = body || 'b'")
    world.start_daemon()
    assert (world.journal(GAPS), world.journal(CHANGES)) == ([("docs",)] * 2, [(2,)])
    assert "limit of 1 GB" in findings_of(world)["gap"]["text"]
    assert [statuses(world, run) for run in ("earlier", "big", "later")] == [["ready"], ["blocked"], ["ready"]]
