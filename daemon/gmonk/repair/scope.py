"""Which actions a repair undoes and replays. It starts with the dependents, and grows after each failed attempt."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gmonk.database import scalar
from gmonk.journal.actions import Action
from gmonk.journal.cancellation import standing
from gmonk.journal.reader import Change
from gmonk.kinds import INSERT
from gmonk.repair.later_writes import LaterWrites
from gmonk.repair.table import RepairTable
from gmonk.reversal.context import Context
from gmonk.reversal.model import Status
from gmonk.reversal.open_table import Untrusted
from gmonk.reversal.rewind import Rewound
from gmonk.reversal.segment import RepairRules
from gmonk.reversal.worklist import split_at_ddl


class ScopeChanged(Exception):
    """The repair's scope has changed, so it starts again."""


@dataclass
class Repair:
    """What is to happen to each action, by id."""

    overrides: dict[int, str | None]  # None excludes it
    trusted: set[int]  # the operator vouches that what these did still holds
    own: set[int]  # the run's later actions
    tables: set[int]  # those that the overrides are known or likely to write
    beneath: set[int] = field(default_factory=set)  # rewound though they depend on nothing that is repaired
    rewound: set[int] = field(default_factory=set)
    declared: Mapping[int, Collection[Action]] = field(default_factory=dict)
    rules: RepairRules = field(default_factory=RepairRules)

    def widen(self, actions: Iterable[int | None]) -> None:
        """Add those of these actions that are the run's own to what is rewound. Raises ScopeChanged if any is new."""
        if wider := self.own.intersection(actions) - self.rewound - self.beneath:
            self.beneath |= wider
            raise ScopeChanged


def reconsider(context: Context, repair: Repair, actions: Sequence[Action], result: Rewound) -> None:
    """The repair was refused. Raises ScopeChanged if it might not be after a rewind of another extent."""
    findings = [o.detail[1] for o in result.obstacles.values() if not isinstance(o.detail, str)]
    blocked = [finding.change for finding in findings if finding.status is Status.BLOCKED]
    rows = {(change.layout.relation, change.key) for change in blocked}
    blockers = {finding.blocker.pos for finding in findings if finding.blocker}
    spared: set[int] = set()
    in_the_way: set[int | None] = set()
    last, staying = context.catch_up(), repair.own - repair.rewound
    for relation, spans in split_at_ddl(context.conn, actions).spans.items() if findings else ():
        with suppress(Untrusted):
            history = RepairTable(context, relation, spans, actions[0].id, last, ()).history.in_order()
            spared.update(_built_upon(standing(history), repair))
            rows |= {(relation, c.key) for c in history if c.pos in blockers and c.action in staying}
            in_the_way.update(change.action for change in history if (relation, change.key) in rows)
    rules = repair.rules
    if not spared <= rules.spared:
        rules.spared |= spared
        raise ScopeChanged
    referenced = rules.orphans is None and any(change.kind == INSERT for change in blocked)
    if referenced and scalar(context.conn, "SELECT gmonk.may_suspend_keys()"):
        rules.orphans = {}
        raise ScopeChanged
    repair.widen(in_the_way)  # a check may fail, or rounding hide a value, only because their writes are still there


def _built_upon(changes: Sequence[Change], repair: Repair) -> Iterator[int]:
    """Find the changes that others have written on top of, and that a replay would leave the same. They can stay."""
    repaired = LaterWrites(change for change in changes if change.action in repair.overrides)
    later = LaterWrites(())
    for change in reversed(changes):
        if change.action in repair.rewound:
            written = [write.index for write in change.writes()]
            tested = any(write.guarded for index in written for _, write in later.writes.get((change.key, index), ()))
            if (
                not (tested or any(later.clashes(change)) or any(later.misled(change)))
                or change.action in repair.overrides
            ):
                continue
            if any(repaired.wrote(change.key, index) for index in written or range(len(change.layout.names))):
                continue
            yield change.pos
        later.add(change)
