"""Laying out the report's two pictures: the dependency graph, and the strip of statuses. No I/O.

The graph has one action a line, so that no text can overlap, and its arrows run in lanes to the left.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gmonk.display.plans import is_troubled
from gmonk.graph import Edge, Graph, UntaggedWrite
from gmonk.journal.actions import Action
from gmonk.report.statuses import WORST_FIRST, shown_status
from gmonk.reversal.model import Plan, Verdict

MOST_NODES = 20
MOST_SOURCES = 3  # arrows into one action
MOST_TARGETS = 8  # arrows out of one
STRIP_CELLS = 120


@dataclass(frozen=True)
class GraphNode:
    action: Action
    line: float
    status: str | None  # None in another run
    causes: list[Edge]


@dataclass(frozen=True)
class Arrow:
    source: float  # lines, from 0
    target: float
    lane: int
    kind: str


@dataclass(frozen=True)
class Picture:
    nodes: list[GraphNode]
    arrows: list[Arrow]
    lanes: int
    links_left_out: int
    independent: int  # actions of the run with no link at all
    elsewhere: int  # actions of other runs that depend on it
    untagged: list[UntaggedWrite]  # the oldest ones
    untagged_count: int


@dataclass(frozen=True)
class Stripe:
    first: int
    last: int
    status: str


def draw(graph: Graph, plan: Plan) -> Picture:
    statuses = {verdict.action.id: shown_status(verdict) for verdict in plan.verdicts}
    links = list({(edge.source.id, edge.target.id): edge for edge in reversed(graph.edges)}.values())
    troubled = {verdict.action.id for verdict in plan.verdicts if is_troubled(verdict)}
    links.sort(key=lambda e: (troubled.isdisjoint((e.source.id, e.target.id)), e.target.id, -e.source.id))
    chosen = _choose(links)
    lines = _lines(chosen)
    drawn = {action.id: action for edge in chosen for action in (edge.source, edge.target)}
    arrows = _route([(lines[edge.source.id], lines[edge.target.id], str(edge.kind)) for edge in chosen])
    linked = {action.id for edge in links for action in (edge.source, edge.target)}
    return Picture(
        nodes=[
            GraphNode(drawn[id], line, statuses.get(id), [edge for edge in chosen if edge.target.id == id])
            for id, line in lines.items()
        ],
        arrows=arrows,
        lanes=max((arrow.lane + 1 for arrow in arrows), default=0),
        links_left_out=len(links) - len(chosen),
        independent=sum(seed.id not in linked for seed in graph.seeds),
        elsewhere=sum(action.id not in statuses for action in graph.affected),
        untagged=graph.in_the_way,
        untagged_count=graph.untagged,
    )


def _choose(links: list[Edge]) -> list[Edge]:
    chosen: list[Edge] = []
    nodes: set[int] = set()
    into: dict[int, int] = defaultdict(int)
    out_of: dict[int, int] = defaultdict(int)
    for edge in links:
        source, target = edge.source.id, edge.target.id
        fits = len(nodes) + (source not in nodes) + (target not in nodes) <= MOST_NODES
        if fits and into[target] < MOST_SOURCES and out_of[source] < MOST_TARGETS:
            chosen.append(edge)
            nodes |= {source, target}
            into[target] += 1
            out_of[source] += 1
    return chosen


def _lines(links: list[Edge]) -> dict[int, float]:
    """Linked actions stay together, in commit order. The clusters keep the order of their links, a little apart."""
    import networkx

    network: networkx.Graph[int] = networkx.Graph([(edge.source.id, edge.target.id) for edge in links])
    clusters = networkx.connected_components(network)
    order = [(n, id) for n, cluster in enumerate(clusters) for id in sorted(cluster)]
    return {id: line + n / 4 for line, (n, id) in enumerate(order)}


def _route(links: list[tuple[float, float, str]]) -> list[Arrow]:
    """The arrows out of one action share a lane, and the shortest stay nearest."""
    ends: dict[float, float] = {}
    for source, target, _ in links:
        ends[source] = max(target, ends.get(source, 0))
    lanes: dict[float, int] = {}
    for source in sorted(ends, key=lambda source: ends[source] - source):
        taken = {lane for other, lane in lanes.items() if other < ends[source] and source < ends[other]}
        lanes[source] = min(set(range(len(taken) + 1)) - taken)
    return [Arrow(source, target, lanes[source], kind) for source, target, kind in links]


def strip(verdicts: Sequence[Verdict]) -> list[Stripe]:
    """The whole run from left to right. A stripe that stands for several actions has the worst status among them."""
    size = -(-len(verdicts) // STRIP_CELLS)
    groups = (verdicts[start : start + size] for start in range(0, len(verdicts), size))
    return [
        Stripe(group[0].action.seq, group[-1].action.seq, min(map(shown_status, group), key=WORST_FIRST.index))
        for group in groups
    ]
