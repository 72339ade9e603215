"""Opening a table for a reversal: locking it, and choosing the columns and key in which its history is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from gmonk.database import Connection
from gmonk.journal.layouts import Layout
from gmonk.journal.reader import Journal
from gmonk.journal.row_history import Frame, UnseenWrite
from gmonk.journal.spans import Span
from gmonk.next_command import completed
from gmonk.reversal.refusals import Refusal

OPEN = """
SELECT gmonk.renew_wait_limit(), gmonk.open_stage(%(relation)s, %(lock)s, %(many)s), gmonk.is_hidden(%(relation)s),
       (SELECT jsonb_agg(r) FROM gmonk.refused_writes(%(relation)s) r)"""
LAYOUTS_SINCE = """
SELECT ref FROM gmonk.event WHERE kind = 'layout' AND relation = %(relation)s AND pos >= coalesce(
    (SELECT max(pos) FROM gmonk.event WHERE kind = 'layout' AND relation = %(relation)s AND pos < %(first)s), 0)
ORDER BY pos"""
UNSEEN_SINCE = """
SELECT pos, detail, gmonk.schema_change_cancelled(gmonk.piece_holding(ref, relation), %(first)s, %(assumed)s::bigint[])
FROM gmonk.event WHERE kind = 'unseen' AND relation = %(relation)s AND pos > %(first)s ORDER BY pos"""
ROWS_AWAY = """
SELECT EXISTS (SELECT FROM gmonk.schema_change c
               JOIN gmonk.saved_copy s ON s.change = (gmonk.standing_schema_change(c.id)).id
               WHERE c.split_from IS NOT NULL AND s.relation = %(relation)s AND s.kind = 'rows' AND s.rows > 0
                 AND gmonk.position_of(c.id) > %(first)s)"""


class Untrusted(Exception):
    """The table's history cannot be trusted, so nothing on it can be undone. The message follows the table's name."""


@dataclass(frozen=True)
class Assumed:
    """The schema changes and spans that a preview counts as already undone."""

    schema_changes: list[int]
    spans: list[Span]


@dataclass(frozen=True)
class Opened:
    frame: Frame
    stage: str | None  # None for a virtual frame
    uniform: bool  # every change has the frame's columns, so SQL can undo the bulk ones
    same_keys: bool  # the journal's keys have meant the same throughout
    hidden: bool  # row security keeps a preview from the live rows, so the frame is virtual
    refusals: Sequence[Refusal]


def open_table(
    conn: Connection,
    journal: Journal,
    relation: int,
    first: int,
    *,
    lock: bool,
    many: bool,
    assumed: Assumed | None,
    may_be_hidden: bool = False,
) -> Opened:
    """`assumed` makes the frame virtual. With `may_be_hidden`, so does row security that a preview cannot pass."""
    params = {"relation": relation, "first": first, "assumed": assumed.schema_changes if assumed else []}
    stage, stamps, hidden, refusals = None, [], False, []
    if assumed is None:
        _, opened, hidden, refusals = conn.execute(OPEN, {"relation": relation, "lock": lock, "many": many}).fetchall()[
            0
        ]
        if "problem" in opened:
            raise Untrusted(completed(opened["problem"]))
        if hidden and not may_be_hidden:
            raise Untrusted("forces row security on its owner, so its live rows cannot be read without locking it")
        layout, stage, stamps = (
            Layout.from_json(opened["layout"]),
            None if hidden else opened["stage"],
            opened["stamps"],
        )
    ids = [row[0] for row in conn.execute(LAYOUTS_SINCE, params)]
    past = journal.layouts(ids)
    if assumed is not None:
        layout = past[ids[0]]
    events = {_unseen(layout, pos, detail): cancelled for pos, detail, cancelled in conn.execute(UNSEEN_SINCE, params)}
    same_keys = all(other.identity == layout.identity for other in past.values())
    keyed = bool(layout.key) and (same_keys or assumed is not None)
    always_there = [
        index
        for index, column in enumerate(layout.column_ids)
        if layout.declared[index] != "hidden" and all(column in other.column_ids for other in past.values())
    ]
    uniform = all(other.column_ids == layout.column_ids for other in past.values())
    frame = Frame(
        layout,
        identity=layout.key if keyed else tuple(always_there),
        keyed=keyed,
        stamps=stamps,
        unseen=[unseen for unseen, cancelled in events.items() if not cancelled],
        churned=bool(events) or len(past) > 1,
        rewritten=frozenset(index for unseen in events if not unseen.gone_only for index in unseen.columns or ()),
        rows_away=(bool(events) or len(past) > 1) and conn.execute(ROWS_AWAY, params).fetchall()[0][0],
        virtual=assumed is not None or hidden,
        omitted=assumed.spans if assumed else (),
    )
    return Opened(frame, stage, uniform, same_keys, hidden, [Refusal(**each) for each in refusals or ()])


def _unseen(layout: Layout, pos: int, detail: dict[str, object]) -> UnseenWrite:
    columns = detail.get("columns")
    if not isinstance(columns, list):
        return UnseenWrite(pos, "a TRUNCATE", None)
    indexes = tuple(index for index, column in enumerate(layout.column_ids) if column in columns)
    if detail["what"] == "restore":
        return UnseenWrite(pos, "an undo that brought the column back while the row was away", indexes, gone_only=True)
    return UnseenWrite(pos, "a rewrite of the column", indexes)
