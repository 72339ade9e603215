"""Counting the conflicts of row changes by action, table, column and kind, and listing them if asked. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gmonk.journal.layouts import Layout
from gmonk.journal.naming import key_of, named
from gmonk.journal.reader import Change
from gmonk.journal.row_history import RowHistory, image
from gmonk.kinds import UPDATE
from gmonk.ops import ConflictKind
from gmonk.reversal.conflicts import Obstacle, RowConflict
from gmonk.reversal.model import ConflictEntry, ConflictGroup


class ConflictTally:
    """It keeps no change but that of each action's worst conflict, so a row may be dropped once it is added."""

    def __init__(self, lists: bool) -> None:
        self._lists = lists
        self._worst: dict[int, Obstacle] = {}
        self._counts: dict[int, Counter[ConflictGroup]] = defaultdict(Counter)
        self._entries: dict[int, list[ConflictEntry]] = defaultdict(list)

    def add_row(self, layout: Layout, history: RowHistory, findings: Sequence[RowConflict]) -> None:
        """Add the conflicts that were found in one row."""
        by_action: dict[int, list[RowConflict]] = defaultdict(list)
        for finding in findings:
            action, obstacle = finding.change.action or 0, Obstacle(finding.status, (layout, finding), finding.kind)
            by_action[action].append(finding)
            if action not in self._worst or obstacle.severity > self._worst[action].severity:
                self._worst[action] = obstacle
        for action, own in by_action.items():
            for finding in _distinct(own):
                self._counts[action][_group(layout, finding.columns, finding.listed_kind)] += 1
                if self._lists:
                    self._entries[action].append(_entry(layout, history, finding))

    def obstacles(self) -> dict[int, Obstacle]:
        return {
            action: obstacle._replace(
                conflicts=self._counts[action].total(), counts=self._counts[action], entries=self._entries[action]
            )
            for action, obstacle in self._worst.items()
        }


def _distinct(findings: list[RowConflict]) -> Iterator[RowConflict]:
    """One action has one conflict for each cell, however often it wrote it, or else one for the whole row."""
    if len(findings) == 1:
        yield findings[0]
        return
    # A change that stays is in the way of its action's older ones, which is no conflict of their own.
    real = [f for f in findings if not (isinstance(f.blocker, Change) and f.blocker.action == f.change.action)]
    ranked = sorted(real or findings, key=lambda finding: -Obstacle(finding.status, "", finding.kind).severity)
    if any(finding.change.kind != UPDATE or not finding.columns for finding in ranked):
        yield ranked[0]
    else:
        yield from {finding.columns: finding for finding in reversed(ranked)}.values()


def _group(layout: Layout, columns: tuple[int, ...], kind: ConflictKind) -> ConflictGroup:
    return ConflictGroup(layout.name, layout.names[columns[0]] if len(columns) == 1 else None, kind)


def _entry(layout: Layout, history: RowHistory, finding: RowConflict) -> ConflictEntry:
    own = [change for change in history.changes if change.action == finding.change.action]
    table, column, kind = _group(layout, finding.columns, finding.listed_kind)
    shown = finding.columns or range(len(layout.names))
    states = [
        None if row is None else named(layout, row, shown) for row in (own[0].before, own[-1].after, history.live)
    ]
    entry = ConflictEntry(table, key_of(layout, image(own[0])), column, kind, finding.why)
    if column is None:
        return entry._replace(rows=(states[0], states[1], states[2]))
    before, after, live = (state.get(column) if state else None for state in states)
    return entry._replace(before=before, after=after, live=live)
