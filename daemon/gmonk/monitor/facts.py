"""The facts about one database that `status`, `doctor` and the metrics show. What could not be read is None."""

from dataclasses import dataclass, field
from datetime import datetime

from gmonk.install.consumers import JournalPublication
from gmonk.install.preflight import Lack
from gmonk.retention import Pressure


@dataclass(frozen=True)
class Server:
    database: str
    version: int
    standby: bool
    wal_limit_bytes: int | None  # max_slot_wal_keep_size; None when unlimited
    idle_slot_timeout: str | None  # idle_replication_slot_timeout; None when off, and before 18
    synchronous_standby_names: str
    has_standbys: bool
    synchronized_standby_slots: str | None  # None before 17
    absent_standbys: list[str]  # those of its slots that no standby is reading


@dataclass(frozen=True)
class Capture:
    slot: str | None
    fault: str | None
    daemon_connected: bool
    lag_bytes: int
    lag_seconds: float
    retained_wal_bytes: int
    failover: bool


@dataclass(frozen=True)
class JournalFacts:
    journal_bytes: int
    runs: int
    gaps: int
    recent_gap: str | None  # the reason of the newest one, if it is less than a day old
    last_gap_at: datetime | None
    reversals: dict[str, int]  # attempts, by outcome
    stops: int  # stopped runs and roles
    last_alerts: dict[str, float]  # event to seconds since the epoch


@dataclass(frozen=True)
class Coverage:
    covered: int
    uncovered: dict[str, str]  # table to reason
    excluded: list[str]
    costly: dict[str, int]  # table to the average size of a row's out-of-line values


@dataclass(frozen=True)
class Rights:
    owner: str
    owner_is_superuser: bool
    follows_ddl: bool
    has_hooks: bool
    roles_without_hooks: list[str]  # those for which a provider skips the event triggers
    silences_triggers: bool
    mighty_agents: dict[str, str]  # agent role to what it has that it should not


@dataclass(frozen=True)
class Harm:
    """What gmonk's presence does to others."""

    obstructed: dict[str, str]  # table whose updates fail, to reason
    failing_backups: list[str]  # roles that could dump the database but for the journal
    other_slots: list[str]
    journal_publications: list[JournalPublication]  # those that `install` was not told to accept


@dataclass(frozen=True)
class Facts:
    server: Server
    unusable: str | None = None  # why there is no journal to read
    lacks: list[Lack] = field(default_factory=list)  # what would stop an install
    stray_slots: list[str] = field(default_factory=list)  # gmonk's, with no journal
    blockers: list[str] = field(default_factory=list)  # sessions whose locks keep the daemon from writing
    caught_up: bool | None = None  # whether a barrier came through; None if none was sent
    disk_full: str | None = None  # the server's error; tried only when no barrier came through
    harm: Harm | None = None
    capture: Capture | None = None
    history: JournalFacts | None = None
    coverage: Coverage | None = None
    rights: Rights | None = None
    room: Pressure | None = None
    locked: bool = False  # a part is missing because the journal is locked
    denied: bool = False  # or because this role may not read it
