"""What a write assigned, with which op, and what it read. Nothing here does I/O.

The answer for whatever cannot be read is "everything". `Definitions` holds the functions, views and triggers as they
were at each position. `shape_of` reads a statement with their help, and `Inference` sets that shape against a row's
images.
"""

from gmonk.analysis.cache import LONGEST_NESTED, footprint
from gmonk.analysis.code import Code
from gmonk.analysis.definitions import Definitions, TableName
from gmonk.analysis.inference import Inference
from gmonk.analysis.reading import UNWRITTEN, Reading
from gmonk.analysis.row_uses import Use
from gmonk.analysis.shape import (
    IN_FUNCTION,
    OPAQUE,
    UNKNOWN,
    Caller,
    Origin,
    Shape,
    reads_of_calls,
    reads_of_create,
    shape_of,
)
from gmonk.analysis.survey import EVERYTHING, Read
from gmonk.analysis.triggers import Attached, Firing, attached_to

__all__ = [
    "EVERYTHING",
    "IN_FUNCTION",
    "LONGEST_NESTED",
    "OPAQUE",
    "UNKNOWN",
    "UNWRITTEN",
    "Attached",
    "Caller",
    "Code",
    "Definitions",
    "Firing",
    "Inference",
    "Origin",
    "Read",
    "Reading",
    "Shape",
    "TableName",
    "Use",
    "attached_to",
    "footprint",
    "reads_of_calls",
    "reads_of_create",
    "shape_of",
]
