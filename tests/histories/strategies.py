"""Strategies for whole histories on one design. Each kind of history has a function, listed in KINDS."""

import zlib
from dataclasses import replace
from functools import cache

from hypothesis import strategies as st

from tests.histories import arrivals, statements
from tests.histories.model import Excise, History, Redo, Repair, Sql, Undo, UndoPart, Write
from tests.histories.statements import arriving, pick
from tests.histories.twin import is_ddl

COLUMNS = ["n", "n", "note", "fee", "team"]
WRITERS = pick([None, None, "r1", "r1", "r2"])
RUNS = pick(["r1", "r1", "r2"])
PATHS = st.integers(0, 11)
SEQS = pick([1, 1, 2, 3])
TOPICS = st.lists(pick(statements.TOPICS), min_size=1, max_size=3, unique=True).map(tuple)

UNDOS = st.builds(Undo, RUNS, st.none(), PATHS)
FLAGGED_UNDOS = st.builds(Undo, RUNS, pick(["force", "partial", "partial", "by_value"]), PATHS)
PARTS = st.one_of(
    st.builds(UndoPart, RUNS, seq=SEQS, path=PATHS),
    st.builds(UndoPart, RUNS, table=pick(["item", "team"]), partial=st.booleans(), path=PATHS),
    st.builds(UndoPart, RUNS, table=st.just("item"), column=pick(COLUMNS), partial=st.booleans(), path=PATHS),
    st.builds(UndoPart, RUNS, table=st.just("team"), key=pick([1, 2]), path=PATHS),
    st.builds(UndoPart, RUNS, table=st.just("item"), where=pick(["id = 1", "id % 2 = 0", "n > 50"]), path=PATHS),
)
REDOS = st.builds(Redo, pick([0, 0, 1]), PATHS)
EXCISES = st.builds(Excise, RUNS, SEQS, PATHS)


def weighted(*choices):
    """One of these strategies, each given with its weight. It shrinks towards the first."""
    return pick([strategy for strategy, weight in choices for _ in range(weight)]).flatmap(lambda chosen: chosen)


@cache
def transactions(design, topics):
    dmls = st.one_of([statements.dml(design, topic) for topic in topics])
    single = weighted((arriving(dmls, arrivals.ALL), 9), (statements.special(design), 1))
    unbound = [arrivals.literal, arrivals.literal, arrivals.view, arrivals.dynamic, arrivals.cte]
    several = st.lists(arriving(dmls, unbound), min_size=2, max_size=3)
    wrappers = pick(["{}", "select exec_sql($s${}$s$)"])
    return weighted(
        (st.tuples(single), 7),
        (st.lists(single, min_size=2, max_size=3).map(tuple), 2),
        (st.tuples(st.builds(arrivals.in_one_string, several, wrappers)), 1),
    )


@st.composite
def story(draw, design, bodies, reversals):
    """A run writes, others follow, and something is reversed. Then come more writes and reversals in any order."""
    writes = st.builds(Write, WRITERS, bodies)
    steps = [Write("r1", draw(bodies)), *draw(st.lists(writes, min_size=1, max_size=4)), draw(reversals)]
    for _ in range(draw(pick([0, 0, 1, 1, 2]))):
        steps += [*draw(st.lists(writes, max_size=1)), draw(weighted((reversals, 2), (REDOS, 1)))]
    return history(design, steps)


def history(design, steps, commutes=False):
    """About a quarter are pruned, and as many adopted if they can be: adoption recovers no DDL, reads or role."""
    routines, lot = arrivals.routines_for(repr(steps)), zlib.crc32(repr(steps).encode())
    adoptable = not is_ddl(repr(steps)) and not any(isinstance(step, Excise | Repair) for step in steps)
    adopted, pruned = adoptable and lot % 4 == 0, lot // 4 % 4 == 0
    return History(design.schema, design.rows, tuple(steps), routines, design.superuser, commutes, adopted, pruned)


def undos(design):
    reversals = weighted((UNDOS, 6), (FLAGGED_UNDOS, 1), (PARTS, 2))
    return TOPICS.flatmap(lambda topics: story(design, transactions(design, topics), reversals))


@st.composite
def repairs(draw, design):
    topics = draw(TOPICS)
    overrides = statements.dml(design, topics[0] if topics[0] != "copies" else "counter")
    rrr = st.builds(Repair, RUNS, SEQS, st.none() | overrides.map(lambda dml: dml.with_literals), PATHS)
    return draw(story(design, transactions(design, topics), weighted((EXCISES, 2), (rrr, 3), (UNDOS, 1))))


@st.composite
def migrations(draw, design):
    ddl = st.tuples(statements.schema_changes(design))
    bodies = weighted((transactions(design, ("counter", *draw(TOPICS))), 2), (ddl, 1))
    return draw(story(design, bodies, weighted((UNDOS, 5), (EXCISES, 1), (FLAGGED_UNDOS, 1), (PARTS, 1))))


@st.composite
def commuting(draw, design):
    """Nothing here may be refused: the runs' writes commute with each other, and with the application's saves."""
    statement, steps = statements.commuting(design), []
    for number in range(draw(st.integers(2, 6))):
        run = draw(WRITERS) if number else "r1"
        saves = statements.saves(design, [("note", "b"), ("fee", 2)])
        steps.append(Write(run, (draw(statement(number) if run else statement(number) | saves),)))
    steps += draw(st.lists(UNDOS | EXCISES | REDOS, min_size=1, max_size=3))
    return history(design, steps, commutes=True)


@st.composite
def parts(draw, design):
    """A run writes several rows and columns, and is undone piece by piece among other people's writes."""
    amount = draw(pick([10, -5]))
    wide = pick([
        f"update item set n = n + {amount}, note = 'wide'",
        f"update item set n = {amount}, fee = fee + 1 where id < 3",
        f"update item set team = 2, n = n + {amount}; update team set name = 'wide'",
        f"delete from item where id < 3; update item set note = 'wide', n = n + {amount}",
    ]).map(lambda text: tuple(map(Sql, text.split("; "))))  # fmt: skip
    bodies = transactions(design, draw(TOPICS))
    writes = st.builds(Write, WRITERS, bodies)
    steps = [*draw(st.lists(writes, max_size=1)), Write("r1", draw(wide)), *draw(st.lists(writes, max_size=2))]
    return history(design, [*steps, replace(draw(PARTS), run="r1"), *draw(st.lists(UNDOS | writes, max_size=2))])


KINDS = {"parts": parts, "undos": undos, "repairs": repairs, "migrations": migrations, "commuting": commuting}
