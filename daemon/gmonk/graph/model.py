"""The dependency graph's edges, and the untagged writes in its way, as `deps` shows them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from gmonk.journal.actions import Action
from gmonk.journal.images import Row
from gmonk.journal.layouts import Layout
from gmonk.journal.naming import Values, key_of, place
from gmonk.journal.reader import Change

if TYPE_CHECKING:
    import networkx


class Kind(StrEnum):
    WRITE = "write"
    ROW = "row"
    FOREIGN_KEY = "foreign-key"
    UNIQUE = "unique"
    READ = "read"
    DECLARED = "declared"


class EdgeReason(NamedTuple):
    """What the later write did, as the words before and after the name of a row. They are joined only when shown."""

    opening: str
    closing: str = ""
    layout: Layout | None = None
    row: Row | None = None
    columns: tuple[int, ...] = ()

    def with_key_only(self) -> "EdgeReason":
        """The same without the cells that are never shown, which may be large."""
        key = self.layout.key if self.layout else ()
        if not (key and self.row):
            return self
        return self._replace(row=[self.row[i] if i in key else None for i in range(max(key) + 1)])

    def __str__(self) -> str:
        layout = self.layout
        if layout is None:
            return self.opening + self.closing
        if self.row is not None:
            where = place(layout, self.row, self.columns)
        else:
            where = layout.name + ("." + ", ".join(layout.names[i] for i in self.columns) if self.columns else "")
        return f"{self.opening} {where}{self.closing}"

    def document(self) -> dict[str, Any]:
        layout = self.layout
        key: Values | None = key_of(layout, self.row) if layout and self.row is not None else None
        columns = [layout.names[i] for i in self.columns] if layout else []
        return {"why": str(self), "table": layout and layout.name, "key": key, "columns": columns}


def reference(action: Action) -> dict[str, Any]:
    return {"run": action.run, "seq": action.seq}


@dataclass(slots=True, eq=False)
class Edge:
    """`target` depends on `source`. `change` is the first of the target's that shows it, if a row change does."""

    source: Action
    target: Action
    kind: Kind
    reason: EdgeReason
    change: Change | None

    @property
    def why(self) -> str:
        """What the target did. "It" is the source."""
        return str(self.reason)

    def document(self) -> dict[str, Any]:
        ends = {"from": reference(self.source), "to": reference(self.target)}
        return ends | {"kind": self.kind.value} | self.reason.document()


@dataclass(slots=True, eq=False)
class UntaggedWrite:
    """It would be a dependent of `source`, if it belonged to a run."""

    source: Action
    kind: Kind
    reason: EdgeReason
    pos: int
    committed_at: datetime
    xid: int | None

    @property
    def why(self) -> str:
        return str(self.reason)

    def document(self) -> dict[str, Any]:
        when = {"xid": self.xid, "committed_at": self.committed_at}
        return {"from": reference(self.source), "kind": self.kind.value} | when | self.reason.document()


@dataclass
class Graph:
    """There is at most one edge of each kind between two actions.

    A dependent has an edge for every kind of its dependencies. Edges that a path already implies are left out, and
    where many actions depend on many, each keeps only a few of its sources.
    """

    seeds: list[Action]
    affected: list[Action]  # oldest first, the seeds included
    edges: list[Edge]  # in the order of their targets
    in_the_way: list[UntaggedWrite]  # the oldest ones, oldest first
    untagged: int = 0  # how many there are in all

    @cached_property
    def network(self) -> "networkx.MultiDiGraph[int]":
        """Nodes are action ids, with an `action`; edges are keyed by kind, with an `edge`."""
        import networkx  # slower to import than most graphs are to find

        network: networkx.MultiDiGraph[int] = networkx.MultiDiGraph()
        network.add_nodes_from((action.id, {"action": action}) for action in self.affected)
        for edge in self.edges:
            network.add_edge(edge.source.id, edge.target.id, key=edge.kind, edge=edge)
        return network

    def document(self) -> dict[str, Iterable[dict[str, Any]]]:
        return {
            "edges": [edge.document() for edge in self.edges],
            "affected": [reference(action) for action in self.affected],
            "in_the_way": [write.document() for write in self.in_the_way],
        }
