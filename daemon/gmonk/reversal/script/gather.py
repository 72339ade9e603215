"""Reading what the planner has decided to write, for a script."""

from collections.abc import Collection, Iterator, Mapping

from gmonk.database import server_encoding
from gmonk.journal.images import Row, merged
from gmonk.journal.layouts import Layout
from gmonk.reversal.context import Context
from gmonk.reversal.script.facts import facts_of_layout, read_facts
from gmonk.reversal.script.quoting import Quoting
from gmonk.reversal.script.rows import PAGE, TableWrites
from gmonk.reversal.table import TableWork


def table_writes(context: Context, tables: Mapping[int, TableWork], virtual: Collection[int]) -> Iterator[TableWrites]:
    """The `virtual` tables are those that a schema change would first alter or bring back."""
    quoting = Quoting(server_encoding(context.conn))
    for relation, table in tables.items():
        frame = table.frame
        is_live = relation not in virtual
        facts = read_facts(context.conn, relation, quoting) if is_live else facts_of_layout(frame.layout, quoting)
        writes, inserted, has_key = TableWrites(facts, table.spans[-1].last), {}, bool(facts.key)
        for present, resulting in _staged(context, frame.layout) if table.stage else table.journaled_writes():
            writes.add(present, resulting)
            if present is None and resulting is not None and not has_key:
                inserted[frame.identify(resulting)] = resulting
        if inserted:
            equal = table.stage.look_up(inserted.values()) if table.stage else {}
            writes.equal_rows = frame.identity, sum(map(len, equal.values()))
        if writes:
            yield writes


def _staged(context: Context, layout: Layout) -> Iterator[tuple[Row | None, Row | None]]:
    decode, width = context.journal.codec.decode, len(layout.names)  # the image of no columns reads as one
    with context.conn.cursor("staged_images") as cursor:
        cursor.itersize = PAGE
        for images in cursor.execute("SELECT * FROM gmonk.staged_images(%s)", [layout.relation]):
            present, staged = (None if image is None else decode(image)[:width] for image in images)
            yield present, merged(present, staged) if present and staged else staged
