"""The guarded statements that write one table's rows, and check what replica mode leaves unchecked. No I/O.

Rows come from a VALUES list `v` of text, or beyond a page of them from a temporary table. `old_2` is the value that
the second column must have, and `new_2` the one that it gets:

    UPDATE ONLY public.t t SET n = v.new_2::integer
    FROM (VALUES ('1', '0', '100')) v (old_1, old_2, new_2)
    WHERE t.id = v.old_1::integer AND t.n::text COLLATE "C" IS NOT DISTINCT FROM v.old_2

The journal knows such an update by its text (`Statement.is_scripted_undo`), which a marker carries only up to 100 kB.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain

from gmonk.journal.images import Row, real_value
from gmonk.kinds import DELETE, INSERT, UPDATE
from gmonk.reversal.script.quoting import Quoting, block, comment
from gmonk.reversal.script.rows import PAGE, Columns, Pages, TableWrites, known

Source = Generator[str, None, str]  # yields the statements that prepare a FROM item called v, and returns that

LONGEST_LIST = 50_000  # bytes of a VALUES list within a statement
COUNTED = "    GET DIAGNOSTICS written = ROW_COUNT;"
WRITE = """DECLARE
    written bigint;
BEGIN
{statement}
    IF written <> {rows} THEN
        RAISE 'Nothing was changed: in %, % of the {rows} rows to {verb} are as this script expects', {table}, written;
    END IF;
END"""
# One UPDATE cannot swap unique values. Deleting the rows, all before the first comes back, can.
OR_ELSE = """    BEGIN
{update}
    EXCEPTION WHEN unique_violation OR exclusion_violation THEN
{replace}
    END;"""
REPLACE = """    WITH taken AS (
        DELETE FROM ONLY {table} t USING {source}
        WHERE {guard}
        RETURNING {values})
    INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE
    SELECT * FROM taken WHERE (SELECT count(*) FROM taken) > 0;"""
# With no key, the nth of several equal rows in the list is paired with the nth in the table.
PAIRED = """(
        SELECT v.*, live.tid
        FROM (SELECT *, row_number() OVER (PARTITION BY image) AS nth
              FROM (SELECT v.*, {expected} AS image FROM {source}) v) v
        JOIN (SELECT *, row_number() OVER (PARTITION BY image) AS nth
              FROM (SELECT t.ctid AS tid, {live} AS image FROM ONLY {table} t) t) live
        ON live.image OPERATOR(pg_catalog.=) v.image AND live.nth = v.nth) v"""
CHECK = """#variable_conflict use_column
BEGIN
    IF (SELECT count(*) FROM {rows}) <> {count} THEN
        RAISE 'Nothing was changed: %', {finding};
    END IF;
END"""


class Statements:
    def __init__(self, writes: TableWrites, quoting: Quoting, numbers: Iterator[int]) -> None:
        """`numbers` name the script's temporary tables."""
        self._writes, self._facts, self._quoting, self._numbers = writes, writes.facts, quoting, numbers
        self._table, self._columns = writes.facts.name, writes.facts.columns

    def before_writes(self) -> Iterator[str]:
        """With no key, nothing else would stop a second run of the script from inserting its rows again."""
        if self._writes.equal_rows:
            columns, count = self._writes.equal_rows
            groups = [pages for (kind, _), pages in self._writes.groups.items() if kind == INSERT]
            pages = ([[new[i] for i in columns] for _, new in page] for page in chain(*groups))
            source = yield from self._source(_names("old", columns), pages, sum(map(len, groups)))
            live, expected = self._images(columns)
            rows = f"ONLY {self._table} t WHERE {live} IN (SELECT {expected} FROM {source})"
            yield self._check(rows, f"{self._table} has gained or lost rows equal to those that would come back", count)

    def writes(self) -> Iterator[str]:
        """Deletes come first and inserts last, for the unique values that they free and take."""
        for kind in (DELETE, UPDATE, INSERT):
            for (own_kind, columns), pages in self._writes.groups.items():
                if own_kind == kind:
                    write = {DELETE: self._delete, UPDATE: self._update, INSERT: self._insert}[kind]
                    yield from write(columns, pages)
            if kind == UPDATE and self._writes.together:
                yield from self._update(tuple(sorted(self._writes.together_columns)), self._writes.together)

    def reference_checks(self) -> Iterator[str]:
        for place, reference in enumerate(self._facts.references):
            finding = f"the undo would break the foreign key {reference.name}"
            if place in self._writes.unchecked:
                yield self._check(reference.all_broken, finding)
            elif pages := self._writes.referenced.get(place):
                names = _names("new" if reference.is_child else "old", reference.subscripts)
                source = yield from self._source(names, pages, len(pages))
                typed = ", ".join(f"v.{name}{cast}" for name, cast in zip(names, reference.casts or (), strict=True))
                yield self._check(f"(SELECT {typed} FROM {source}) f\n        WHERE {reference.broken}", finding)

    def deferrable_checks(self) -> Iterator[str]:
        if self._writes.together or any(kind == INSERT for kind, _ in self._writes.groups):
            for name, rows in self._facts.deferrable:
                yield self._check(rows, f"the undo would break the deferrable constraint {name}")

    def raised_sequences(self) -> Iterator[str]:
        for place, id in self._writes.furthest.items():
            sequence = self._facts.sequences[place]
            behind = f"last_value {'<' if sequence.ascends else '>'} {id} OR last_value = {id} AND NOT is_called"
            yield block(f"BEGIN\n    PERFORM setval(tableoid, {id}) FROM {sequence.name} WHERE {behind};\nEND")

    def _delete(self, columns: Columns, pages: Pages) -> Iterator[str]:
        yield self._heading("Delete", pages, "from")
        source, guard = yield from self._guarded(pages, columns, ())
        statement = f"    DELETE FROM ONLY {self._table} t USING {source}\n    WHERE {guard};\n{COUNTED}"
        yield self._write(statement, "delete", pages)

    def _insert(self, columns: Columns, pages: Pages) -> Iterator[str]:
        yield self._heading("Insert", pages, "into")
        source = yield from self._pairs(pages, (), columns)
        values = (self._new(i) if i in columns else f"({c.fallback})::{c.type}" for i, c in enumerate(self._columns))
        names = f" ({self._all_names()}) OVERRIDING SYSTEM VALUE" if self._columns else ""
        statement = f"    INSERT INTO {self._table}{names}\n    SELECT {', '.join(values)}\n    FROM {source};"
        yield self._write(f"{statement}\n{COUNTED}", "insert", pages)

    def _update(self, columns: Columns, pages: Pages) -> Iterator[str]:
        yield self._heading("Update", pages, "of")
        sets_identity = any(self._columns[i].is_identity for i in columns)
        may_swap = len(pages) > 1 and any(self._columns[i].is_unique for i in columns)
        source, guard = yield from self._guarded(pages, self._expected(columns, pages), columns, reused=may_swap)
        assignments = ", ".join(f"{self._columns[i].name} = {self._new(i)}" for i in columns)
        statement = f"    UPDATE ONLY {self._table} t SET {assignments}\n    FROM {source}\n    WHERE {guard};"
        if sets_identity or may_swap:
            values = ", ".join(self._new(i) if i in columns else f"t.{c.name}" for i, c in enumerate(self._columns))
            parts = {"table": self._table, "source": source, "guard": guard, "names": self._all_names()}
            replace = REPLACE.format(values=values, **parts)
            both = OR_ELSE.format(
                update=_indented(f"{statement}\n{COUNTED}"), replace=_indented(f"{replace}\n{COUNTED}")
            )
            yield self._write(f"{replace}\n{COUNTED}" if sets_identity else both, "update", pages)
        else:
            yield self._write(f"{statement}\n{COUNTED}", "update", pages)

    def _expected(self, written: Columns, pages: Pages) -> Columns:
        """What an update compares: the key, its own cells, and the rest of any foreign key that it writes a part of."""
        present, _ = next(iter(pages))[0]
        linked = (r.subscripts for r in self._facts.references if not set(written).isdisjoint(r.subscripts))
        wanted = set(chain(self._facts.key, written, *linked))
        return tuple(i for i in known(present) if i in wanted or not self._facts.key)

    def _guarded(
        self, pages: Pages, old: Columns, new: Columns, reused: bool = False
    ) -> Generator[str, None, tuple[str, str]]:
        """Returns the rows as `v`, and the condition under which `t` is the row that one of them expects."""
        source = yield from self._pairs(pages, old, new, reused)
        if not self._facts.key:
            live, expected = self._images(old)
            return PAIRED.format(source=source, table=self._table, live=live, expected=expected), "t.ctid = v.tid"
        conditions = []
        for index, name in zip(old, _names("old", old), strict=True):
            column = self._columns[index]
            if column.key_equals:
                conditions.append(f"t.{column.name} {column.key_equals} v.{name}{column.key_cast}")
            if not column.key_equals or column.type not in ("smallint", "integer", "bigint", "uuid"):
                conditions.append(f"{column.as_text} IS NOT DISTINCT FROM v.{name}")
        return source, "\n      AND ".join(conditions)

    def _pairs(self, pages: Pages, old: Columns, new: Columns, reused: bool = False) -> Source:
        cells = ([[was[i] for i in old] + [will[i] for i in new] for was, will in page] for page in pages)
        return self._source(_names("old", old) + _names("new", new), cells, len(pages), reused)

    def _source(self, names: list[str], pages: Iterable[list[Row]], rows: int, reused: bool = False) -> Source:
        if not names:
            return f"pg_catalog.generate_series(1, {rows}) v"
        if rows <= PAGE and not reused:
            pages = [list(chain.from_iterable(pages))]
            if len((values := self._values(pages[0])).encode(errors="replace")) <= LONGEST_LIST:
                return f"(VALUES{values}\n    ) v ({', '.join(names)})"
        table = f"pg_temp.gmonk_rows_{next(self._numbers)}"
        yield f"CREATE TEMPORARY TABLE {table} ({', '.join(f'{name} text' for name in names)}) ON COMMIT DROP;"
        yield from (f"INSERT INTO {table} VALUES{self._values(page)};" for page in pages)
        yield f"ANALYZE {table};"
        return f"{table} v"

    def _values(self, rows: Iterable[Row]) -> str:
        literal = self._quoting.literal
        return ",".join(f"\n        ({', '.join([literal(real_value(cell)) for cell in row])})" for row in rows)

    def _images(self, columns: Columns) -> tuple[str, str]:
        """These columns of the live row and of the expected one, each as an array."""
        live = ", ".join(self._columns[i].as_text for i in columns)
        expected = ", ".join(f"v.{name}" for name in _names("old", columns))
        return f'(ARRAY[{live}]::text[] COLLATE "C")', f'(ARRAY[{expected}]::text[] COLLATE "C")'

    def _new(self, index: int) -> str:
        return f"v.new_{index + 1}::{self._columns[index].type}"

    def _all_names(self) -> str:
        return ", ".join(column.name for column in self._columns)

    def _heading(self, verb: str, pages: Pages, preposition: str) -> str:
        return "\n" + comment(f"{verb} {len(pages):,} row{'s' * (len(pages) > 1)} {preposition} {self._table}.")

    def _write(self, statement: str, verb: str, pages: Pages) -> str:
        table = self._quoting.literal(self._table)
        return block(WRITE.format(statement=statement, rows=len(pages), verb=verb, table=table))

    def _check(self, rows: str, finding: str, count: int = 0) -> str:
        return block(CHECK.format(rows=rows, count=count, finding=self._quoting.literal(finding)))


def _names(prefix: str, columns: Sequence[int]) -> list[str]:
    return [f"{prefix}_{index + 1}" for index in columns]


def _indented(text: str) -> str:
    return "    " + text.replace("\n", "\n    ")
