"""Where a run could have written without gmonk seeing it. sql/capture/blind_spots.sql finds the facts."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from gmonk.database import Connection, scalar
from gmonk.journal.actions import Action

MOST_TABLES = 20  # of one finding

COUNT = "SELECT count(*) FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run WHERE run_id = %s"
FORGET = "DELETE FROM gmonk.blind_run WHERE run = (SELECT id FROM gmonk.run WHERE run_id = %s)"
RECORD = """
INSERT INTO gmonk.blind_run SELECT id, %s FROM gmonk.run WHERE run_id = %s
ON CONFLICT (run) DO UPDATE SET blind_spots = excluded.blind_spots"""

_EXCLUDE = "or if they do not matter, list them under exclude.tables. Then run: gmonk install"
SENTENCES = {
    "uncovered": "Role {role} could write to {tables}, which gmonk did not cover, so such writes are not undone. "
    "For later runs, cover them (the view gmonk.coverage says what is in the way), " + _EXCLUDE,
    "foreign": "Role {role} could write to the foreign {tables} unnoticed, and such writes are not undone. "
    "For later runs, make the installing role a member of their owner, " + _EXCLUDE,
    "truncatable": "Role {role} could truncate the foreign {tables}, which no trigger shows before PostgreSQL 16. "
    "For later runs, revoke that privilege, " + _EXCLUDE,
    "dropped": "No event trigger saw who dropped {tables}. Role {role} could have, and that is not undone. "
    "So that later runs are not suspected, run: gmonk install",
    "altered": "No event trigger saw who altered {tables}. Role {role} could have, and that is not undone. "
    "So that later runs are not suspected, run: gmonk install",
}


class BlindSpot(NamedTuple):
    """A row of gmonk.blind_spots. A gap has a reason and a time, and the others have a table and a role."""

    finding: str
    table: str
    role: str
    reason: str
    at: datetime


def of_run(conn: Connection, selected: Sequence[Action], record: bool = False) -> list[str]:
    """Sentences for the blind spots of these actions. With `record`, a run that has any will not read as undone."""
    by_run: dict[str, list[int]] = defaultdict(list)
    for action in selected:
        by_run[action.run].append(action.id)
    found: list[BlindSpot] = []
    for run, ids in by_run.items():
        whole = len(ids) == scalar(conn, COUNT, run)
        own = _find(conn, run) if whole else _find(conn, run, min(ids), max(ids))
        found += own
        if record:
            _record(conn, run, sentences(own if whole else _find(conn, run)))
    return sentences(found)


def sentences(found: Sequence[BlindSpot]) -> list[str]:
    """One for each gap, and one for all the tables of each finding and role."""
    gaps = [
        f"The journal has a gap within the run, recorded at {spot.at:%Y-%m-%d %H:%M:%S} UTC: {spot.reason}. "
        "Whatever the run wrote in that time is not undone."
        for spot in dict.fromkeys(found)
        if spot.finding == "gap"
    ]
    tables: dict[tuple[str, str], list[str]] = defaultdict(list)
    for spot in dict.fromkeys(found):
        if spot.finding != "gap":
            tables[spot.finding, spot.role].append(spot.table)
    return gaps + [SENTENCES[kind].format(role=role, tables=_listed(names)) for (kind, role), names in tables.items()]


def _listed(tables: Sequence[str]) -> str:
    more = f" and {len(tables) - MOST_TABLES:,} more" if len(tables) > MOST_TABLES else ""
    return f"table{'s' * (len(tables) > 1)} {', '.join(tables[:MOST_TABLES])}{more}"


def _find(conn: Connection, run: str, first: int | None = None, last: int | None = None) -> list[BlindSpot]:
    return [BlindSpot(*row) for row in conn.execute("SELECT * FROM gmonk.blind_spots(%s, %s, %s)", [run, first, last])]


def _record(conn: Connection, run: str, said: list[str]) -> None:
    if said:
        conn.execute(RECORD, [said, run])
    else:
        conn.execute(FORGET, [run])
