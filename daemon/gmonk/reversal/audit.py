"""The audit log's entries for reversals."""

import re
from collections.abc import Iterable
from typing import Any

from psycopg.types.json import Jsonb

from gmonk.database import Connection, scalar
from gmonk.reversal.model import Overwrite, Plan, Request

LOG = """
INSERT INTO gmonk.audit (command, run_id, reversal, flags, outcome, detail, actions)
VALUES (%s, %s, %s, %s, %s, %s, %s) RETURNING id"""


def _flags(request: Request) -> Jsonb:
    given = {"force": request.force, "partial": request.partial, "by_value": request.by_value}
    given["approve_compensations"] = request.approve
    given["atomic"] = request.whole and not request.selects_dependents
    # A key or a condition can hold a value that is excluded or is later erased, so only its use is kept.
    selection = [o if o in ("--key", "--where") else f"{o} {value}" for o, value in request.selection.options()]
    return Jsonb(
        ({"selection": selection} if selection else {})
        | {name: value for name, value in given.items() if value}
        | request.flags
    )


def record(conn: Connection, plan: Plan, overwritten: Iterable[Overwrite] = ()) -> None:
    request, applied = plan.request, any(verdict.applied for verdict in plan.verdicts)
    outcome = ("partly applied" if applied else "refused") if plan.left else "applied" if applied else "nothing undone"
    actions: list[dict[str, Any]] = [verdict.document() for verdict in plan.verdicts]
    for action in actions:
        action.pop("compensation", None)  # each call has entries of its own, with secrets masked
    entry = scalar(
        conn, LOG, request.command, request.run, plan.reversal, _flags(request), outcome, None, Jsonb(actions)
    )
    if overwritten:
        with conn.cursor().copy("COPY gmonk.overwritten (audit, relation, table_name, key, cells) FROM STDIN") as copy:
            for relation, table, key, cells in overwritten:
                copy.write_row((entry, relation, table, Jsonb(key), None if cells is None else Jsonb(cells)))


def record_failure(conn: Connection, request: Request, error: BaseException) -> None:
    detail = str(error).partition("\n")[0] or type(error).__name__
    if scalar(conn, "SELECT true FROM gmonk.relation r WHERE gmonk.hides_values(r) LIMIT 1"):
        detail = re.sub('".*', '"..."', detail)  # the server quotes the value that it could not take
    conn.execute(LOG, [request.command, request.run, None, _flags(request), "failed", detail, None])
