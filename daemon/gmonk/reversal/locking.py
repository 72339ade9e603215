"""A reversal's table locks, and how long it may keep other sessions waiting for anything but its own work."""

import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import psycopg

from gmonk.database import Connection, scalar

# In seconds, for each attempt. With the pauses in sql/core/lock_waits.sql it stays under one.
ALLOWANCE = 0.7
TABLE_LOCK_WAIT = 0.5  # of that, the most for table locks
ORDERS = 40  # how often table locks that deadlock are let go and tried in another order
BULK = 1000  # rows; locking so many one by one among busy writers is bound to deadlock
LOSSES_BEFORE_ESCALATING = 3  # for fewer rows

NEEDED = "SELECT * FROM gmonk.needed_locks(%s::integer[], %s::bigint[], %s::integer[], %s, %s::integer[])"
TAKE = "SELECT * FROM gmonk.take_locks(%s::oid[], %s::text[], make_interval(secs => %s))"
IS_MUCH_OF_TABLE = """
SELECT %s >= reltuples / 4 FROM gmonk.relation JOIN pg_class c ON c.oid = relid WHERE id = %s"""
BLOCKS_ANYONE = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND %s = ANY (pg_blocking_pids(pid)))"
HOLDERS = """
SELECT virtualtransaction FROM pg_locks WHERE granted AND relation = %s::oid AND mode <> ALL (%s)
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
# Each mode that a reversal takes, weakest first, with those that others can hold beside it.
COMPATIBLE = {
    "ROW EXCLUSIVE": ["SIReadLock", "AccessShareLock", "RowShareLock", "RowExclusiveLock", "ShareUpdateExclusiveLock"],
    "EXCLUSIVE": ["SIReadLock", "AccessShareLock"],
    "ACCESS EXCLUSIVE": ["SIReadLock"],
}
MODES = list(COMPATIBLE)


class TableLock(NamedTuple):
    oid: int
    relation: int | None
    mode: str

    @property
    def stops_writers(self) -> bool:
        return self.mode != MODES[0]


class Contention(Exception):
    """A lock could not be had. `relation` is its table, where known."""

    def __init__(self, relation: int | None) -> None:
        self.relation = relation


class TableBusy(Contention):
    """A table lock could not be had."""

    def __init__(self, lock: TableLock) -> None:
        super().__init__(lock.relation)
        self.lock = lock


class JournalBehind(Exception):
    """Other sessions have waited long enough for an undo that is waiting for the daemon."""


@dataclass
class Strategy:
    """How to lock, as learnt from the attempts that have failed."""

    rows_first: list[int] = field(default_factory=list)  # relations whose rows the application evidently locks earlier
    tables_first: list[int] = field(default_factory=list)  # the same for table locks, by oid
    losses: dict[int | None, int] = field(default_factory=dict)  # of row locks, by relation
    unobtainable: set[int | None] = field(default_factory=set)  # relations on which escalating has just failed

    def lost_rows(self, relation: int | None) -> None:
        self.losses[relation] = self.losses.get(relation, 0) + 1
        self.unobtainable.clear()
        if relation is not None:
            self.rows_first = _to_front(relation, self.rows_first)

    def escalates(self, relation: int, rows: int) -> bool:
        losses = self.losses.get(relation, 0) + self.losses.get(None, 0)
        return losses >= (1 if rows >= BULK else LOSSES_BEFORE_ESCALATING)


class Locks:
    """One attempt's. `pid` is the backend of `conn`, and `side` is a connection outside its transaction."""

    def __init__(self, conn: Connection, side: Connection, pid: int, strategy: Strategy) -> None:
        self._conn, self._side, self._pid, self.strategy = conn, side, pid, strategy
        self._allowance = ALLOWANCE
        self._held: dict[int, TableLock] = {}
        self.escalated: set[int | None] = set()  # locked against all writers, though row locks might have done
        self.exclusive: set[int | None] = set()  # the relations that no one else can write
        self.begun = False

    def escalate(self, relation: int, rows: int, is_being_written: bool) -> None:
        """Decide whether to lock the table instead of its rows. Writers that take two of the rows would deadlock."""
        crowded = is_being_written and rows >= BULK and scalar(self._conn, IS_MUCH_OF_TABLE, rows, relation)
        if (crowded or self.strategy.escalates(relation, rows)) and relation not in self.strategy.unobtainable:
            self.escalated.add(relation)

    def take(self, relations: Collection[int], schema_changes: Collection[int], overridden: Collection[int]) -> bool:
        """Take what table locks these still need. Returns whether any of them stops writers."""
        conn, first = self._conn, not self.begun
        self.begun = True
        # A loss on no known table was on a foreign key's parent, or to a reader of a table that an override writes.
        unplaced = self.strategy.losses.get(None, 0)
        parents = unplaced >= LOSSES_BEFORE_ESCALATING and not self.strategy.unobtainable
        probed = list(overridden) if unplaced else []
        asked = [list(relations), list(schema_changes), [*overridden, *self.escalated], parents, probed]
        wanted = [lock for lock in map(TableLock._make, conn.execute(NEEDED, asked)) if not self._covers(lock)]
        strong = [lock for lock in wanted if lock.stops_writers]
        if strong and first:
            conn.execute("SELECT gmonk.displace_autovacuum(%s::oid[])", [[lock.oid for lock in strong]])
        if wanted:
            self._take_in_some_order(wanted, ORDERS if first else 1)
        self._held |= {lock.oid: lock for lock in wanted}
        self.exclusive |= {lock.relation for lock in strong}
        return bool(strong)

    def _covers(self, lock: TableLock) -> bool:
        return lock.oid in self._held and MODES.index(self._held[lock.oid].mode) >= MODES.index(lock.mode)

    def _take_in_some_order(self, locks: list[TableLock], orders: int) -> None:
        """The table that was lost goes first next time, which soon comes to the application's own order."""
        conn, strategy = self._conn, self.strategy
        for _ in range(orders):
            places = {oid: place for place, oid in enumerate(strategy.tables_first)}
            locks.sort(key=lambda lock: (lock.stops_writers, places.get(lock.oid, len(places))))
            oids, _, modes = map(list, zip(*locks, strict=True))
            started = time.monotonic()
            with conn.transaction():
                oid, deadlocked = conn.execute(TAKE, [oids, modes, min(TABLE_LOCK_WAIT, self._allowance)]).fetchall()[0]
                if oid is None:
                    self._allowance -= min(TABLE_LOCK_WAIT, time.monotonic() - started) * locks[-1].stops_writers
                    return
                raise psycopg.Rollback
            strategy.tables_first = _to_front(oid, strategy.tables_first)
            if not deadlocked:
                break
            time.sleep(random.uniform(0.01, 0.05))
        raise TableBusy(locks[oids.index(oid)])

    def while_waiting(self) -> Callable[[], None]:
        """A function to call again and again during one wait for the daemon. Only time that blocks someone counts."""
        checked = time.monotonic()

        def check() -> None:
            nonlocal checked
            if (elapsed := time.monotonic() - checked) > 0.02:
                checked += elapsed
                if scalar(self._side, BLOCKS_ANYONE, self._pid):
                    self._allowance -= elapsed
                    if self._allowance < 0:
                        raise JournalBehind

        return check


def await_holders(conn: Connection, lock: TableLock, seconds: float) -> None:
    """Wait for the transactions that are now in the lock's way to end. Asking for it would make writers queue."""

    def holders() -> set[str]:
        return {holder for (holder,) in conn.execute(HOLDERS, [lock.oid, COMPATIBLE[lock.mode]])}

    deadline, remaining = time.monotonic() + seconds, holders()
    while remaining and time.monotonic() < deadline:
        time.sleep(0.05)
        remaining &= holders()


def _to_front(item: int, items: list[int]) -> list[int]:
    return [item, *(other for other in items if other != item)]
