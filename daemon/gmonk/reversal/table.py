"""One table's share of a reversal: quiet changes in SQL, contested rows through the unwinding."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from gmonk.database import Connection
from gmonk.journal.history import PENDING, Journal
from gmonk.journal.images import Row
from gmonk.reversal import actions, lines
from gmonk.reversal.contested import History
from gmonk.reversal.frames import Opened
from gmonk.reversal.ledger import Entry, Ledger
from gmonk.reversal.lines import Line
from gmonk.reversal.model import RowWrite
from gmonk.reversal.quiet import Quiet
from gmonk.reversal.refusals import refused
from gmonk.reversal.spans import Span, without
from gmonk.reversal.staging import Live, Stage, row_write
from gmonk.reversal.unwind import Choice, Step, Unwinding, unwind


class MustStage(Exception):
    """Writing straight from the journal has turned out not to be safe."""


class TableWork:
    def __init__(
        self, conn: Connection, journal: Journal, opened: Opened, spans: list[Span], lock: bool, last: int
    ) -> None:
        self.frame = frame = opened.frame
        self.stage = Stage(conn, journal.codec, frame, opened.stage, lock) if opened.stage else None
        self.history = History(journal, frame.layout, spans, spans[0].first, last)
        self.spans = spans
        self.lines: list[Line] = []
        self.unwound: list[Unwinding] = []
        self.quiet: dict[int, int] = {}  # how many rows each action's quiet changes write
        self.planned = 0
        self.direct = False
        self._quiet = Quiet(conn, frame.layout.relation)
        self._conn, self._opened, self._lock, self._seen = conn, opened, lock, last
        self._has_quiet = frame.keyed and opened.uniform and opened.same_keys and not frame.unseen and not frame.virtual
        self._removed: set[int] = set()
        self._live: dict[Hashable, list[Live]] = {}
        self._lines_of: dict[int, list[int]] | None = None
        self._at: dict[Hashable, list[Line]] = {}
        self._grouped = 0  # how many changes the lines were made from
        self._unwound_before: dict[int, tuple[object, Unwinding]] = {}  # by a line's first position, with its inputs

    def load(self, after_own_writes: bool) -> None:
        """Read the history. Nothing is locked yet, so that locks are held for less."""
        if after_own_writes:
            self.history.include_pending()
        if not self._opened.same_keys:
            self.history.load_everything()
        elif not self._has_quiet:
            self.history.load_contested(all_selected=True)
        elif after_own_writes:
            self.history.load_contested(all_selected=False)
        else:
            self._load_unless_quiet()

    def _load_unless_quiet(self) -> None:
        quiet, history = self._quiet, self.history
        quiet.select(self.spans)
        counts = quiet.counts
        if counts.total() > history.last - history.first and set(counts) in ({"i"}, {"d"}):
            return  # nothing else has happened, and no key comes or goes twice running
        plain = not (self.frame.rewritten or {"lock", "stamp", "hidden"} & set(self.frame.layout.declared))
        keys = quiet.compose(history, self.spans) if plain else None
        if keys is None:
            history.load_contested(all_selected=False)
        else:
            history.load(keys)

    def plan_ahead(self, choice: Choice) -> None:
        """Unwind each row as the journal leaves it. Under the locks, that is repeated only for those that differ."""
        self._group()
        for line in self.lines:
            line.live = line.last
            self._unwind(line, choice)

    def _group(self) -> None:
        frame = self.frame
        if self._grouped != len(self.history.changes):
            self._grouped = len(self.history.changes)
            changes = lines.remaining(self.history.in_order(), frame.omitted)
            self.lines, self._at = lines.group(changes, frame)
            self._lines_of = None
            if not frame.keyed:
                lines.find_rivals(changes, self.lines, frame)
            elif self._opened.uniform:
                self.history.add_earlier(self.lines, frame)

    def _unwind(self, line: Line, choice: Choice) -> Unwinding:
        """An unwinding that found nothing in its way holds for as long as its inputs stay the same."""
        changes = line.changes
        staying = choice.staying.intersection(change.action for change in changes) if choice.staying else None
        decided = (staying, staying & choice.conflicted) if staying else None
        inputs = (changes, line.live, line.rival, len(line.earlier), decided)
        known = self._unwound_before.get(changes[0].pos)
        if known and known[0] == inputs and not choice.left:
            return known[1]
        result = unwind(line, self.frame, choice)
        if self._lock and not (result.findings or result.staying or choice.left):
            self._unwound_before[changes[0].pos] = inputs, result
        return result

    def seize_quiet(self, may_skip: bool) -> None:
        """With `may_skip`, the rows may be left for the write itself to lock and compare."""
        if self._has_quiet and self.stage:
            self._select_quiet()
            self.direct = may_skip and self._is_apart() and not self._quiet.needs_staging()
            if self.quiet and not self.direct and (surprising := self.stage.add_quiet(self._quiet.spans)):
                self.history.load_positions(surprising)

    def _select_quiet(self) -> None:
        self._removed = set(self.history.changes)
        self._quiet.select(without(self.spans, sorted(self._removed)))
        self.quiet = self._quiet.by_action()

    def _is_apart(self) -> bool:
        """Whether the checks of the contested rows come out the same without the quiet ones."""
        return not self.history.changes or self._quiet.counts.keys() <= {"u", "n"}

    def seize_contested(self) -> bool:
        """Sort what is loaded into rows, and find each live. Returns whether it had to look any up."""
        if self.stage and self.quiet and (promoted := self.history.changes.keys() - self._removed):
            self.stage.remove_quiet(promoted)
            self._select_quiet()
            if self.direct and not self._is_apart():
                raise MustStage
        self._group()
        self.unwound, at = [], self._at
        for line in self.lines:
            line.tid = line.live = None
        wanted: dict[Hashable, Row] = {
            key: here[-1].last or lines.image(here[-1].changes[-1])
            for key, here in at.items()
            if here and (key not in self._live or (self._lock and not self._live[key] and here[-1].last is not None))
        }
        if self.stage and wanted:
            found = self.stage.look_up(wanted.values())
            self._live |= {key: found.get(key, []) for key in wanted}
        for key, here in at.items():
            self._pair(here, self._live.get(key, []))
        return bool(wanted)

    def _pair(self, here: list[Line], live: list[Live]) -> None:
        """Give the live rows at one key to its lines: first to those that the journal leaves alive."""
        if len(here) > 1:
            here = sorted(here, key=lambda line: (line.last is None, -line.changes[-1].pos))
        for index, line in enumerate(here):
            if index < len(live):
                line.tid, line.live = live[index]
            # A preview's snapshot is older than the journal's newest changes.
            if self.frame.virtual or (not self._lock and self._seen < line.changes[-1].pos < PENDING):
                truncated = any(u.columns is None and u.pos > line.changes[-1].pos for u in self.frame.unseen)
                line.live = None if truncated else line.last

    def unwind(self, choice: Choice, actions: Collection[int] | None) -> None:
        """Every row, or again those that these actions touch."""
        if actions is None or not self.unwound:
            self.unwound = [self._unwind(line, choice) for line in self.lines]
            return
        if self._lines_of is None:
            self._lines_of = defaultdict(list)
            for index, line in enumerate(self.lines):
                for action in {change.action for change in line.changes if change.action is not None}:
                    self._lines_of[action].append(index)
        for index in {index for action in actions for index in self._lines_of.get(action, ())}:
            self.unwound[index] = self._unwind(self.lines[index], choice)

    def restage(self, choice: Choice) -> None:
        if self.stage:
            self.stage.switch_off(choice.staying & self.quiet.keys())
            self.planned = self.stage.replace_planned(
                (-1 - index, line.tid, line.live, unwound.result)
                for index, (line, unwound) in enumerate(zip(self.lines, self.unwound, strict=True))
                if unwound.steps
            )

    def steps(self) -> Iterator[Step]:
        return (step for unwound in self.unwound for step in unwound.steps)

    def refused(self) -> Iterable[tuple[int, str]]:
        """The actions whose undo needs rights that gmonk lacks, each with the reason."""
        refusals = self._opened.refusals
        return refused(refusals, self._quiet.tallies if self.quiet else (), list(self.steps())) if refusals else ()

    def writes(self, staying: set[int], most: int) -> tuple[int, Iterable[RowWrite]]:
        """How many rows would be written, and some of them. None are known where a schema change comes first."""
        if self.stage:
            return self.planned + sum(n for a, n in self.quiet.items() if a not in staying), self.stage.writes(most)
        pairs = zip(self.lines, self.unwound, strict=True) if self._opened.hidden else ()
        rows = [(line.live, each.result) for line, each in pairs if each.steps and line.live != each.result]
        return len(rows), (row_write(self.frame.layout, *row) for row in rows[:most])

    def record(self, ledger: Ledger, staying: set[int], effective: set[int], deferred: bool) -> None:
        """An action that is all noop is not marked undone, unless it never changed anything.

        But where another action put a part back, undoing that one must not bring the part back a second time.
        """
        self._quiet.leave_out(staying)
        ledger.add_quiet(self._quiet, deferred)
        put_back = [pair for unwound in self.unwound for pair in unwound.put_back.items()]
        by_actions = actions.at_positions(self._conn, {pos for pos, _ in put_back})
        marked = effective | {action for pos, action in put_back if pos in by_actions}
        steps = [s for s in self.steps() if s.change.action in marked or s.change.before == s.change.after]
        if steps:
            steps.sort(key=lambda step: -step.change.pos)
            ledger.add(self.frame.layout, _entries(steps))

    def write_direct(self) -> None:
        if not self._quiet.write():
            raise MustStage


def size(spans: Iterable[Span]) -> int:
    """They hold at most this many changes."""
    return sum(span.last - span.first + 1 for span in spans)


def _entries(steps: Iterable[Step]) -> Iterator[Entry]:
    for change, kind, before, after, codes, _, _ in steps:
        action = change.action or 0
        root, owner = change.root or change.pos, change.owner or action
        yield Entry(
            change.statement.id, change.pos, root, owner, action, not change.negated, kind, codes, before, after
        )
