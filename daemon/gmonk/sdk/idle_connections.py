"""Keep the connections on which effects are recorded, since opening one costs far more than using it."""

import atexit
import os
import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass

from gmonk.database import Connection

MOST_KEPT = 4
# Firewalls forget idle connections without telling either end, and a query on such a one would hang.
LONGEST_IDLE = 30.0  # seconds


@dataclass(frozen=True)
class _Kept:
    database: Hashable
    conn: Connection
    since: float


class IdleConnections:
    """A connection is either here or with one thread. It is kept outside any transaction."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[_Kept] = []  # oldest first

    def take(self, database: Hashable) -> Connection | None:
        with self._lock:
            while self._kept and time.time() - self._kept[0].since > LONGEST_IDLE:  # a clock that counts a suspend
                self._kept.pop(0).conn.close()
            matching = [index for index, kept in enumerate(self._kept) if kept.database == database]
            return self._kept.pop(matching[-1]).conn if matching else None

    def keep(self, database: Hashable, conn: Connection) -> None:
        with self._lock:
            self._kept.append(_Kept(database, conn, time.time()))
            if len(self._kept) > MOST_KEPT:
                self._kept.pop(0).conn.close()

    def close(self) -> None:
        with self._lock:
            while self._kept:
                self._kept.pop().conn.close()


# A forked child shares its parent's sockets, so it must neither use nor close the parent's connections.
_by_process: dict[int, IdleConnections] = {}


def idle_connections() -> IdleConnections:
    return _by_process.setdefault(os.getpid(), IdleConnections())


atexit.register(lambda: idle_connections().close())
