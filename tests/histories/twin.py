"""The twin: a database without gmonk, in which a history is one transaction that can be rolled back and replayed."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psycopg

from tests.histories.model import Sql

INSPECTION = Path(__file__).with_name("inspection.sql").read_text()
TRACING = Path(__file__).with_name("tracing.sql").read_text()
IDENTIFYING = ("id", "region", "word")

is_ddl = re.compile(r"\b(create|alter|drop) ").search


def contents(conn, definitions):
    """A count of (table, row as JSON). With `definitions`, those of the schema's objects are rows too."""
    query = "select * from inspection.rows()" + " union all select * from inspection.definitions()" * definitions
    return Counter(conn.execute(query).fetchall())


@dataclass
class Trace:
    """What one statement did in the twin."""

    statement: Sql
    copied: list | None = None
    rounded: bool = False
    matched: Counter = field(default_factory=Counter)  # the rows that it wrote itself, by their identity
    merged_in: int = 0  # the rows that it inserted itself, if it is a MERGE
    changes: list = field(default_factory=list)  # (table, before, after), with those of triggers and foreign keys


class Twin:
    def __init__(self, conn):
        self.conn = conn
        self._has_retyped = False  # a trigger function's plan fails once a column has another type

    def restart(self):
        """Go back to the first rows."""
        self.conn.execute("rollback; begin" + "; discard plans" * self._has_retyped)
        self._has_retyped = False

    def write(self, statements):
        """Run them as one transaction would. Returns their traces, or None if that transaction fails."""
        self.conn.execute("savepoint write")
        if self._has_retyped:
            self.conn.execute("discard plans")
        try:
            traces = [self._trace(statement) for statement in statements]
            self.conn.execute("set constraints all immediate; set constraints all deferred; release write")
        except psycopg.DatabaseError:
            self.conn.execute("rollback to write; release write")
            return None
        self._collect(traces[-1])  # what deferred triggers wrote
        return traces

    def _trace(self, statement):
        trace = Trace(statement)
        if statement.copies:
            trace.copied = self.conn.execute(statement.copies).fetchall()
        if statement.rounds:
            trace.rounded = bool(self.conn.execute(statement.rounds).fetchone()[0])
        self.conn.execute(statement.text, statement.params)
        if is_ddl(statement.text):
            self.conn.execute("select inspection.trace_tables()")
            self._has_retyped |= " type " in statement.text
        self._collect(trace)
        return trace

    def _collect(self, trace):
        for table, matched, before, after in self.conn.execute("delete from inspection.trace returning *"):
            if matched and (before or "merge into" not in trace.statement.text):  # MERGE inserts where it matched none
                row = json.loads(before or after)
                trace.matched[table, *(row.get(column) for column in IDENTIFYING)] += 1
            elif matched:
                trace.merged_in += 1
            if before != after:
                trace.changes.append((table, before, after))
