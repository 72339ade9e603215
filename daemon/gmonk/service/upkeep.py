"""The daemon's thread that repairs broken capture and keeps the backup roles' access in step."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

import psycopg
import structlog

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.install.locks import briefly
from gmonk.install.migrations import require_installed

log = structlog.get_logger()

SECONDS = 2.0
SECONDS_WITHOUT_HOOKS = 0.1  # the application's updates may be failing until the next look
IDLE_FACTOR = 30  # with a large catalog, it rests this many times as long as it looked


class Upkeep(threading.Thread):
    """Repairs the tables that unseen DDL has broken, and keeps the backup roles' access in step."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        super().__init__(name="upkeep", daemon=True)
        self._connect = connect

    def run(self) -> None:
        last_reason = None
        while True:
            try:
                with self._connect() as conn:
                    _watch(conn)
            except (psycopg.Error, GmonkError) as error:
                reason = str(error).partition("\n")[0]
                if reason != last_reason:
                    log.warning("upkeep interrupted; retrying", reason=reason)
                last_reason = reason
                time.sleep(SECONDS)


def _watch(conn: Connection) -> None:
    conn.execute("SET lock_timeout = '300ms'; SET synchronous_commit = local")
    pause, checked_at = SECONDS, -math.inf
    while True:
        started = time.monotonic()
        if started - checked_at > SECONDS:
            checked_at = started
            require_installed(conn)
            pause = SECONDS if scalar(conn, "SELECT gmonk.follows_ddl()") else SECONDS_WITHOUT_HOOKS
            conn.execute("SELECT gmonk.grant_backup_access()")
        broken = conn.execute("SELECT rel::oid, rel::text, reason FROM gmonk.tables_to_repair()").fetchall()
        looked = time.monotonic() - started
        for oid, name, reason in broken:
            briefly(conn, oid, name, SECONDS, partial(conn.execute, "SELECT gmonk.repair_table(%s::oid)", [oid]))
            log.warning("repaired a table's capture", table=name, reason=reason)
        time.sleep(max(pause, min(IDLE_FACTOR * looked, SECONDS)))
