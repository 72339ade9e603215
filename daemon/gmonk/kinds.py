"""The letters and signs by which the journal says what a change did."""

from enum import StrEnum


class ChangeKind(StrEnum):
    """What a change, or its undo, does to its row."""

    INSERT = "i"
    UPDATE = "u"
    DELETE = "d"
    NO_WRITE = "n"  # an undo that found nothing to write
    UNDECIDED = "?"  # never journaled: SQL could not work the undo out, and leaves it to the planner


class UndoCode(StrEnum):
    """What gmonk.change.ops holds in place of an op's letter. The first is for a cell or a row, the rest for a row."""

    FORCED = "!"  # --force overwrote it
    MOVED_OUT = ">"  # the delete that moved a row to another partition
    MOVED_IN = "<"  # the insert of such a move
    ALREADY_BACK = "="  # the undo found the row at its before state


# Looking a member up on its class is slow enough to show in the planner's loops.
INSERT, UPDATE, DELETE, NO_WRITE, UNDECIDED = ChangeKind
FORCED, MOVED_OUT, MOVED_IN, ALREADY_BACK = UndoCode
WRITE_KINDS = INSERT, UPDATE, DELETE
OTHER_HALF: dict[str | None, str] = {MOVED_OUT: MOVED_IN, MOVED_IN: MOVED_OUT}
