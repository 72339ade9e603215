"""The op algebra. Nothing here does I/O, and values are PostgreSQL's text forms.

A `Write` is what one statement did to one cell. A `Cell` collects the writes that stay and works out the value without
one that goes, and `Readers` says whether the writes that read the cell would have done the same.
"""

from gmonk.ops.cell import Cell, replay
from gmonk.ops.commuting import commutes, composes, registers
from gmonk.ops.form import Write
from gmonk.ops.guards import Guard, differs
from gmonk.ops.model import NO_TAG, Column, Conflict, ConflictKind, Op, op_of
from gmonk.ops.readers import Readers
from gmonk.ops.set import assignment

__all__ = [
    "NO_TAG",
    "Cell",
    "Column",
    "Conflict",
    "ConflictKind",
    "Guard",
    "Op",
    "Readers",
    "Write",
    "assignment",
    "commutes",
    "composes",
    "differs",
    "op_of",
    "registers",
    "replay",
]
