"""Stopping and resuming a run or an agent role, and telling whether a run should be stopped before its undo."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from psycopg.rows import class_row

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError
from gmonk.journal import agents

Stoppable = Literal["run", "role"]

QUIET_MINUTES = 2

STOPS = """
SELECT kind, name, at AS stopped_at FROM gmonk.stop WHERE kind IN ('run', 'role') ORDER BY at DESC, name"""

# Which session wrote is not journaled, so any that was connected under that role by then may be the run's.
# The start of another role's session may be hidden.
MAY_BE_WRITING = """
SELECT NOT (SELECT stopped FROM gmonk.runs WHERE run_id = r.run_id) AND CASE
    WHEN a.committed_at > (SELECT backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()) THEN true
    WHEN p.last_end > a.committed_at THEN p.last_end = 'infinity' AND a.committed_at > now() - %(idle)s * interval '1m'
    ELSE a.committed_at > now() - %(quiet)s * interval '1m' AND (
        EXISTS (SELECT FROM gmonk.agent_run WHERE run_id = r.run_id)
        OR EXISTS (SELECT FROM pg_stat_activity
                   WHERE (datname, usename) = (current_database(), a.role) AND pid <> pg_backend_pid()
                     AND application_name <> 'gmonk' AND (backend_start > a.committed_at) IS NOT TRUE)) END
FROM gmonk.run r,
     LATERAL (SELECT * FROM gmonk.action WHERE run = r.id ORDER BY seq DESC LIMIT 1) a,
     LATERAL (SELECT max(coalesce(ended_at, 'infinity')) FROM gmonk.run_period WHERE run_id = r.run_id) p (last_end)
WHERE r.run_id = %(run)s AND a.kind <> 'reversal' AND NOT a.adopted"""

REFUSED_EFFECTS = "SELECT count(*) FROM gmonk.audit WHERE run_id = %s AND command = 'record_effect'"


@dataclass(frozen=True)
class Stop:
    kind: Stoppable
    name: str
    stopped_at: datetime


def stops(conn: Connection) -> list[Stop]:
    """The newest first."""
    return conn.cursor(row_factory=class_row(Stop)).execute(STOPS).fetchall()


def stop(conn: Connection, kind: Stoppable, name: str) -> bool:
    """Returns False if it was stopped already."""
    if kind == "role":
        agents.require_agent(conn, name)
        if name == scalar(conn, "SELECT session_user"):
            raise GmonkError(f"You are connected as {name}, which could not resume itself. Stop its run instead.")
    return bool(scalar(conn, "SELECT gmonk.set_stopped(%s, %s, true)", kind, name))


def resume(conn: Connection, kind: Stoppable, name: str) -> bool:
    """Returns False if it was not stopped."""
    return bool(scalar(conn, "SELECT gmonk.set_stopped(%s, %s, false)", kind, name))


def is_held_back(conn: Connection, run: str) -> bool:
    """Whether a run that has actions is stopped, by its own stop or by those of its roles."""
    return bool(scalar(conn, "SELECT stopped FROM gmonk.runs WHERE run_id = %s", run))


def may_be_writing(conn: Connection, run: str) -> bool:
    """Whether a run that is not stopped has written during this session, or lately with its writer still there."""
    found = conn.execute(MAY_BE_WRITING, {"run": run, "idle": agents.IDLE_MINUTES, "quiet": QUIET_MINUTES}).fetchone()
    return bool(found and found[0])


def refused_effects(conn: Connection, run: str) -> int:
    """How many calls the run reported as made while it was stopped."""
    return int(scalar(conn, REFUSED_EFFECTS, run))
