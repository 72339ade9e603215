"""Counting the conflicts of row changes by action, table, column and kind, and listing them if asked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gmonk.journal.layouts import Layout
from gmonk.journal.naming import key_of, named
from gmonk.journal.reader import Change
from gmonk.journal.row_history import RowHistory, image
from gmonk.kinds import UPDATE
from gmonk.reversal.conflicts import Obstacle, RowConflict
from gmonk.reversal.model import ConflictEntry, ConflictGroup
from gmonk.spool import Joined, Spool


class ConflictTally:
    """It keeps no change but that of each action's worst conflict, so a row may be dropped once it is added."""

    def __init__(self, lists: bool) -> None:
        self._lists = lists
        self._worst: dict[int, Obstacle] = {}
        self._counts: dict[int, Counter[ConflictGroup]] = defaultdict(Counter)
        self._entries: dict[int, Spool[ConflictEntry]] = defaultdict(Spool)
        self._spilled: dict[int, list[Iterable[ConflictEntry]]] = defaultdict(list)

    def add_row(self, layout: Layout, history: RowHistory, findings: Sequence[RowConflict]) -> None:
        """Add the conflicts that were found in one row."""
        for finding in findings:
            self.add_worst(layout, finding)
        for finding in distinct(findings):
            self.add_count(finding.change.action or 0, group_of(layout, finding), 1)
            if self._lists:
                self._entries[finding.change.action or 0].extend([listed(layout, history, finding)])

    def add_worst(self, layout: Layout, finding: RowConflict) -> None:
        """Let a conflict stand for its action, if it is worse than those so far. It is not counted."""
        action, obstacle = finding.change.action or 0, Obstacle(finding.status, (layout, finding), finding.kind)
        if action not in self._worst or obstacle.severity > self._worst[action].severity:
            self._worst[action] = obstacle

    def add_count(self, action: int, group: ConflictGroup, count: int) -> None:
        self._counts[action][group] += count

    def add_entries(self, action: int, entries: Iterable[ConflictEntry]) -> None:
        """They are read only when they are listed."""
        self._spilled[action].append(entries)

    def obstacles(self) -> dict[int, Obstacle]:
        return {
            action: obstacle._replace(
                conflicts=self._counts[action].total(),
                counts=self._counts[action],
                entries=Joined([self._entries.get(action, ()), *self._spilled[action]]),
            )
            for action, obstacle in self._worst.items()
        }


def distinct(findings: Sequence[RowConflict]) -> Sequence[RowConflict]:
    """Those of one row's conflicts that count."""
    if len(findings) == 1:
        return findings
    by_action: dict[int | None, list[RowConflict]] = defaultdict(list)
    for finding in findings:
        by_action[finding.change.action].append(finding)
    return [finding for own in by_action.values() for finding in _distinct(own)]


def _distinct(findings: list[RowConflict]) -> Iterator[RowConflict]:
    """One action has one conflict for each cell, however often it wrote it, or else one for the whole row."""
    # A change that stays is in the way of its action's older ones, which is no conflict of their own.
    real = [f for f in findings if not (isinstance(f.blocker, Change) and f.blocker.action == f.change.action)]
    ranked = sorted(real or findings, key=lambda finding: -Obstacle(finding.status, "", finding.kind).severity)
    if any(finding.change.kind != UPDATE or not finding.columns for finding in ranked):
        yield ranked[0]
    else:
        yield from sorted({f.columns: f for f in reversed(ranked)}.values(), key=lambda finding: finding.columns)


def group_of(layout: Layout, finding: RowConflict) -> ConflictGroup:
    column = layout.names[finding.columns[0]] if len(finding.columns) == 1 else None
    return ConflictGroup(layout.name, column, finding.listed_kind)


def listed(layout: Layout, history: RowHistory, finding: RowConflict) -> ConflictEntry:
    own = [change for change in history.changes if change.action == finding.change.action]
    table, column, kind = group_of(layout, finding)
    shown = finding.columns or range(len(layout.names))
    states = [
        None if row is None else named(layout, row, shown) for row in (own[0].before, own[-1].after, history.live)
    ]
    entry = ConflictEntry(table, key_of(layout, image(own[0])), column, kind, finding.why)
    if column is None:
        return entry._replace(rows=(states[0], states[1], states[2]))
    before, after, live = (state.get(column) if state else None for state in states)
    return entry._replace(before=before, after=after, live=live)
