"""The SQL statement that made a change, with what analysis says it assigned and read."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from gmonk.analysis import (
    OPAQUE,
    UNKNOWN,
    Attached,
    Caller,
    Code,
    Inference,
    Origin,
    Read,
    Shape,
    attached_to,
    shape_of,
)
from gmonk.journal.definitions import Timeline
from gmonk.journal.layouts import Layout
from gmonk.kinds import UPDATE, WRITE_KINDS

_assigns_as_a_script = re.compile(r" = v\.new_\d+::").search  # see gmonk/reversal/script/statements.py


class Statement:
    """A row of gmonk.statement. It is parsed only when someone asks for its shape."""

    __slots__ = ("_inferences", "_shape", "_timeline", "id", "kind", "origin", "source", "target")

    def __init__(
        self, id: int, source: int, target: Layout | None, kind: str, origin: Origin, timeline: Timeline | None
    ) -> None:
        self.id = id
        self.source = source
        self.target = target
        self.kind = kind
        self.origin = origin
        self._timeline = timeline
        self._shape: Shape | None = None
        self._inferences: dict[Layout, Inference] = {}

    @property
    def text(self) -> str:
        return self.origin.text

    @property
    def code(self) -> Code | None:
        """The definitions that were in force. An override has no position, and a negative id."""
        return self._timeline.code(self.id if self.id > 0 else None) if self._timeline else None

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            code = self.code
            table = code and self.target and code.table(self.target.relation)
            self._shape = shape_of(code, table, self.kind, self.origin) if code and table else UNKNOWN
        return self._shape

    def attached(self, layout: Layout) -> Attached | None:
        """The triggers and policies that a table had when this wrote to it."""
        code = self.code
        return attached_to(code, layout.relation) if code else None

    def reads(self, layout: Layout | None = None) -> list[Read]:
        """What it and the triggers that it fired read of other rows. `layout` is the partition, if it wrote one."""
        if self.id == 0:  # an untagged insert or delete has no marker, and what it copied is beyond the journal
            return []
        table = layout or self.target
        attached = table and self.kind in WRITE_KINDS and self.attached(table)
        assigned = self.shape.assigned if self.kind == UPDATE and self.shape.known else None
        firings = attached.firings(self.kind, assigned) if attached else ()
        return [*self.shape.reads, *(read for firing in firings for read in firing.reads)]

    def runs_functions(self) -> bool:
        """Whether any of the user's may have had a part in it."""
        attached = self.attached(self.target) if self.target else None
        has_triggers = attached is None or attached.triggers != []
        return has_triggers or bool(self.origin.callers) or any(t.calls_functions for t, _ in self.shape.candidates)

    @property
    def is_scripted_undo(self) -> bool:
        """Whether it is an update of `reverse-plan --sql`. What tells it so outlasts the removal of its literals."""
        return self.text.startswith("UPDATE ONLY ") and bool(_assigns_as_a_script(self.text))

    def inference(self, layout: Layout) -> Inference:
        found = self._inferences.get(layout)
        if found is None:
            columns = layout.columns
            if self.is_scripted_undo:  # as a declared op it would commute with the very change that it took back
                columns = tuple(replace(column, declared=None) for column in columns)
            found = self._inferences[layout] = Inference(self.shape, columns, self.attached(layout))
        return found


def no_statement() -> Statement:
    return Statement(0, 0, None, UPDATE, Origin("", OPAQUE), None)


def stack_text(callers: Sequence[Caller]) -> str | None:
    """For gmonk.statement.stack."""
    return json.dumps(callers) if callers else None


def callers_in(stack: str | None) -> tuple[Caller, ...]:
    return tuple(Caller(*caller) for caller in json.loads(stack)) if stack else ()
