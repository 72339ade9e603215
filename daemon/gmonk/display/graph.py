"""Showing a dependency graph to a person: a summary, a tree of bounded size, and Graphviz text."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gmonk.database import Connection
from gmonk.display.words import clip, count
from gmonk.graph.model import Edge, Graph
from gmonk.journal.actions import Action
from gmonk.journal.spans import literal

if TYPE_CHECKING:
    import networkx

DEEPEST = 8  # levels of indentation; a longer chain goes straight down
MOST_EDGES = 3  # shown for one action
_ROOT = 0  # above the tree's roots; no action has this id

TABLES = """
SELECT r.id, format('%I.%I', l.schema_name, l.table_name)
FROM gmonk.relation r JOIN gmonk.layout l ON l.id = r.layout"""
NOT_ROWS = """
SELECT action, tool, NULL::integer[] FROM gmonk.effect WHERE action = ANY (%(ids)s::bigint[])
UNION ALL
SELECT a.id, s.op, ARRAY(SELECT relation FROM gmonk.saved_copy WHERE change = ANY (gmonk.pieces_of(s.id))
                         UNION SELECT relation FROM gmonk.schema_footprints(ARRAY[s.id]) WHERE relation IS NOT NULL)
FROM gmonk.event e JOIN gmonk.schema_change s ON s.id = e.ref, gmonk.action_at(e.pos) a
WHERE e.kind = 'schema' AND e.pos >= %(first)s AND a.id IN (SELECT unnest(%(ids)s::bigint[]))"""
GAPS = """
SELECT DISTINCT detail ->> 'reason' FROM gmonk.event
WHERE kind = 'gap' AND pos > %s AND (relation IS NULL OR relation = ANY (%s))"""


@dataclass(frozen=True)
class Radius:
    """What an excise would take back. Actions that are undone already do not count."""

    actions: int
    runs: list[str]
    rows: int
    tables: list[str]
    schema_changes: int
    effects: int
    untagged: int
    gaps: list[str]  # why the journal may lack dependents


class Outline:
    def __init__(self, conn: Connection, graph: Graph) -> None:
        self.graph = graph
        self._tables: Mapping[int, str] = dict(conn.execute(TABLES).fetchall())
        self._deeds: dict[int, list[str]] = {}
        standing = {action.id: action for action in graph.affected if not action.undone}
        relations = {relation for action in standing.values() for relation in action.relations}
        first, schema_changes = graph.affected[0].id, 0
        for action, deed, altered in conn.execute(
            NOT_ROWS, {"ids": literal(action.id for action in graph.affected), "first": first}
        ):
            self._deeds.setdefault(action, []).append(deed)
            if altered is not None and action in standing:
                schema_changes += 1
                relations.update(altered)
        self.radius = Radius(
            actions=len(standing),
            runs=list(dict.fromkeys(action.run for action in standing.values())),
            rows=sum(action.changes for action in standing.values()),
            tables=sorted(self._tables[relation] for relation in relations),
            schema_changes=schema_changes,
            effects=sum(action.kind == "effect" for action in standing.values()),
            untagged=graph.untagged,
            gaps=[reason for (reason,) in conn.execute(GAPS, [first, list(relations)])],
        )

    def title(self, action: Action) -> str:
        parts = [f"{action.run}:{action.seq}"]
        if action.label:
            parts.append(f'"{clip(action.label, 60)}"')
        parts.append(", ".join([*sorted(action.ops), *dict.fromkeys(self._deeds.get(action.id, ()))]))
        if action.changes:
            tables = sorted(self._tables[relation] for relation in action.relations)
            where = ", ".join(tables) if len(tables) <= 3 else count(len(tables), "table")
            parts.append(f"{count(action.changes, 'row')} of {where}")
        return "  ".join(filter(None, [*parts, "(undone)" if action.undone else ""]))

    def tree(self, most: int, whole_run: bool) -> Iterator[tuple[str, str, bool]]:
        """Lines as a prefix, a text and whether it is an action. The `most` actions nearest to the roots are drawn.

        Each stands once, under the source that is fewest edges from a root.
        """
        network = self.graph.network
        roots = [a.id for a in self.graph.seeds if not network.pred[a.id] and (network.succ[a.id] or not whole_run)]
        children: dict[int, list[int]] = {_ROOT: roots}
        order, parents = list(roots), dict.fromkeys(roots, _ROOT)
        for parent in order:
            children[parent] = sorted(child for child in network.succ[parent] if child not in parents)
            parents |= dict.fromkeys(children[parent], parent)
            order += children[parent]
        sizes = Counter(order)
        for node in reversed(order):
            sizes[parents[node]] += sizes[node]
        shown = _nearest(children, most)
        stack: list[tuple[int | str, str, str, int]] = [(_ROOT, "", "", -1)]
        while stack:
            node_or_text, head, body, depth = stack.pop()
            if isinstance(node_or_text, str):
                yield head, node_or_text, False
                continue
            node = node_or_text
            below: list[int | str] = [child for child in children[node] if child in shown]
            if left_out := sum(sizes[child] for child in children[node] if child not in shown):
                below.append(f"... and {count(left_out, 'more action')}")
            if node != _ROOT:
                yield head, self.title(network.nodes[node]["action"]), True
                rail = body + ("│  " if below and depth < DEEPEST else "   ")
                yield from ((rail, text, False) for text in _causes(network, node, parents[node]))
            for place, child in reversed(list(enumerate(below, 1))):
                last = place == len(below)
                if node == _ROOT:
                    stack.append((child, "", "", 0))
                elif depth < DEEPEST:
                    stack.append(
                        (child, body + ("└─ " if last else "├─ "), body + ("   " if last else "│  "), depth + 1)
                    )
                else:
                    stack.append((child, body[:-3] + " ↓ ", body, depth))
        if alone := len(self.graph.affected) - len(order):
            yield "", f"Independent of all others: {count(alone, 'action')}.", False

    def dot(self) -> Iterator[str]:
        yield "digraph deps {"
        yield '  rankdir=LR; node [shape=box, fontname="Helvetica"]; edge [fontname="Helvetica", fontsize=10];'
        seeds = {action.id for action in self.graph.seeds}
        for action in self.graph.affected:
            style = "dashed" if action.undone else "bold" if action.id in seeds else "solid"
            yield f"  a{action.id} [label={_quoted(*self.title(action).split('  '))}, style={style}];"
        for edge in self.graph.edges:
            yield f"  a{edge.source.id} -> a{edge.target.id} [label={_quoted(edge.kind)}, tooltip={_quoted(edge.why)}];"
        for write in self.graph.in_the_way:
            label = _quoted("untagged", f"xid {write.xid}" if write.xid else "no rows journaled")
            yield f"  u{write.pos} [label={label}, shape=octagon, color=red];"
            yield f"  a{write.source.id} -> u{write.pos} [label={_quoted(write.kind)}, tooltip={_quoted(write.why)}];"
        yield "}"


def _nearest(children: Mapping[int, list[int]], most: int) -> set[int]:
    """Siblings join one at a time, so that neither a wide level nor a long chain takes all the room."""
    shown: set[int] = set()
    queue = [(_ROOT, 0)]
    for parent, place in queue:
        if place < len(children[parent]) and len(shown) < most:
            shown.add(children[parent][place])
            queue += [(children[parent][place], 0), (parent, place + 1)]
    return shown


def _causes(network: "networkx.MultiDiGraph[int]", node: int, parent: int) -> Iterator[str]:
    edges: list[Edge] = [data["edge"] for kinds in network.pred[node].values() for data in kinds.values()]
    edges.sort(key=lambda edge: edge.source.id != parent)
    for edge in edges[:MOST_EDGES]:
        yield f"{edge.kind}, after {edge.source.run}:{edge.source.seq}: {edge.why}"
    if len(edges) > MOST_EDGES:
        yield f"and {count(len(edges) - MOST_EDGES, 'more edge')}"


def _quoted(*lines: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a label."""
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'
