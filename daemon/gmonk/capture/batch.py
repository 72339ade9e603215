"""A batch: the actions, changes and events that the daemon writes to the journal in one transaction."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gmonk.capture import pgoutput
from gmonk.capture.markers import Writer
from gmonk.capture.packs import Unpacked

POSTGRES_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
MAX_STATEMENTS = 1000


def timestamp(microseconds: int) -> datetime:
    return POSTGRES_EPOCH + timedelta(microseconds=microseconds)


class StreamTransaction(NamedTuple):
    begin: bytes  # its BEGIN message
    after: int  # once the journal has reached this LSN, it is the next one

    @property
    def commit_lsn(self) -> int:
        return pgoutput.commit_lsn(self.begin)

    @property
    def xid(self) -> int:
        return int.from_bytes(self.begin[-4:])


@dataclass(slots=True)
class CapturedAction:
    id: int
    writer: Writer
    run: str
    kind: str
    committed_at: datetime
    xid: int | None
    last_pos: int = 0
    changes: int = 0
    events: int = 0
    statements: dict[int, None] = field(default_factory=dict)
    relations: set[int] = field(default_factory=set)
    ops: set[str] = field(default_factory=set)


class Event(NamedTuple):
    pos: int
    at: datetime
    kind: str
    relation: int | None
    ref: int | None
    detail: str


class Settlement(NamedTuple):
    """The arguments of gmonk.journal_reversal."""

    reversal: int
    first_n: int
    last_n: int
    first_pos: int
    committed_at: datetime
    xid: int


class CapturedEffect(NamedTuple):
    action: int | None
    role: str
    body: str


@dataclass(slots=True)
class Batch:
    changes: list[bytes] = field(default_factory=list)  # pieces of binary COPY data
    statements: list[bytes] = field(default_factory=list)  # likewise
    untagged: dict[int, Unpacked] = field(default_factory=lambda: defaultdict(list))  # to be packed, by table
    large_values: list[tuple[str, int, str]] = field(default_factory=list)
    actions: list[CapturedAction] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    settlements: list[Settlement] = field(default_factory=list)
    effects: list[CapturedEffect] = field(default_factory=list)
    agent_runs: dict[str, tuple[str, datetime | None] | None] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: {"i": 0, "u": 0, "d": 0})
    transaction: StreamTransaction | None = None  # the last one that it holds any of
    # Set when the batch ends between transactions. One without it stays uncommitted until one with it follows.
    lsn: int | None = None
    pos: int = 0
    shared_from: int = 0
    last_commit_at: datetime | None = None

    @property
    def is_urgent(self) -> bool:
        """Whether it holds more than untagged changes."""
        return bool(self.actions or self.events or self.effects or self.agent_runs)

    def __bool__(self) -> bool:
        return bool(self.untagged or self.changes or self.statements) or self.is_urgent
