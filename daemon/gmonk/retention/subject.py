"""Finding the row that `erase` is to remove, from a table's name and a key as a person types them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import psycopg
from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.errors import UsageError
from gmonk.journal.layouts import Layout

Key = dict[str, str | None]

LAYOUTS = """
SELECT to_jsonb(l) FROM unnest(gmonk.tables_named(%s)) WITH ORDINALITY t (relation, n)
JOIN gmonk.layout l USING (relation) JOIN gmonk.relation r ON r.id = relation
ORDER BY n, l.id = r.layout DESC, l.id DESC"""
TYPED_KEY = "SELECT gmonk.typed_key(l, %s, partial => true) FROM gmonk.layout l WHERE id = %s"


@dataclass(frozen=True)
class Subject:
    """The row, in one of the tables that may have held it."""

    relation: int
    wanted: Key  # by column id
    layouts: list[Layout]
    table_names: list[str]  # those by which a statement may have reached it

    def named(self, keys: Iterable[Key]) -> list[Key]:
        """The keys under every name that their columns have had."""
        namings = [dict(zip(map(str, layout.column_ids), layout.names, strict=True)) for layout in self.layouts]
        distinct = {
            tuple((names[column], value) for column, value in sorted(key.items()))
            for key in keys
            for names in namings
            if key.keys() <= names.keys()
        }
        return [dict(key) for key in distinct]


def resolve(conn: Connection, table: str, key: Mapping[str, str | None]) -> tuple[str, list[Subject]]:
    """The table's full name, and the row in it, in its partitions and in dropped tables of that name."""
    history: dict[int, list[Layout]] = {}
    for (row,) in conn.execute(LAYOUTS, [table]):
        history.setdefault(row["relation"], []).append(Layout.from_json(row))
    names = sorted({layout.table_name for layouts in history.values() for layout in layouts})
    subjects, refusals = [], []
    for relation, layouts in history.items():
        try:
            typed = scalar(conn, TYPED_KEY, Jsonb(key), layouts[0].id)
        except (psycopg.errors.UndefinedColumn, psycopg.errors.InvalidParameterValue) as refusal:
            refusals.append(refusal.diag.message_primary)  # a dropped namesake may have had another key
            continue
        ids = dict(zip(layouts[0].names, layouts[0].column_ids, strict=True))
        subjects.append(Subject(relation, {str(ids[name]): value for name, value in typed.items()}, layouts, names))
    if not subjects:
        raise UsageError(f"{refusals[0]}.")
    return next(iter(history.values()))[0].name, subjects
