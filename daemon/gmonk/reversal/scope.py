"""How much a repair rewinds. It starts from the dependents, and learns from each attempt that fails."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gmonk.database import scalar
from gmonk.journal.history import Change
from gmonk.reversal import lines
from gmonk.reversal.frames import Untrusted
from gmonk.reversal.later import LaterWrites
from gmonk.reversal.model import Action, Status
from gmonk.reversal.parts import cut
from gmonk.reversal.replay import RepairTable
from gmonk.reversal.rewind import Rewound
from gmonk.reversal.rows import Context, Leeway


class Again(Exception):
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
    leeway: Leeway = field(default_factory=Leeway)

    def widen(self, actions: Iterable[int | None]) -> None:
        """Start again with those of these that are the run's own rewound too, unless they all are."""
        if wider := self.own.intersection(actions) - self.rewound - self.beneath:
            self.beneath |= wider
            raise Again


def reconsider(context: Context, repair: Repair, actions: Sequence[Action], result: Rewound) -> None:
    """The repair was refused. Raises Again if it might not be after a rewind of another extent."""
    findings = [o.detail[1] for o in result.obstacles.values() if not isinstance(o.detail, str)]
    blocked = [finding.change for finding in findings if finding.status is Status.BLOCKED]
    rows = {(change.layout.relation, change.key) for change in blocked}
    blockers = {finding.blocker.pos for finding in findings if finding.blocker}
    spared: set[int] = set()
    in_the_way: set[int | None] = set()
    last, standing = context.catch_up(), repair.own - repair.rewound
    for relation, spans in cut(context.conn, actions).spans.items() if findings else ():
        with suppress(Untrusted):
            history = RepairTable(context, relation, spans, actions[0].id, last, ()).history.in_order()
            spared.update(_built_upon(lines.standing(history), repair))
            rows |= {(relation, c.key) for c in history if c.pos in blockers and c.action in standing}
            in_the_way.update(change.action for change in history if (relation, change.key) in rows)
    leeway = repair.leeway
    if not spared <= leeway.spared:
        leeway.spared |= spared
        raise Again
    referenced = leeway.orphans is None and any(change.kind == "i" for change in blocked)
    if referenced and scalar(context.conn, "SELECT gmonk.may_suspend_keys()"):
        leeway.orphans = {}
        raise Again
    repair.widen(in_the_way)  # a check may fail, or rounding hide a value, only because their writes are still there


def _built_upon(changes: Sequence[Change], repair: Repair) -> Iterator[int]:
    """Changes that others have written on top of, and that would be replayed just as they are. They can stay."""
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
