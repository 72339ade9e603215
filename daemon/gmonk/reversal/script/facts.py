"""What a script must know of a table, as pieces of SQL. sql/undo/script.sql reads them from the catalog."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from psycopg import sql

from gmonk.database import Connection, scalar
from gmonk.journal.layouts import Layout
from gmonk.reversal.script.quoting import Quoting


class ScriptColumn(NamedTuple):
    name: str
    type: str
    as_text: str  # of the row `t`, as an image has it
    fallback: str = "NULL"  # its value in a row whose image lacks it
    is_identity: bool = False  # GENERATED ALWAYS, which no UPDATE can set
    is_unique: bool = False  # a unique index or an exclusion constraint depends on it
    key_equals: str | None = None  # for a column of the key, its index's operator
    key_cast: str = ""


class ScriptReference(NamedTuple):
    """One end of a foreign key. `broken` is a condition on a row `f` with that end's columns."""

    name: str
    is_child: bool
    subscripts: list[int]  # of the columns that it depends on
    casts: list[str] | None  # for each of them, what makes it a column of `f`; None if images cannot give those
    broken: str
    all_broken: str  # a FROM and a WHERE clause for the orphans of the whole table


class ScriptSequence(NamedTuple):
    name: str
    subscript: int
    lowest: int
    highest: int
    ascends: bool


@dataclass(frozen=True)
class TableFacts:
    name: str
    columns: Sequence[ScriptColumn]  # in the order of an image
    disable: str | None = None  # the triggers and rules that would fire even in replica mode
    enable: str | None = None
    references: Sequence[ScriptReference] = ()
    deferrable: Sequence[Sequence[str]] = ()  # each such index, and a FROM and a WHERE clause for the rows that clash
    sequences: Sequence[ScriptSequence] = ()
    path: str | None = None  # the search path, if functions in its checks and indexes may need one

    @property
    def key(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.key_equals]


def read_facts(conn: Connection, relation: int, quoting: Quoting) -> TableFacts:
    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: escaped(each) for name, each in value.items()}
        if isinstance(value, list):
            return [*map(escaped, value)]
        return quoting.fragment(value) if isinstance(value, str) else value

    found = scalar(conn, "SELECT gmonk.script_facts(%s)", relation)
    path = found.pop("path")
    facts = escaped(found)
    for name, kind in ("columns", ScriptColumn), ("references", ScriptReference), ("sequences", ScriptSequence):
        facts[name] = [kind(**each) for each in facts[name]]
    return TableFacts(**facts, path=path)


def facts_of_layout(layout: Layout, quoting: Quoting) -> TableFacts:
    """For a table that a schema change would first alter or bring back. Its statements are only shown."""

    def name(*parts: str) -> str:
        return quoting.fragment(sql.Identifier(*parts).as_string())

    columns = [
        ScriptColumn(name(own), type, f"t.{name(own)}::text", "DEFAULT", key_cast=f"::{type}")
        for own, type in zip(layout.names, layout.types, strict=True)
    ]
    keyed = [column._replace(key_equals="=") if index in layout.key else column for index, column in enumerate(columns)]
    return TableFacts(name(layout.schema_name, layout.table_name), keyed)
