"""Planning one table's undo: its bulk changes stay in SQL, and its contested rows are walked in Python."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from gmonk.database import Connection
from gmonk.journal import actions
from gmonk.journal.cancellation import remaining, standing
from gmonk.journal.images import Row
from gmonk.journal.reader import PENDING, Change, Journal
from gmonk.journal.row_history import Frame, RowHistory, group, image
from gmonk.journal.spans import Span, without
from gmonk.journal.table_history import TableHistory
from gmonk.kinds import DELETE, INSERT, NO_WRITE, UPDATE
from gmonk.reversal.bulk import BulkChanges
from gmonk.reversal.model import RowWrite
from gmonk.reversal.open_table import Opened
from gmonk.reversal.refusals import refused
from gmonk.reversal.staging import Live, Stage, row_write
from gmonk.reversal.steps import Choice, UndoStep
from gmonk.reversal.undo_log import LogEntry, UndoLog
from gmonk.reversal.unwind import Unwinding, unwind


class MustStage(Exception):
    """Writing straight from the journal has turned out not to be safe."""


class TableWork:
    def __init__(
        self, conn: Connection, journal: Journal, opened: Opened, spans: list[Span], lock: bool, last: int
    ) -> None:
        self.frame = frame = opened.frame
        self.stage = Stage(conn, journal.codec, frame, opened.stage, lock) if opened.stage else None
        self.history = TableHistory(journal, frame.layout, spans, spans[0].first, last)
        self.spans = spans
        self.row_histories: list[RowHistory] = []
        self.unwound: list[Unwinding] = []
        self.bulk: dict[int, int] = {}  # how many rows each action's bulk changes write
        self.planned = 0
        self.direct = False
        self._bulk = BulkChanges(conn, frame.layout.relation)
        self._conn, self._opened, self._lock, self._seen = conn, opened, lock, last
        self._has_bulk = frame.keyed and opened.uniform and opened.same_keys and not frame.unseen and not frame.virtual
        self._removed: set[int] = set()
        self._live: dict[Hashable, list[Live]] = {}
        self._histories_of: dict[int, list[int]] | None = None
        self._at: dict[Hashable, list[RowHistory]] = {}
        self._grouped = 0  # how many changes the histories were made from
        self._unwound_before: dict[int, tuple[object, Unwinding]] = {}  # by a history's first position, with its inputs

    def load(self, after_own_writes: bool) -> None:
        """Read the history. Nothing is locked yet, so that locks are held for less."""
        if after_own_writes:
            self.history.include_pending()
        if not self._opened.same_keys:
            self.history.load_everything()
        elif not self._has_bulk:
            self.history.load_contested(all_selected=True)
        elif after_own_writes:
            self.history.load_contested(all_selected=False)
        else:
            self._load_unless_bulk()

    def _load_unless_bulk(self) -> None:
        bulk, history = self._bulk, self.history
        bulk.select(self.spans)
        counts = bulk.counts
        if counts.total() > history.last - history.first and set(counts) in ({INSERT}, {DELETE}):
            return  # nothing else has happened, and no key comes or goes twice running
        plain = not (self.frame.rewritten or {"lock", "stamp", "hidden"} & set(self.frame.layout.declared))
        keys = bulk.compose(history, self.spans) if plain else None
        if keys is None:
            history.load_contested(all_selected=False)
        else:
            history.load(keys)

    def plan_ahead(self, choice: Choice) -> None:
        """Unwind each row as the journal leaves it. Under the locks, that is repeated only for those that differ."""
        self._group()
        for history in self.row_histories:
            history.live = history.last
            self._unwind(history, choice)

    def _group(self) -> None:
        frame = self.frame
        if self._grouped != len(self.history.changes):
            self._grouped = len(self.history.changes)
            changes = remaining(self.history.in_order(), frame.omitted)
            self.row_histories, self._at = group(changes, frame)
            self._histories_of = None
            if not frame.keyed:
                _find_duplicate_writes(changes, self.row_histories, frame)
            elif self._opened.uniform:
                self.history.add_earlier(self.row_histories, frame)

    def _unwind(self, history: RowHistory, choice: Choice) -> Unwinding:
        """Walk one row's history. A result with no conflict is reused for as long as its inputs stay the same."""
        changes = history.changes
        staying = choice.staying.intersection(change.action for change in changes) if choice.staying else None
        decided = (staying, staying & choice.conflicted) if staying else None
        inputs = (changes, history.live, history.duplicate_write, len(history.earlier), decided)
        known = self._unwound_before.get(changes[0].pos)
        if known and known[0] == inputs and not choice.left:
            return known[1]
        result = unwind(history, self.frame, choice)
        if self._lock and not (result.findings or result.staying or choice.left):
            self._unwound_before[changes[0].pos] = inputs, result
        return result

    def find_bulk(self, may_skip: bool) -> None:
        """Stage the bulk changes. With `may_skip`, the write itself may lock and compare their rows instead."""
        if self._has_bulk and self.stage:
            self._select_bulk()
            self.direct = may_skip and self._is_apart() and not self._bulk.needs_staging()
            if self.bulk and not self.direct and (surprising := self.stage.add_bulk(self._bulk.spans)):
                self.history.load_positions(surprising)

    def _select_bulk(self) -> None:
        self._removed = set(self.history.changes)
        self._bulk.select(without(self.spans, sorted(self._removed)))
        self.bulk = self._bulk.by_action()

    def _is_apart(self) -> bool:
        """Whether the checks of the contested rows come out the same without the bulk ones."""
        return not self.history.changes or self._bulk.counts.keys() <= {UPDATE, NO_WRITE}

    def find_contested(self) -> bool:
        """Group the loaded changes by row, and find each live row. Returns whether any had to be looked up."""
        if self.stage and self.bulk and (promoted := self.history.changes.keys() - self._removed):
            self.stage.remove_bulk(promoted)
            self._select_bulk()
            if self.direct and not self._is_apart():
                raise MustStage
        self._group()
        self.unwound, at = [], self._at
        for history in self.row_histories:
            history.tid = history.live = None
        wanted: dict[Hashable, Row] = {
            key: here[-1].last or image(here[-1].changes[-1])
            for key, here in at.items()
            if here and (key not in self._live or (self._lock and not self._live[key] and here[-1].last is not None))
        }
        if self.stage and wanted:
            found = self.stage.look_up(wanted.values())
            self._live |= {key: found.get(key, []) for key in wanted}
        for key, here in at.items():
            self._pair(here, self._live.get(key, []))
        return bool(wanted)

    def _pair(self, here: list[RowHistory], live: list[Live]) -> None:
        """Give the live rows at one key to its histories: first to those that the journal leaves alive."""
        if len(here) > 1:
            here = sorted(here, key=lambda history: (history.last is None, -history.changes[-1].pos))
        for index, history in enumerate(here):
            if index < len(live):
                history.tid, history.live = live[index]
            # A preview's snapshot is older than the journal's newest changes.
            if self.frame.virtual or (not self._lock and self._seen < history.changes[-1].pos < PENDING):
                truncated = any(u.columns is None and u.pos > history.changes[-1].pos for u in self.frame.unseen)
                history.live = None if truncated else history.last

    def unwind(self, choice: Choice, actions: Collection[int] | None) -> None:
        """Walk every row's history or, given `actions`, only those that these touch."""
        if actions is None or not self.unwound:
            self.unwound = [self._unwind(history, choice) for history in self.row_histories]
            return
        if self._histories_of is None:
            self._histories_of = defaultdict(list)
            for index, history in enumerate(self.row_histories):
                for action in {change.action for change in history.changes if change.action is not None}:
                    self._histories_of[action].append(index)
        for index in {index for action in actions for index in self._histories_of.get(action, ())}:
            self.unwound[index] = self._unwind(self.row_histories[index], choice)

    def restage(self, choice: Choice) -> None:
        if self.stage:
            self.stage.switch_off(choice.staying & self.bulk.keys())
            self.planned = self.stage.replace_planned(
                (index, history.tid, history.live, unwound.result)
                for index, (history, unwound) in enumerate(zip(self.row_histories, self.unwound, strict=True))
                if unwound.steps
            )

    def reinserts(self, actions: Collection[int]) -> bool:
        """Whether the undo of these actions' bulk changes would insert rows."""
        return any(tally.kind == INSERT and tally.action in actions for tally in self._bulk.tallies)

    def steps(self) -> Iterator[UndoStep]:
        return (step for unwound in self.unwound for step in unwound.steps)

    def refused(self) -> Iterable[tuple[int, str]]:
        """The actions whose undo needs rights that gmonk lacks, each with the reason."""
        refusals = self._opened.refusals
        return refused(refusals, self._bulk.tallies if self.bulk else (), list(self.steps())) if refusals else ()

    def writes(self, staying: set[int], most: int) -> tuple[int, Iterable[RowWrite]]:
        """How many rows would be written, and some of them. None are known where a schema change comes first."""
        if self.stage:
            return self.planned + sum(n for a, n in self.bulk.items() if a not in staying), self.stage.writes(most)
        pairs = zip(self.row_histories, self.unwound, strict=True) if self._opened.hidden else ()
        rows = [(history.live, each.result) for history, each in pairs if each.steps and history.live != each.result]
        return len(rows), (row_write(self.frame.layout, *row) for row in rows[:most])

    def record(self, log: UndoLog, staying: set[int], effective: set[int], deferred: bool) -> None:
        """An action that is all noop is not marked undone, unless it never changed anything.

        But where another action put a part back, undoing that one must not bring the part back a second time.
        """
        self._bulk.leave_out(staying)
        log.add_bulk(self._bulk, deferred)
        put_back = [pair for unwound in self.unwound for pair in unwound.put_back.items()]
        by_actions = actions.at_positions(self._conn, {pos for pos, _ in put_back})
        marked = effective | {action for pos, action in put_back if pos in by_actions}
        steps = [s for s in self.steps() if s.change.action in marked or s.change.before == s.change.after]
        if steps:
            steps.sort(key=lambda step: -step.change.pos)
            log.add(self.frame.layout, _entries(steps))

    def write_direct(self) -> None:
        if not self._bulk.write():
            raise MustStage


def size(spans: Iterable[Span]) -> int:
    """The most changes that these spans can hold."""
    return sum(span.last - span.first + 1 for span in spans)


def _entries(steps: Iterable[UndoStep]) -> Iterator[LogEntry]:
    for change, kind, before, after, codes, _, _, is_partial in steps:
        action = change.action or 0
        root, owner = (None, None) if is_partial else (change.root or change.pos, change.owner or action)
        yield LogEntry(
            change.statement.id, change.pos, root, owner, action, not change.negated, kind, codes, before, after
        )


def _find_duplicate_writes(changes: Sequence[Change], histories: Iterable[RowHistory], frame: Frame) -> None:
    """Rows with no key cannot be told from their equals, so note any later write to an equal row."""
    identify = frame.identify
    removals = {
        identify(c.before): c for c in standing(changes) if c.action is None and c.before and c.kind != NO_WRITE
    }
    for history in histories:
        duplicates = (
            duplicate_write
            for change in history.changes
            if change.action is not None
            and change.after is not None
            and (duplicate_write := removals.get(identify(change.after)))
            and duplicate_write.pos > change.pos
        )
        history.duplicate_write = next(duplicates, None) if removals else None
