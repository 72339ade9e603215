"""Naming tables, rows and cells for a person, leaving excluded values out."""

from collections.abc import Iterable

from gmonk.database import Connection, scalar
from gmonk.journal.images import ABSENT, HIDDEN, Row
from gmonk.journal.layouts import Layout

Values = dict[str, str | None]
LONGEST_VALUE = 40


def named(layout: Layout, row: Row, indexes: Iterable[int]) -> Values:
    return {layout.names[i]: row[i] for i in indexes if row[i] != ABSENT and not (row[i] or "").startswith(HIDDEN)}


def key_of(layout: Layout, row: Row) -> Values:
    return named(layout, row, layout.key or range(len(row)))


def place(layout: Layout, row: Row, columns: tuple[int, ...] = ()) -> str:
    key = ", ".join(f"{name}={shortened(value)}" for name, value in list(key_of(layout, row).items())[:6])
    return f"{layout.name} ({key})" + ("." + ", ".join(layout.names[i] for i in columns) if columns else "")


def shortened(value: str | None) -> str:
    return "NULL" if value is None else value if len(value) <= LONGEST_VALUE else value[:LONGEST_VALUE] + "..."


def table_name(conn: Connection, relation: int) -> str:
    query = "SELECT schema_name || '.' || table_name FROM gmonk.layout WHERE relation = %s ORDER BY id DESC LIMIT 1"
    name: str = scalar(conn, query, relation)
    return name
