"""A statement's shape: what its text says about the rows that it wrote."""

import re
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cached_property, partial
from typing import NamedTuple

from gmonk.analysis.cache import footprint
from gmonk.analysis.code import Code
from gmonk.analysis.definitions import Function, TableName
from gmonk.analysis.fallback import on_failure
from gmonk.analysis.routine import Routine
from gmonk.analysis.script import Script, WritingStatement
from gmonk.analysis.survey import EVERYTHING, Read
from gmonk.analysis.template import Template
from gmonk.analysis.triggers import attached_to, may_replace_write
from gmonk.kinds import UPDATE
from gmonk.ops.guards import options_of, rules_out
from gmonk.ops.model import Column
from gmonk.sqlparse.expression import WHOLE_ROW, Node
from gmonk.sqlparse.lexer import Literals, split, statements, string_value
from gmonk.sqlparse.long_lists import with_short_lists

Candidate = tuple[Template, Literals]

# Ordinals that count no firing.
OPAQUE = -1  # the rows may be those of any of several statements
IN_FUNCTION = -2  # the server gave no text, so the statement is to be found in the innermost caller
BLOCK = "inline_code_block"  # the name of a DO block

# Beyond this many candidates, their literals are dropped so that they collapse into their templates.
_MAX_CANDIDATES = 16
# A text this long is likely to hold many statements, and to be asked about once for each.
_LONG = 500
# Beyond this, neither a literal's value nor the calling statements are read.
_HUGE = 1_000_000

_is_foreign_key_action = re.compile(r'UPDATE (ONLY )?".*" SET ".* WHERE \$\d+\S* OPERATOR\(').match


class Caller(NamedTuple):
    """A function that a statement ran in. `statement` counts from 1 in a SQL function, and is else 0."""

    schema: str | None
    name: str
    statement: int = 0


class Origin(NamedTuple):
    """What a marker says about a statement.

    `ordinal` counts from 0 the firings for this text, table and kind within the transaction. `callers` are innermost
    first, and `calls` has the statements from outside any function body that led there.
    """

    text: str
    ordinal: int = 0
    callers: Sequence[Caller] = ()
    calls: str = ""


class Shape:
    """The statements that may have written a row: nearly always one, and none if the shape is unknown.

    Where a set of names holds "*", the statement used the whole row.
    """

    def __init__(
        self, code: Code | None, candidates: tuple[Candidate, ...], callers_read: Callable[[], list[Read]] = list
    ) -> None:
        self._code, self.candidates, self._callers_read = code, candidates, callers_read

    @cached_property
    @on_failure(lambda *_: [EVERYTHING])
    def callers_read(self) -> list[Read]:
        """What the code around the statement may have gone by."""
        return self._callers_read()

    @property
    def interleaves(self) -> bool:
        """Whether other statements may run between its rows."""
        return not self.known or any(template.interleaves for template, _ in self.candidates)

    @property
    def known(self) -> bool:
        return bool(self.candidates)

    @property
    def assigned(self) -> frozenset[str]:
        return frozenset(name for template, _ in self.candidates for name in template.assigned)

    @property
    def chooses_by(self) -> frozenset[str]:
        """The names in the target row that its WHERE or ON clause tests."""
        names = (name for template, _ in self.candidates for name in template.chooses_by)
        return frozenset(names if self.known else [WHOLE_ROW])

    def inputs(self, column: str) -> frozenset[str]:
        """The names in the same row from which an assigned column was computed."""
        return frozenset(name for template, _ in self.candidates for name in template.inputs.get(column, ()))

    @on_failure(lambda *_: False)
    def rules_out(self, column: Column, value: str | None, chosen: Set[str | None]) -> bool:
        """Whether it certainly passes over a row with this value, given the values of the rows that it wrote."""
        return self.known and all(
            any(rules_out(test, literals, column, value, chosen) for test in template.tests)
            for template, literals in self.candidates
        )

    @on_failure(lambda *_: False)
    def confines(self, column: Column, count: int) -> bool:
        """Whether it requires the column to be one of at most this many values."""
        return self.known and all(
            any(0 < len(options_of(test, column)) <= count for test in template.tests)
            for template, _ in self.candidates
        )

    @property
    def on_conflict(self) -> bool:
        """Whether it updates exactly the rows that its insert runs into."""
        return all(template.on_conflict for template, _ in self.candidates)

    def may_have_skipped(self, inserted: int) -> bool:
        """Whether ON CONFLICT may have left out some of the rows that it tried to insert."""
        return any(template.offers > inserted for template, _ in self.candidates)

    @cached_property
    @on_failure(lambda *_: [EVERYTHING])
    def reads(self) -> list[Read]:
        """Of other rows, those behind views, functions and variables too."""
        code = self._code
        if code is None:
            return [EVERYTHING]
        own = (read for template, literals in self.candidates for read in template.reads(code, literals))
        return [read if code.is_known(read) else EVERYTHING for read in (*own, *self.callers_read)]


UNKNOWN = Shape(None, ())


@on_failure(lambda *_: UNKNOWN)
def shape_of(code: Code, table: TableName, kind: str, origin: Origin) -> Shape:
    """The shape of the statement behind one firing of a table's statement-level trigger. `kind` is i, u or d."""
    text, ordinal, callers, calls = origin
    if ordinal == OPAQUE:
        return UNKNOWN
    candidates: list[Candidate] | None
    if ordinal == IN_FUNCTION:
        candidates = _in_each(code, table, kind, _writers_in(code, callers[0], calls))
    elif text.startswith("UPDATE ") and _is_foreign_key_action(text):
        # All of a statement's actions on one table share the marker of the first.
        cascades = attached_to(code, table.relation).cascades
        return Shape(code, tuple((_cascade(columns), ()) for columns in cascades)) if cascades else UNKNOWN
    else:
        candidates = _in_string(code, table, kind, text, ordinal)
        if (
            kind == UPDATE
            and not (callers or calls)
            and candidates is not None
            and text[:1] in "uU"
            and ";" not in text[:-1]
        ):
            # An unsigned marker has the query's text also for an update in a function that the query calls.
            called = _in_each(code, table, kind, _writers_called(code, text, candidates))
            candidates, calls = None if called is None else candidates + called, text if called else ""
    if not candidates or any(_may_shadow_columns(code, caller, calls) for caller in callers[:1]):
        return UNKNOWN
    return Shape(code, tuple(candidates), lambda: _callers_read(code, kind, callers, calls))


class _String:
    """A client's or a function's string of one or more statements."""

    def __init__(self, code: Code, text: str) -> None:
        self._code, self._is_long = code, len(text) > _LONG
        self._scanned = split(with_short_lists(text), _HUGE)
        self._scripts: dict[tuple[int, str], Script] = {}
        self._writers: dict[Script, list[Candidate] | None] = {}

    def candidates(self, table: TableName, kind: str, ordinal: int | None) -> list[Candidate] | None:
        if self._scanned is None:
            return None
        skeleton, literals = self._scanned
        script = self._scripts.get((table.relation, kind))
        if script is None:
            make = partial(Script, self._code, skeleton, literals, table, kind)
            key = "script", skeleton, table.relation, kind
            script = make() if self._is_long else self._code.remember(key, make, footprint(skeleton))
            self._scripts[table.relation, kind] = script
        place = script.place(ordinal) if ordinal is not None and script.writers else None
        if place is not None:
            return _candidates(script.candidates(place), literals)
        if script not in self._writers:
            self._writers[script] = _candidates(script.writers, literals)
        return self._writers[script]


class _Calls:
    """The statements from outside any function body that led to a write."""

    def __init__(self, code: Code, text: str) -> None:
        self._code, self._text = code, text if len(text) <= _HUGE else None
        self._reads: dict[str, list[Read]] = {}
        self.may_shadow_columns = "use_variable" in text

    @cached_property
    def blocks(self) -> list[Routine]:
        return list(blocks_in(self._code, self._text or ""))

    def reads(self, kind: str) -> list[Read]:
        if self._text is None:
            return [EVERYTHING]
        if kind not in self._reads:
            self._reads[kind] = reads_of_calls(self._code, self._text, kind)
        return self._reads[kind]


def _in_string(code: Code, table: TableName, kind: str, text: str, ordinal: int | None) -> list[Candidate] | None:
    """With no ordinal, all that write the table. None if one of them cannot be read."""
    string = code.about(text, _String) if len(text) > _LONG else _String(code, text)
    return string.candidates(table, kind, ordinal)


def _candidates(writers: list[WritingStatement], literals: Literals) -> list[Candidate] | None:
    if not all(writer.template for writer in writers):
        return None
    found = dict.fromkeys((template, tuple(literals[at : at + size])) for template, at, size, _ in writers if template)
    if len(found) > _MAX_CANDIDATES:
        found = dict.fromkeys((template, ()) for template, _ in found)
    return list(found)


def _in_each(code: Code, table: TableName, kind: str, texts: list[str] | None) -> list[Candidate] | None:
    found = [_in_string(code, table, kind, text, None) for text in texts or ()]
    return None if texts is None or None in found else [candidate for each in found for candidate in each or ()]


def _cascade(columns: Sequence[str]) -> Template:
    assigned, chosen = dict.fromkeys(columns, Node("other")), frozenset(columns)
    return Template(assigned, dict.fromkeys(columns, frozenset()), [Node("other", uses=chosen)], chosen)


def _writers_called(code: Code, text: str, own: list[Candidate]) -> list[str] | None:
    if own and not any(template.interleaves for template, _ in own):
        return []
    found = [routine.writers for routines in code.query(text).calls for routine in routines]
    return None if None in found else [writer for writers in found for writer in writers or ()]


def _routines(code: Code, caller: Caller, calls: str) -> list[Routine]:
    if caller.name != BLOCK:
        return code.routines(caller.schema, caller.name) or code.routines("pg_temp", "")
    return code.about(calls, _Calls).blocks or code.routines("pg_temp", "")


def blocks_in(code: Code, text: str) -> Iterator[Routine]:
    """The DO blocks of a string."""
    for statement in statements(text) or ():
        if re.match(r"(?i)\s*do\b", statement):
            skeleton, literals = split(statement) or ("", [])
            language = re.search(r'(?i)\blanguage\s+"?(\w*)', skeleton)
            source = string_value(literals[0]) if len(literals) == 1 else None
            name = (language[1].lower() if language else "plpgsql") if source else ""
            yield code.routine(Function("", BLOCK, name, source or "", "void"))


def _writers_in(code: Code, caller: Caller, calls: str) -> list[str] | None:
    found: list[str] = []
    for routine in _routines(code, caller, calls):
        steps = routine.steps
        if steps is None or routine.writers is None:
            return None
        chosen = steps[caller.statement - 1 : caller.statement] if caller.statement else steps
        found += [step.sql for step in chosen if routine.queries[step].kinds]
    return found


def _may_shadow_columns(code: Code, caller: Caller, calls: str) -> bool:
    """Under this option, `n = n + 1` may add to a variable."""
    if caller.name == BLOCK:
        return code.about(calls, _Calls).may_shadow_columns
    return any("use_variable" in routine.function.source for routine in _routines(code, caller, calls))


def _callers_read(code: Code, kind: str, callers: Sequence[Caller], calls: str) -> list[Read]:
    reads: list[Read] = []
    for caller in callers:
        routines = _routines(code, caller, calls)
        reads += [read for routine in routines for read in routine.deciding(kind)]
        if all(routine.function.returns == "trigger" for routine in routines):
            # What it takes from its row is a read of that row, unless that is never written and so never journaled.
            return reads + [EVERYTHING] * any(may_replace_write(code, routine) for routine in routines)
    return reads + code.about(calls, _Calls).reads(kind)


@on_failure(lambda *_: [EVERYTHING])
def reads_of_calls(code: Code, text: str, kind: str) -> list[Read]:
    """What may decide the writes of the functions and blocks that a string calls."""
    reads = [read for block in blocks_in(code, text) for read in block.deciding(kind)]
    for statement in statements(text) or ():
        if re.match(r"(?i)[\s(]*(select|with|values|call|insert|update|delete|merge|execute|fetch)\b", statement):
            reads += (
                code.query(statement).reads_deciding(kind) if "fetch" not in statement[:9].lower() else [EVERYTHING]
            )
    return list(dict.fromkeys(reads))


@on_failure(lambda *_: [EVERYTHING])
def reads_of_create(code: Code, text: str) -> list[Read]:
    """For CREATE TABLE AS, SELECT INTO and CREATE MATERIALIZED VIEW."""
    return [read for statement in statements(with_short_lists(text)) or [""] for read in code.query(statement).reads()]
