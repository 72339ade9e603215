"""The clock by which history expires.

A clock that has leapt ahead looks just like a long downtime. Only the latter lasts, so after either, ages are counted
up to the time before the leap until the clock has kept its new time for a day.
"""

from dataclasses import astuple, dataclass
from datetime import datetime, timedelta

from gmonk.database import Connection

LEAP = timedelta(hours=1)  # a longer step between two readings is doubted
PROBATION = timedelta(hours=24)


@dataclass(frozen=True)
class Clock:
    """The row of gmonk.clock."""

    trusted: datetime
    last_read: datetime
    jumped_to: datetime | None = None  # the first reading after a leap that is still doubted

    @classmethod
    def at(cls, now: datetime) -> "Clock":
        return cls(now, now)

    @property
    def doubted_until(self) -> datetime | None:
        return self.jumped_to + PROBATION if self.jumped_to else None

    def after_reading(self, now: datetime) -> "Clock":
        if now - self.trusted <= LEAP:
            return Clock.at(now)
        if self.jumped_to is None or now < self.jumped_to - LEAP:
            return Clock(self.trusted, now, jumped_to=now)
        if now - self.jumped_to < PROBATION:
            return Clock(self.trusted, now, self.jumped_to)
        if now - self.last_read <= LEAP:
            return Clock.at(now)
        # Readings are far apart, as under a weekly job. This one confirms the earlier leap, and is a new one.
        return Clock(self.jumped_to, now, jumped_to=now)


def read(conn: Connection, believe: bool = False) -> Clock:
    """With `believe`, a person has vouched for the server's clock."""
    *stored, now = conn.execute("SELECT trusted, last_read, jumped_to, now() FROM gmonk.clock").fetchall()[0]
    return Clock.at(now) if believe else Clock(*stored).after_reading(now)


def store(conn: Connection, clock: Clock) -> None:
    conn.execute("UPDATE gmonk.clock SET trusted = %s, last_read = %s, jumped_to = %s", astuple(clock))
