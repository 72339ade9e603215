"""Statement shapes and the op algebra. Nothing here does I/O, and values are PostgreSQL's text forms.

`shape_of` reads a statement. `Inference` sets that shape against a row's images and yields a `Write` for each
cell. A `Cell` collects the writes that stay and works out the value without one that goes.
"""

from gmonk.ops.cell import Cell, commutes, registers, replay
from gmonk.ops.expression import WHOLE_ROW
from gmonk.ops.form import Write
from gmonk.ops.guards import Guard, differs
from gmonk.ops.inference import UNWRITTEN, Inference
from gmonk.ops.lexer import redact
from gmonk.ops.model import NO_TAG, Column, Conflict, ConflictKind, Op, op_of
from gmonk.ops.parser import statements_in
from gmonk.ops.readers import Readers
from gmonk.ops.set import assignment
from gmonk.ops.shape import UNKNOWN, Read, Shape, shape_of

__all__ = [
    "NO_TAG",
    "UNKNOWN",
    "UNWRITTEN",
    "WHOLE_ROW",
    "Cell",
    "Column",
    "Conflict",
    "ConflictKind",
    "Guard",
    "Inference",
    "Op",
    "Read",
    "Readers",
    "Shape",
    "Write",
    "assignment",
    "commutes",
    "differs",
    "op_of",
    "redact",
    "registers",
    "replay",
    "shape_of",
    "statements_in",
]
