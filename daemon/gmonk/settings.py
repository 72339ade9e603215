"""What `gmonk.yaml` can say. Plain dataclasses, so that a command with no file loads no validator."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

OpName = Literal["additive", "multiplicative", "jsonb-merge", "array-append", "set"]


class Section:
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}


def _require_form(form: str, names: Iterable[str]) -> None:
    """A name of another form would match nothing, and what it was meant to exclude would be journaled."""
    for name in names:
        if name.count(".") < form.count(".") or re.search(r'["\u2018-\u201f]|^\s|\s$', name):
            raise ValueError(f"{name!r} must have the form {form}, spelt as in the catalog and without quotes")


@dataclass(frozen=True)
class Bookkeeping(Section):
    columns: list[str] = field(
        default_factory=lambda: ["updated_at", "updatedAt", "modified_at", "last_modified", "last_update"]
    )
    stamp: bool = False
    lock_columns: list[str] = field(default_factory=lambda: ["lock_version"])


@dataclass(frozen=True)
class Exclude(Section):
    tables: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require_form("schema.table", (name.replace("*", ".") if "." not in name else name for name in self.tables))
        _require_form("schema.table.column", self.columns)


@dataclass(frozen=True)
class Executor(Section):
    command: list[str]
    timeout: float = 60

    def __post_init__(self) -> None:
        if not self.command or not 0 < self.timeout <= 86400:
            raise ValueError("an executor needs a command, and a timeout above 0 and up to 86400 seconds")


@dataclass(frozen=True)
class Mcp(Section):
    ignore_tools: list[str] = field(default_factory=list)
    effect_tools: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SchemaChanges(Section):
    max_saved_mb: int = 1024
    save_untagged_mb: int = 64
    allow_unsaved_roles: list[str] = field(default_factory=list)  # roles, since an agent picks its own run id

    def __post_init__(self) -> None:
        if self.max_saved_mb < 0:
            raise ValueError("max_saved_mb cannot be negative")
        if self.save_untagged_mb < 0:
            raise ValueError("save_untagged_mb cannot be negative")


@dataclass(frozen=True)
class Retention(Section):
    run_days: float = 30
    untagged_hours: float = 24
    max_size_mb: float = 4096  # of untagged history
    alert_minutes: float = 30  # from the alert until the size limit may block actions
    check_seconds: float = 60

    def __post_init__(self) -> None:
        if not (0 <= self.run_days <= 36500 and 0 <= self.untagged_hours <= 876000 and 0 < self.max_size_mb < 1e12):
            raise ValueError("retention takes ages from 0 to 100 years, and a size above 0")
        if not (0 <= self.alert_minutes <= 525600 and 0.1 <= self.check_seconds <= 86400):
            raise ValueError("alert_minutes must be from 0 to 525600, and check_seconds from 0.1 to 86400")

    @property
    def limit_bytes(self) -> int:
        return max(round(self.max_size_mb * 2**20), 1)


@dataclass(frozen=True)
class Limits(Section):
    alert_rows: int = 10_000
    stop_rows: int | None = None

    def __post_init__(self) -> None:
        if self.alert_rows < 1 or (self.stop_rows is not None and self.stop_rows < 1):
            raise ValueError("alert_rows and stop_rows must be at least 1; leave stop_rows out for no limit")


@dataclass(frozen=True)
class Alerts(Section):
    """Never stored: whoever can write to the database must not choose what the daemon's machine runs."""

    command: list[str] = field(default_factory=list)
    timeout: float = 30

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= 86400:
            raise ValueError("timeout must be above 0 and up to 86400 seconds")


@dataclass(frozen=True)
class Monitor(Section):
    host: str = "127.0.0.1"
    port: int = 9753  # 0 serves nothing
    stuck_seconds: float = 60

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.:%-]{1,253}", self.host, re.ASCII):
            raise ValueError("host must be an address or a name, such as 127.0.0.1")
        if not 0 <= self.port <= 65535:
            raise ValueError("port must be from 0 to 65535")
        if not 1 <= self.stuck_seconds <= 86400:
            raise ValueError("stuck_seconds must be from 1 to 86400")


# These shape the journal or a plan, so `install` stores them for the daemon and every operator.
STORED = ("columns", "bookkeeping", "exclude", "schema_changes", "retention", "limits")


@dataclass(frozen=True)
class Settings(Section):
    dsn: str | None = None
    slot: str | None = None
    columns: dict[str, OpName] = field(default_factory=dict)
    bookkeeping: Bookkeeping = field(default_factory=Bookkeeping)
    exclude: Exclude = field(default_factory=Exclude)
    schema_changes: SchemaChanges = field(default_factory=SchemaChanges)
    retention: Retention = field(default_factory=Retention)
    limits: Limits = field(default_factory=Limits)
    alerts: Alerts = field(default_factory=Alerts)
    executors: dict[str, Executor] = field(default_factory=dict)
    mcp: Mcp = field(default_factory=Mcp)
    monitor: Monitor = field(default_factory=Monitor)

    def __post_init__(self) -> None:
        _require_form("schema.table.column", self.columns)
        if self.slot is not None and not re.fullmatch("[a-z0-9_]{1,63}", self.slot):
            raise ValueError("slot must be 1 to 63 lower-case letters, digits and underscores")

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name in STORED}
