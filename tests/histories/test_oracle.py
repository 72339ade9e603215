"""The check itself: it fails a gmonk that is wrong or that refuses, and excuses only what no journal can see."""

from dataclasses import replace

import pytest

from gmonk.reversal import engine
from gmonk.reversal.model import Mode, ScriptParts, Status
from tests.histories.model import Excise, Redo, Repair, Sql, Undo, Write
from tests.histories.schemas import Design
from tests.histories.search import Findings
from tests.histories.strategies import history


def write(run, text, **options):
    return Write(run, (Sql(text, **options),))


def plain(*steps):
    return history(Design(), steps)


ADD = write("r1", "update item set n = n + 10 where id = 1")
INCREMENTS = plain(ADD, write(None, "update item set n = n + 1 where id = 1"), Undo("r1"))


@pytest.fixture
def only_say(monkeypatch):
    """Make `reverse-run` write nothing and give this answer."""
    reverse_run = engine.reverse_run

    def patch(status, left):
        def saying(conn, dsn, settings, request):
            plan = reverse_run(conn, dsn, settings, replace(request, mode=Mode.PREVIEW))
            plan.verdicts = [replace(verdict, status=status, left=left, reason="So.") for verdict in plan.verdicts]
            return replace(plan, script=ScriptParts())

        monkeypatch.setattr(engine, "reverse_run", saying)

    return patch


def test_a_false_noop_is_wrong(searcher, only_say):
    only_say(Status.NOOP, left=False)
    _, failure = searcher.play(INCREMENTS)
    assert failure.kind == "the rows differ from the twin's"


def test_refusing_everything_is_below_the_floor(check, only_say):
    assert Findings(check(INCREMENTS)).meets_floor
    only_say(Status.DRIFT, left=True)
    assert not Findings(check(INCREMENTS)).meets_floor


def test_every_path_is_taken(check):
    alone, later = write("r1", "update log set word = 'c' where id = 2"), write("r2", "update team set name = 'z'")
    tally = check(INCREMENTS) + check(plain(alone, later, Undo("r2")))
    assert all(tally[f"path: {path}"] for path in ("direct", "staged", "composed", "planner")), tally


def test_repairs_and_their_reversals_are_followed(check):
    double = write("r1", "update item set n = n * 2 where id = 1")
    override = Repair("r1", 1, "update item set n = n + 1 where id = 1")
    tally = check(plain(ADD, double, override, Redo(), Repair("r1", 1), Redo(), Excise("r1", 1), Redo(), Undo("r1")))
    assert (tally["overridden"], tally["excluded"], tally["replayed"], tally["undone"]) == (1, 1, 2, 4)


def test_a_statement_that_matched_no_row_is_left_out(check):
    steps = write("r1", "delete from item where id = 1"), write(None, "update item set n = 0 where id = 1"), Undo("r1")
    assert check(plain(*steps))["left out: a statement matches a row that it had not matched"]


def test_a_merge_that_wrote_nothing_and_would_have_inserted_is_left_out(check, world, searcher, only_say):
    if int(world.query("show server_version_num")[0][0]) < 150000:
        pytest.skip("needs MERGE")
    merge = """merge into item using (select) s on id = 4 when matched and n < 0 then update set n = 0
               when not matched then insert (id, n) values (4, 1)"""
    steps = write("r1", "insert into item (id, n) values (4, 100)"), write(None, merge), Undo("r1")
    assert check(plain(*steps))["left out: a MERGE that wrote nothing inserts a row"]
    only_say(Status.NOOP, left=False)  # it excuses no other difference
    assert searcher.play(plain(*steps))[1].kind == "the rows differ from the twin's"


def test_an_untagged_copy_is_left_out(check):
    source = "select n from item where id = 1"
    copy = write(None, f"update team set total = ({source}) where id = 1", copies=source)
    assert check(plain(ADD, copy, Undo("r1")))["left out: an untagged writer copied a value into another row"]
