"""Which actions depend on which.

`dependents` sweeps the journal once, oldest first. Each affected action leaves marks on the rows, cells, values and
objects that it wrote, and each later change looks up only the marks that it could meet.
"""

from gmonk.graph.model import Edge, Graph, Kind, UntaggedWrite
from gmonk.graph.sweep import copies_of, dependents

__all__ = ["Edge", "Graph", "Kind", "UntaggedWrite", "copies_of", "dependents"]
