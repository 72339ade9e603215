"""The `jsonb-merge` op: c || x, c - key, c #- path, jsonb_set and c[key] = x. Paths are undone apart."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from gmonk.ops.form import WHOLE_CELL, Form, Write
from gmonk.ops.jsonb_keys import Edit, Editing, Merges
from gmonk.ops.jsonb_paths import ANY_KEY, PathStep, Pattern, steps_of
from gmonk.ops.jsonb_text import ABSENT, Document, object_text, put, read_object, value_at
from gmonk.ops.model import Column, ConflictKind, Op, Path, Uncertain
from gmonk.sqlparse.expression import Node
from gmonk.sqlparse.lexer import Literals


class JsonbMerge(Editing):
    op = Op.JSONB_MERGE
    composes = False
    lane = Merges

    steps: Sequence[PathStep] = (ANY_KEY,)
    coalesces = True

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.type == "jsonb"

    @classmethod
    def recognise(cls, column: Column, node: Node, literals: Literals) -> Self | None:
        found = steps_of(node, column.name, literals)
        if found is None or node.uncast().kind == "column" or node.uncast().name == "coalesce":
            return None
        form = cls(column)
        form.steps, form.coalesces = found
        form.literal = all(None not in step.pattern for step in form.steps)
        return form

    def fits(self, before: str | None, after: str | None) -> bool:
        if after is None or (before is None and not self.coalesces):
            return before == after
        try:
            old, new = read_object(before), read_object(after)
            for edit in self._edits(old, new):
                put(old, edit.path, edit.new, edit.creates)
            return old == new
        except (Uncertain, RecursionError):
            return False

    def either(self, others: list[Form]) -> Form | None:
        form = JsonbMerge(self.column)
        merges = [each for each in (self, *others) if isinstance(each, JsonbMerge)]
        form.steps = [step for each in merges for step in each.steps]
        form.coalesces, form.literal = self.coalesces, all(each.literal for each in merges)
        return form if all(each.coalesces == self.coalesces for each in merges) else None

    def edits(self, write: Write) -> list[Edit]:
        if write.memo is None:
            write.memo = self._edits(read_object(write.before), read_object(write.after))
        edits: list[Edit] = write.memo
        return edits

    def registers(self, write: Write) -> tuple[Path, ...]:
        if write.is_by_value and not write.inverse:
            return self.paths_changed(write)
        try:
            return (*(edit.path for edit in self.edits(write)), *self._unknown_keys(write))
        except Uncertain:
            return WHOLE_CELL

    def _unknown_keys(self, write: Write) -> list[Path]:
        """The objects in which it may have given any key the value that it had."""
        if write.is_by_value:
            return []
        patterns = (step.pattern for step in self.steps if None in step.pattern)
        return [tuple(key or "" for key in pattern[: pattern.index(None)]) for pattern in patterns]

    def paths_changed(self, write: Write) -> tuple[Path, ...]:
        try:
            changed = tuple(edit.path for edit in self.edits(write) if edit.old != edit.new)
        except Uncertain:
            return WHOLE_CELL
        return WHOLE_CELL if (write.before is None) != (write.after is None) and not changed else changed

    def paths_read(self, write: Write) -> tuple[Path, ...]:
        try:
            return tuple(edit.path for edit in self.edits(write) if edit.relative)
        except Uncertain:
            return WHOLE_CELL

    def forced(self, write: Write, current: str | None) -> str | None:
        if current is None:
            return write.before
        try:
            document, before = read_object(current), read_object(write.before)
            for path in filter(None, self.paths_changed(write)):
                put(document, path, value_at(before, path), create=value_at(before, path) is not ABSENT)
            return write.before if document == before else object_text(document)
        except Uncertain:
            return write.before

    def is_order_sensitive(self) -> bool:
        return False

    def is_undone(self, write: Write, current: str | None) -> bool:
        if current is None or write.before is None:
            return current == write.before
        try:
            document, edits = read_object(current), self.edits(write)
        except Uncertain:
            return False
        return all(value_at(document, edit.path) == edit.old and not edit.made for edit in edits)

    def is_partly_undone(self, write: Write, current: str | None) -> bool:
        try:
            document, edits = read_object(current), self.edits(write)
        except Uncertain:
            return False
        return any(edit.new != edit.old == value_at(document, edit.path) for edit in edits)

    def apply(self, write: Write, value: str | None) -> str | None:
        if value is None and not self.coalesces:
            return None
        if write.after is None and not write.inverse:
            raise Uncertain("it merged into NULL, which hides its operand")
        document = read_object(value)
        for edit in self.edits(write):
            if edit.relative and value_at(document, edit.path) != edit.old:
                raise Uncertain(f"it depended on what the key {'.'.join(edit.path)!r} held")
            if edit.missed and value_at(document, edit.path[:-1]) is not ABSENT:
                raise Uncertain(f"it had no effect on the key {'.'.join(edit.path)!r}, which hides its operand")
            put(document, edit.path, edit.new, edit.creates)
        after = read_object(write.after)
        for path in self._unknown_keys(write):
            if value_at(document, path) != value_at(after, path):
                raise Uncertain("its keys are not in the statement", kind=ConflictKind.REPEATED)
        return object_text(document)

    def _edits(self, old: Document, new: Document) -> list[Edit]:
        edits: dict[Path, Edit] = {}
        for step in self.steps:
            for path, cut_short in _expand(step.pattern, (), old, new):
                relative = step.relative or cut_short or (path in edits and edits[path].relative)
                before, after = value_at(old, path), value_at(new, path)
                missed = before is ABSENT and after is ABSENT and not step.removes
                made = value_at(old, path[:-1]) is ABSENT and value_at(new, path[:-1]) is not ABSENT
                edits[path] = Edit(path, before, after, relative, step.creates, missed, made)
        # A path that is written whole covers those beneath it.
        return [edit for path, edit in edits.items() if not any(path[:end] in edits for end in range(1, len(path)))]


def _expand(pattern: Pattern, path: Path, old: Any, new: Any) -> Iterator[tuple[Path, bool]]:
    """The paths that a pattern wrote, and whether each stops early: an array is one register."""
    if not pattern:
        yield path, False
    elif not all(value is ABSENT or isinstance(value, dict) for value in (old, new)):
        yield path, True
    else:
        old, new = ({} if value is ABSENT else value for value in (old, new))
        keys = [pattern[0]]
        if pattern[0] is None:
            keys = [key for key in old | new if old.get(key, ABSENT) != new.get(key, ABSENT)]
        for key in keys:
            yield from _expand(pattern[1:], (*path, key or ""), old.get(key, ABSENT), new.get(key, ABSENT))
