"""Conflicts that no single row's history shows."""

from collections.abc import Mapping, Set

from gmonk.journal.history import Journal
from gmonk.reversal.conflicts import Obstacle
from gmonk.reversal.spans import Span


def obstacles(
    journal: Journal, spans: Mapping[int, list[Span]], going: Set[int], by_value: bool
) -> dict[int, Obstacle]:
    return {}
