"""Random histories, run by PostgreSQL with and without some writes, against what Cell makes of the images."""

import os
import random

import psycopg
import pytest

from gmonk.ops import Cell, Conflict, Op, replay
from gmonk.sqlparse.lexer import redact
from tests.ops.stories import column, inference, numeric, write

ROUNDS = int(os.environ.get("GMONK_TEST_ROUNDS", "40"))

SUMS = ["c + 7", "c - 130", "12 + c", "coalesce(c, 0) + 3", "c + 2 - 5", "c::numeric + 1", "c + '4'", "c + -9::int8"]
CENTS = ["c + 0.25", "c - 19.99", "c + 1.50", "coalesce(c, 0) - 0.1", "c + 3"]
ROUNDED = ["c + 0.5", "c - 0.005", "c + 2.5::float8", "c - 1.0 / 3", "c + 1e-3"]
GUARDED = ["c - 80 where c >= 80", "c + 50 where c + 50 < 200", "c - 9 where c between 9 and 150", "c + 1 where 0 < c"]
PRODUCTS = ["c * 2", "c * 1.1", "0.9 * c", "c / 3", "c / 1.07", "c * -3", "c * 110 / 100", "c * (1 + 15 / 100.0)"]
PRODUCTS += ["c * 1.5::float8", "c / 20000", "c * 1000", "c * 2 where c > 50"]
MERGES = [
    """c || '{"a": 1.50}'""",
    """c || '{"é": [1, {"y": null}], "bb": "q\\"\\n\\u0001"}'""",
    "c - 'gone'",
    "c - array['p', 'q']",
    "c #- '{deep,x}'",
    "jsonb_set(c, '{deep,y}', '1e2')",
    "jsonb_set(c, '{list,0}', 'true')",
    "jsonb_set(c, '{n}', to_jsonb(coalesce((c ->> 'n')::int, 0) + 1))",
    "coalesce(c, '{}') || jsonb_build_object('k', 5)",
    """c || '{"deep": {"z": 1}}'""",
    "update t set c['deep']['w'] = '2', c['v'] = '3'",
    "update t set c['deep']['u'] = '2'",
]
DOCUMENTS = [
    "{}",
    '{"gone": null, "p": 1, "deep": {"x": 1.0}, "list": [1, 2], "n": 4}',
    '{"a": 1.50, "deep": {}}',
    None,
]
APPENDS = ["c || array['x']", "array_append(c, 'a b')", "c || array['q,\"z\"', null, 'NULL', '']", "c || '{x,y}'"]
APPENDS += ["array_cat(c, array['\\', 'x'])", "c || 'y'::text", "coalesce(c, '{}') || array['{']"]
WHOLE = ["0", "100", "-3", "77", "30000", None]
DECIMALS = [*WHOLE, "19.99", "0.07", "-1.5", "NaN"]

# Each case: the SQL type, its Column, start values, expressions, and whether an undo must always succeed.
CASES = {
    "int sums": ("int", "int4", WHOLE, SUMS, True),
    "int rounded sums": ("int", "int4", WHOLE, SUMS + ROUNDED, True),
    "int guarded sums": ("int", "int4", WHOLE[:-1], SUMS + GUARDED, True),
    "smallint overflow": ("int2", "int2", ["32000", "-32000"], ["c + 500", "c - 600", "c + 9000", "c - 9000"], True),
    "cents": ("numeric(10,2)", numeric(10, 2), DECIMALS[:-1], SUMS + CENTS + ROUNDED + GUARDED, True),
    "numeric sums": ("numeric", "numeric", DECIMALS[:-1], SUMS + CENTS + ROUNDED, True),
    "not a number": ("numeric", "numeric", ["NaN", "Infinity"], CENTS, True),
    "float8 sums": ("float8", "float8", [*DECIMALS, "1e15"], SUMS[:5] + CENTS + ROUNDED, True),
    "float4 sums": ("float4", "float4", [*DECIMALS, "1e6"], SUMS[:5] + CENTS + ROUNDED, True),
    "int products": ("int", "int4", WHOLE, PRODUCTS, True),
    "cent products": ("numeric(10,2)", numeric(10, 2), DECIMALS, PRODUCTS, True),
    "numeric products": ("numeric", "numeric", DECIMALS, PRODUCTS, True),
    "float8 products": ("float8", "float8", [*DECIMALS, "5e22"], PRODUCTS, True),
    "float4 products": ("float4", "float4", DECIMALS, PRODUCTS, True),
    "money": ("money", "money", ["0", "999.5", "-3"], ["c + '1.25'", "c - 1000::money"], True),
    "merges": ("jsonb", "jsonb", DOCUMENTS, MERGES, False),
    "appends": ("text[]", "_text", ["{}", "{x,y,x}", "[0:1]={x,NULL}", None], APPENDS, True),
}


class Table:
    def __init__(self, connection, sql_type):
        self.connection = connection
        connection.execute(f"drop table if exists t; create table t(id int, c {sql_type}); insert into t values (1)")
        connection.execute("set lc_monetary = 'C'")

    def run(self, start, expressions):
        """The value at the start and after each expression, or None if one fails or finds no row."""
        try:
            values = [self._update("update t set c = %s", [start])]
            for expression in expressions:
                values.append(self._update(expression if "update" in expression else f"update t set c = {expression}"))
        except (psycopg.DataError, LookupError):
            return None
        return values

    def _update(self, statement, parameters=None):
        result = self.connection.execute(f"{statement} returning c", parameters).pgresult
        if not result.ntuples:
            raise LookupError
        value = result.get_value(0, 0)
        return value and value.decode()


@pytest.fixture
def connection(database):
    with psycopg.connect(database, autocommit=True, prepare_threshold=None) as connection:
        yield connection


def histories(name, table):
    _, _, starts, expressions, _ = CASES[name]
    dice = random.Random(name)
    for _ in range(ROUNDS):
        steps = dice.choices(expressions, k=dice.randint(2, 5))
        if values := table.run(dice.choice(starts), steps):
            yield dice, steps, values


def undo(writes, doomed, value):
    cell = Cell()
    for tag in reversed(range(len(writes))):
        if tag not in doomed:
            cell.keep(tag, writes[tag])
        elif isinstance(value := cell.undo(writes[tag], value), Conflict):
            break
    return value


def with_parameters(expression):
    return redact(expression).replace("coalesce(c, $1)", "coalesce(c, 0)")


@pytest.mark.parametrize("name", CASES)
def test_an_undo_gives_what_postgres_gives_without_the_write(connection, name):
    sql_type, kind, _, _, exact = CASES[name]
    table = Table(connection, sql_type)
    undone = 0
    for dice, steps, values in histories(name, table):
        writes = [write(step, *values[at : at + 2], kind) for at, step in enumerate(steps)]
        assert Op.SET not in {each.op for each in writes}, (steps, values)
        doomed = set(dice.sample(range(len(steps)), dice.randint(1, 2)))
        truth = table.run(values[0], [step for at, step in enumerate(steps) if at not in doomed])
        result = undo(writes, doomed, values[-1])
        if isinstance(result, Conflict):
            # Undoing the newer of two writes can fail where leaving out both would not.
            assert not (exact and truth and len(doomed) == 1), (steps, values, doomed, result)
        else:
            assert truth and result == truth[-1], (steps, values, doomed)
            undone += 1
    assert undone > ROUNDS / 8


@pytest.mark.parametrize("name", [name for name in CASES if "products" in name or "float" in name or name == "appends"])
def test_operands_read_from_images_give_the_same_value_or_a_conflict(connection, name):
    sql_type, kind, *_ = CASES[name]
    table = Table(connection, sql_type)
    answered = 0
    for _, steps, values in histories(name, table):
        if any("::float8" in step for step in steps):
            continue
        writes = [write(with_parameters(step), *values[at : at + 2], kind) for at, step in enumerate(steps)]
        result = undo(writes, {0}, values[-1])
        if not isinstance(result, Conflict):
            assert result == table.run(values[0], steps[1:])[-1], (steps, values)
            answered += 1
    assert answered > ROUNDS / 8


@pytest.mark.parametrize("name", CASES)
def test_a_replay_gives_what_postgres_gives_on_the_other_value(connection, name):
    sql_type, kind, starts, *_ = CASES[name]
    table = Table(connection, sql_type)
    answered = 0
    for dice, steps, values in histories(name, table):
        truth = table.run(dice.choice(starts), steps[:1])
        if truth and not isinstance(result := replay(write(steps[0], *values[:2], kind), truth[0]), Conflict):
            assert result == truth[1], (steps[0], values[:2], truth)
            answered += 1
    assert answered > ROUNDS / 3


@pytest.mark.parametrize("name", ["int sums", "cents", "int products", "cent products", "merges", "appends"])
def test_two_writes_undone_oldest_first_leave_only_the_rest(connection, name):
    sql_type, kind, *_ = CASES[name]
    table = Table(connection, sql_type)
    answered = 0
    for _, steps, values in histories(name, table):
        writes = [write(step, *values[at : at + 2], kind) for at, step in enumerate(steps)]
        first = undo(writes, {0}, values[-1])
        # An undo's images do not show that its write had replaced a NULL, or made the object that others now use.
        if isinstance(first, Conflict) or values[0] is None or "c['deep']" in steps[0]:
            continue
        codes = inference(steps[0], column(kind)).codes(["1", values[0]], ["1", values[1]])
        inverse = write(steps[0], values[-1], first, kind, codes, inverse=True)
        second = undo([*writes[1:], inverse], {0}, first)
        if not isinstance(second, Conflict):
            assert second == table.run(values[0], steps[2:])[-1], (steps, values, first)
            answered += 1
    assert answered > ROUNDS / 3
