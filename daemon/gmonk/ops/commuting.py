"""Whether two writes to one cell commute: they have the same op, and that op composes or their registers are apart."""

from collections.abc import Sequence

from gmonk.ops.form import Write
from gmonk.ops.model import Path, op_of
from gmonk.ops.registry import FORMS


def composes(code: str) -> bool:
    """Whether all writes of the op with this letter commute with each other."""
    return FORMS[op_of(code)].composes


def registers(write: Write) -> tuple[Path, ...]:
    """The paths within the cell that the write wrote. `((),)` is the whole cell."""
    return write.form.registers(write)


def commutes(earlier: Write, later: Write) -> bool:
    """This goes by ops and registers, and leaves guards aside."""
    if earlier.op is not later.op or earlier.form.composes:
        return earlier.op is later.op
    mine, theirs = registers(earlier), registers(later)
    return not (_within(mine, theirs) or _within(theirs, mine))


def _within(paths: Sequence[Path], others: Sequence[Path]) -> bool:
    known = set(others)
    return any(path[:end] in known for path in paths for end in range(len(path) + 1))
