import time

import pytest

from gmonk.ops import Cell, Conflict, ConflictKind, commutes, registers, replay
from gmonk.ops.form import READ
from tests.ops.stories import history, inference, numeric, without_first, write


def test_the_oldest_write_that_does_not_commute_is_named():
    writes = history("int4", "100", ("c + 10", "110"), ("c + 1", "111"), ("c * 2", "222"), ("110", "110"))
    assert without_first(writes) == Conflict(2, "multiplicative does not commute with additive")


def test_equal_values_prove_something_for_a_set_and_nothing_for_an_increment():
    assert without_first(history("text", "a", ("'x'", "x"), ("'a'", "a"))) == "a"
    assert without_first(history("int4", "100", ("c + 10", "110"), ("c - 10", "100"))) == "90"


def test_a_write_and_its_undo_vanish_together():
    cell = Cell()
    cell.keep(3, write("0", "0", "110", codes=".s", inverse=True))
    assert (bool(cell), cell.newest, cell.oldest) == (True, 3, 3)
    cell.cancel(3)
    assert not cell
    assert cell.undo(write("c + 10", "100", "110"), "110") == "100"


@pytest.mark.parametrize(
    ("agent", "guard", "expected"),
    [
        (30, "c >= 100", "20"),
        (30, "c > 100", None),
        (30, "c - 80 >= 0", "20"),
        (30, "c >= $1", None),
        (-10, "c >= $1", "20"),
        (-10, "$1 >= c", None),
        (30, "c is not null", "20"),
        (30, "c % 2 = 0", None),
        (30, "c >= 0 or id = 2", None),
        (30, "id in (select id from t x where x.c > 120)", None),
    ],
)
def test_a_guard_must_certainly_still_pass(agent, guard, expected):
    seen = 100 + agent
    writes = history("int4", "100", (f"c + {agent}", str(seen)), (f"c - 80 where {guard}", str(seen - 80)))
    assert writes[1].guarded
    assert without_first(writes) == (expected or Conflict(1, READ, ConflictKind.READ))


def test_a_guard_feels_every_credit_that_goes():
    first, second, debit = history("int4", "0", ("c + 100", "100"), ("c + 100", "200"), ("c - 50 where c >= 50", "150"))
    together = Cell()
    together.keep(2, debit)
    assert together.undo(second, "150") == "50"
    assert isinstance(together.undo(first, "50"), Conflict)
    assert together.undo(write("c + 20", "80", "100"), "50") == "30"

    in_turn = Cell()
    in_turn.keep(3, write("c + 100", "150", "50", codes=".a", inverse=True))
    in_turn.keep(2, debit)
    in_turn.cancel(3)
    assert isinstance(in_turn.undo(first, "50"), Conflict)


def test_a_bound_factor_counts_only_if_rounding_cannot_hide_it():
    price = numeric(10, 2)
    assert without_first(history(price, "19.99", ("c * $1", "21.99"), ("c * $1", "65.97"))) == "59.97"
    assert isinstance(without_first(history(price, "100.00", ("c * $1", "1.00"), ("c * $1", "1.10"))), Conflict)


@pytest.mark.parametrize(
    ("kind", "expression", "values", "kept", "now", "redone"),
    [
        ("int4", "c + 10", ("115", "105"), "c + 1", "106", "116"),
        ("int4", "c * 2", ("600", "300"), "c * 5", "1500", "3000"),
        ("_text", "c || array['x']", ("{a,x,y}", "{a,y}"), "c || array['z']", "{a,y,z}", "{a,x,y,z}"),
        ("jsonb", "c || $1", ('{"a": 1}', "{}"), "c || '{\"b\": 2}'", '{"b": 2}', '{"a": 1, "b": 2}'),
    ],
)
def test_an_undo_can_be_undone_under_later_writes(kind, expression, values, kept, now, redone):
    later = write(kept, values[1], now, kind)
    undo = write(expression, *values, kind, "." + later.op.code, inverse=True)
    assert without_first([undo, later]) == redone


@pytest.mark.parametrize(
    ("kind", "values", "first", "second"),
    [
        ("numeric", ("10", "11.0", "33.0", "30"), "c * 1.1", "c * 3"),
        ("numeric", ("100", "100.50", "105.50", "105"), "c + 0.50", "c + 5"),
        (numeric(10, 2), ("19.99", "21.99", "65.97", "59.97"), "c * 1.1", "c * 3"),
        ("int4", ("100", "200", "600", "300"), "c * $1", "c * $1"),
        ("float8", ("100", "110", "115", "105"), "c + 10", "c + 5"),
    ],
)
def test_two_writes_undone_oldest_first_give_the_start(kind, values, first, second):
    start, one, two, undone = values
    writes = history(kind, start, (first, one), (second, two))
    assert without_first(writes) == undone
    assert without_first([writes[1], write(first, two, undone, kind, "." + writes[0].op.code, inverse=True)]) == start


def test_jsonb_paths_overlap_their_prefixes_and_equal_values_count():
    document = '{"deep": {"a": 1, "b": 2}}'
    a = write("jsonb_set(c, '{deep,a}', '1')", '{"deep": {"b": 2}}', document, "jsonb")
    b = write("jsonb_set(c, '{deep,b}', '2')", document, document, "jsonb")
    whole = write(f"c || '{document}'", document, document, "jsonb")
    blind = write("c || $1", document, document, "jsonb")
    assert (registers(a), registers(whole)) == ((("deep", "a"),), (("deep",),))
    assert [commutes(a, other) for other in (b, whole, blind)] == [True, False, False]
    assert [isinstance(without_first([a, other]), Conflict) for other in (b, whole, blind)] == [False, True, True]


def test_a_replay_runs_the_op_and_checks_the_guard():
    assert replay(write("c * 2", "1100", "2200"), "110") == "220"
    assert replay(write("7", "1", "7"), "110") == "7"
    assert replay(write("c - 80 where c >= 80", "100", "20"), "80") == "0"
    assert isinstance(replay(write("c - 80 where c >= 80", "100", "20"), "79"), Conflict)
    assert isinstance(replay(write("c + 1", "1", "2"), "2147483647"), Conflict)


def test_a_busy_counter_takes_linear_time():
    counter = inference("c + 1 where c >= 0", "int4")
    cell, value = Cell(), "60000"
    started = time.process_time()
    for tag in reversed(range(60_000)):
        (each,) = counter.writes(["1", str(tag)], ["1", str(tag + 1)])
        if tag % 6:
            cell.keep(tag, each)
        else:
            value = cell.undo(each, value)
    assert value == "50000"
    assert time.process_time() - started < 10
