"""The `set` op: plain assignment, and everything that is not recognised as another op."""

from gmonk.ops.form import Form, Write
from gmonk.ops.model import Column, Op


class Set(Form):
    op = Op.SET
    composes = False

    def apply(self, write: Write, value: str | None) -> str | None:
        return write.after

    def is_undone(self, write: Write, current: str | None) -> bool:
        return current == write.before


def assignment(index: int, column: Column, before: str | None, after: str | None) -> Write:
    """A plain `set` write."""
    return Write(index, Set(column), before, after)
