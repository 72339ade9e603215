"""Find out, before a program starts, whether a tag gets through to the databases that it was given."""

import threading
import time
from collections.abc import Mapping
from enum import StrEnum

import psycopg
from psycopg.conninfo import make_conninfo

from gmonk.wrap.connection_strings import Parameters
from gmonk.wrap.python_startup.sitecustomize import refuses_tag

PATIENCE = 3  # seconds, for all of them together
_OWN = {"options": "-c gmonk.run_id=probe", "application_name": "gmonk probe", "connect_timeout": str(PATIENCE)}


class Obstacle(StrEnum):
    REFUSES = "refuses"
    DROPS = "drops"


def find_obstacles(databases: Mapping[str, Parameters]) -> dict[str, Obstacle]:
    """By the same keys. A database that is down or slow shows no obstacle: the program will meet that itself."""
    conninfos = {key: make_conninfo("", **parameters | _OWN) for key, parameters in databases.items()}
    found: dict[str, Obstacle | None] = {}

    def probe(conninfo: str) -> None:
        found[conninfo] = _obstacle(conninfo)

    # A pooler with no free connection keeps a query waiting, for which libpq has no timeout.
    threads = [threading.Thread(target=probe, args=[each], daemon=True) for each in set(conninfos.values())]
    deadline = time.monotonic() + PATIENCE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return {key: obstacle for key, conninfo in conninfos.items() if (obstacle := found.get(conninfo))}


def _obstacle(conninfo: str) -> Obstacle | None:
    """Sets nothing in the session, which a pooler may hand to the application next."""
    try:
        with psycopg.connect(conninfo, autocommit=True, client_encoding="UTF8") as conn:
            arrived = conn.execute("SELECT pg_catalog.current_setting('gmonk.run_id', true)").fetchone()
    except (psycopg.Error, UnicodeError) as error:
        return Obstacle.REFUSES if refuses_tag(error) else None
    return None if arrived == ("probe",) else Obstacle.DROPS
