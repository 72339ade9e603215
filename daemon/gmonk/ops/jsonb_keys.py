"""The kept merges on one jsonb cell, indexed by the paths that they wrote."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

from gmonk.ops.form import Form, Lane, Tested, Write, run_tagged
from gmonk.ops.jsonb_paths import Pattern
from gmonk.ops.jsonb_text import ABSENT, object_text, put, read_object, value_at
from gmonk.ops.model import ConflictKind, Path, Uncertain


class Edit(NamedTuple):
    """What a write did to one register."""

    path: Path
    old: Any
    new: Any
    relative: bool
    creates: bool
    # It would have stored a value, had the path been there.
    missed: bool
    # The object that holds the path was not there before.
    made: bool


class Editing(Form):
    """What the lane asks of a merge."""

    def edits(self, write: Write) -> list[Edit]:
        raise NotImplementedError


class Merges(Lane):
    __slots__ = ("_at", "_guarded", "_under")

    def __init__(self) -> None:
        super().__init__()
        # The tags of the kept writes to each path, and to anything beneath it.
        self._at: dict[Path, dict[int, None]] = {}
        self._under: dict[Path, dict[int, None]] = {}
        self._guarded: dict[Pattern, dict[int, None]] = {}  # by the path that their WHERE clauses read

    def keep(self, tag: int, write: Write) -> None:
        super().keep(tag, write)
        for tags in self._indexes(write):
            tags[tag] = None

    def cancel(self, tag: int) -> None:
        for tags in self._indexes(self.kept.pop(tag)):
            tags.pop(tag, None)

    def undo(self, write: Write, current: str | None) -> str | None:
        edits = cast(Editing, write.form).edits(write)
        # A key that the write left as it was, or that is back at its before state, needs no undo.
        now = read_object(current) if write.before is not None and current is not None else None
        edits = [e for e in edits if now is None or e.made or e.old not in (e.new, value_at(now, e.path))]
        for edit in edits:
            path = edit.path
            for tags in (self._under.get(path), *(self._at.get(path[:end]) for end in range(len(path) + 1))):
                if tags:
                    raise self._overlap(path, next(reversed(tags)))
        if write.before == write.after:
            return current
        for tested, tags in self._guarded.items():
            if tags and any(edit.path[: len(tested)] == tested[: len(edit.path)] for edit in edits):
                raise Tested(next(reversed(tags)))
        if write.before is None or any(edit.made for edit in edits):
            # The kept writes may rely on an object that this one made.
            value = write.before
            for tag, kept in reversed(self.kept.items()):
                value = run_tagged(tag, kept, value)
            return value
        if current is None and not write.inverse:
            return None
        document = read_object(current)
        for edit in edits:
            if value_at(document, edit.path) != edit.new:
                raise Uncertain(f"the key {'.'.join(edit.path)!r} has changed since")
            put(document, edit.path, edit.old, edit.creates and edit.old is not ABSENT)
        return object_text(document)

    def _overlap(self, path: Path, tag: int) -> Uncertain:
        kept, key = self.kept[tag], ".".join(path)
        if any(path[: len(other)] == other[: len(path)] for other in kept.form.paths_changed(kept)):
            return Uncertain(f"it wrote the key {key!r} too", tag)
        why = f"it gave, or may have given, the key {key!r} the value that it had"
        return Uncertain(why, tag, ConflictKind.REPEATED)

    def _indexes(self, write: Write) -> list[dict[int, None]]:
        found = [self._guarded.setdefault(path, {}) for path in write.guard.paths] if write.guard else []
        for path in write.form.registers(write):
            found.append(self._at.setdefault(path, {}))
            found += [self._under.setdefault(path[:end], {}) for end in range(1, len(path))]
        return found
