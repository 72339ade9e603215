"""The request that starts a reversal, and the plan that answers it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from gmonk.errors import UsageError
from gmonk.journal.actions import Action
from gmonk.journal.naming import Values
from gmonk.ops import ConflictKind

if TYPE_CHECKING:
    from gmonk.reversal.script.rows import TableWrites

ShowProgress = Callable[[str, int, int], None]  # what is being done, how much of it is, and out of how much


class Status(StrEnum):
    READY = "ready"
    DRIFT = "drift"
    NOOP = "noop"
    BLOCKED = "blocked"


class Mode(StrEnum):
    PREVIEW = "preview"  # reads only, and locks no rows
    DRY_RUN = "dry-run"  # also lists the writes; rehearses and rolls back where it must
    APPLY = "apply"


@dataclass(frozen=True)
class Selection:
    """The part of a run that is to be undone, as the operator gave it. What is left empty selects everything."""

    seqs: Sequence[range] = ()
    tables: Sequence[str] = ()
    columns: Sequence[str] = ()  # from here on, only with one table
    key: Values | None = None
    where: str | None = None

    def __post_init__(self) -> None:
        if (self.columns or self.picks_rows) and len(self.tables) != 1:
            raise UsageError("--column, --key and --where go with exactly one --table.")

    def __bool__(self) -> bool:
        return bool(self.seqs or self.tables)

    @property
    def picks_rows(self) -> bool:
        return bool(self.key) or self.where is not None

    def options(self) -> list[tuple[str, str]]:
        """The command-line options that give this selection, each with its value."""
        seqs = (f"{r.start}-{r.stop - 1}" if r.stop - r.start > 1 else str(r.start) for r in self.seqs)
        keys = (f"{name}={value}" for name, value in (self.key or {}).items())
        given = {"--seq": seqs, "--table": self.tables, "--column": self.columns, "--key": keys}
        given["--where"] = [] if self.where is None else [self.where]
        return [(option, value) for option, values in given.items() for value in values]


@dataclass(frozen=True)
class Request:
    command: str
    run: str
    mode: Mode
    force: bool = False
    partial: bool = False
    approve: bool = False  # compensations may be called
    whole: bool = False  # all of the actions or none
    by_value: bool = False  # later writes count only by the values that they changed
    selection: Selection = Selection()
    flags: dict[str, Any] = field(default_factory=dict)  # anything else for the audit log
    stale: bool = False  # a preview that already knows that the daemon is not running
    most_writes: int = 1000  # how many a dry run lists
    lists_writes: bool = False  # a preview lists them too
    lists_conflicts: bool = False  # besides counting them
    writes_script: bool = False  # a preview gathers what --sql prints
    report: ShowProgress = lambda *_: None

    @property
    def selects_dependents(self) -> bool:
        return self.command in ("excise", "rrr")

    @property
    def splits_actions(self) -> bool:
        """Whether some of an action may be undone without the rest."""
        return self.partial or bool(self.selection.tables)


class ConflictGroup(NamedTuple):
    """What conflicts are counted by. The column is None for a whole row, and the table too for a whole action."""

    table: str | None
    column: str | None
    kind: ConflictKind


class ConflictEntry(NamedTuple):
    """One conflict, as `gmonk conflicts` lists it: a cell before the action, after it, and now."""

    table: str | None
    key: Values
    column: str | None
    kind: ConflictKind
    why: str
    before: str | None = None
    after: str | None = None
    live: str | None = None
    rows: tuple[Values | None, Values | None, Values | None] | None = None  # those three, where it is not one cell


class Overwrite(NamedTuple):
    """What --force destroys in one row. `cells` is None where it brings back a row that someone had deleted."""

    relation: int
    table: str
    key: Values
    cells: Values | None


@dataclass(slots=True)
class Verdict:
    action: Action
    status: Status
    ops: list[str]
    reason: str | None = None
    applied: bool = False
    left: bool = False  # some of it remains for a person, or would
    compensation: dict[str, Any] | None = None
    troubled_change: int | None = None  # the position of the change that the reason is about
    treatment: str | None = None  # in rrr: excluded, overridden or replayed
    rows: int = 0  # its row changes that were selected and not undone yet
    conflicts: int = 0
    conflict_kind: ConflictKind | None = None  # of the worst, which the reason is about
    conflict_counts: Mapping[ConflictGroup, int] = field(default_factory=dict)
    conflict_entries: Iterable[ConflictEntry] = ()  # if the request lists them

    def document(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "run": self.action.run,
            "seq": self.action.seq,
            "status": self.status.value,
            "ops": self.ops,
            "reason": self.reason,
            "rows": self.rows,
            "conflicts": self.conflicts,
            "conflict_kind": self.conflict_kind,
            "applied": self.applied,
        }
        if "effect" in self.ops:
            fields["compensation"] = self.compensation
        if self.treatment:
            fields["treatment"] = self.treatment
        return fields


@dataclass(frozen=True)
class RowWrite:
    """One row as it is and as it would be; None where it is absent. An update has only the cells that change."""

    table: str
    key: Values
    present: Values | None
    resulting: Values | None


@dataclass(frozen=True)
class ScriptParts:
    """What --sql prints. It does so in the database's encoding, in which every value can be written."""

    tables: Sequence["TableWrites"] = ()
    ddl: Sequence[tuple[int, list[str]]] = ()  # each schema change's position, and the statements that undo it
    encoding: str = "UTF8"
    codec: str = "utf-8"


@dataclass
class Plan:
    request: Request
    verdicts: list[Verdict]  # oldest first
    reversal: str | None = None
    refused: bool = False  # all or nothing, and it was nothing
    writes: list[RowWrite] = field(default_factory=list)  # of a dry run
    write_count: int = 0
    restored: int = 0  # rows that come back, or get a column back, from what schema changes saved
    destroyed: list[Overwrite] = field(default_factory=list)  # the first of them, in a dry run
    destroyed_count: int = 0
    script: ScriptParts = ScriptParts()  # if the request writes one
    blind_spots: list[str] = field(default_factory=list)  # where the run may have written unseen
    still_writing: bool = False  # it may add actions that this plan lacks

    @property
    def left(self) -> bool:
        return self.refused or bool(self.blind_spots) or any(verdict.left for verdict in self.verdicts)

    @property
    def conflict_counts(self) -> list[tuple[ConflictGroup, int]]:
        """The conflicts of all the actions, the largest group first."""
        counts: Counter[ConflictGroup] = Counter()
        for verdict in self.verdicts:
            counts.update(verdict.conflict_counts)
        return sorted(counts.items(), key=lambda item: (-item[1], *(part or "" for part in item[0])))

    def document(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "run": self.request.run,
            "reversal": self.reversal,
            "actions": [verdict.document() for verdict in self.verdicts],
            "conflict_counts": [group._asdict() | {"count": count} for group, count in self.conflict_counts],
            "blind_spots": self.blind_spots,
            "still_writing": self.still_writing,
        }
        if self.request.mode is Mode.DRY_RUN:
            fields |= {"writes": self.writes, "write_count": self.write_count, "restore_count": self.restored}
            fields["destroyed"] = [{"table": o.table, "key": o.key, "values": o.cells} for o in self.destroyed]
            fields["destroyed_count"] = self.destroyed_count
        return fields
