"""The dependency graph: which actions depend on which.

`dependents` sweeps the journal once, oldest first. Each affected action leaves taints on the rows, cells, values and
objects that it wrote, and each later change looks up only the taints that it could depend on.
"""

from gmonk.graph.model import Edge, Graph, Kind, UntaggedWrite
from gmonk.graph.sweep import copies_of, dependents

__all__ = ["Edge", "Graph", "Kind", "UntaggedWrite", "copies_of", "dependents"]
