"""Reading what a report shows. The plan covers the whole run; everything else is bounded."""

from dataclasses import dataclass
from datetime import datetime
from itertools import dropwhile
from typing import Any

from gmonk.database import Connection, scalar
from gmonk.display.plans import worth_listing
from gmonk.graph import dependents
from gmonk.inspect.details import ActionDetail, TableTotal, describe, table_totals
from gmonk.inspect.run_list import RunFilters, RunSummary, find_runs
from gmonk.journal import actions
from gmonk.journal.actions import Action
from gmonk.report.left_out import UNFOLLOWED, Omission, omissions
from gmonk.report.live import Live, live_rows
from gmonk.report.picture import Picture, draw
from gmonk.reversal import engine, sample
from gmonk.reversal.model import Plan, Request, RowWrite, Verdict
from gmonk.settings import Settings

MOST_ACTIONS = 100
MOST_EFFECTS = 50
FEWEST_WRITES, MOST_WRITES = 25, 150  # within these bounds, one for each table and kind of write
MOST_FOLLOWED_ROWS = 100_000
ROWS_IN_ALL = 300  # shared out among the actions listed, within the next two bounds
FEWEST_ROWS, MOST_ROWS = 3, 20

ATTEMPTS = """
SELECT at, role, command, outcome, reversal, count(*) OVER ()
FROM gmonk.audit WHERE run_id = %s ORDER BY id DESC LIMIT 10"""


@dataclass(frozen=True)
class ListedAction:
    verdict: Verdict
    detail: ActionDetail


@dataclass(frozen=True)
class Attempt:
    at: datetime
    role: str
    command: str
    outcome: str
    reversal: str | None


@dataclass(frozen=True)
class Report:
    database: str
    made_at: datetime
    run: RunSummary
    plan: Plan
    timeline: list[ListedAction]  # oldest first
    effects: list[ListedAction]
    writes: list[RowWrite]
    live: dict[int, Live]
    tables: list[TableTotal]
    picture: Picture
    followed_all: bool
    titles: dict[int, str]  # of the picture's actions
    attempts: list[Attempt]
    left_out: dict[str, int]  # how many of each thing, by its name in the singular

    def omissions(self) -> list[Omission]:
        return omissions(self.left_out, self.plan, {entry.verdict.action.id for entry in self.timeline})

    def document(self) -> dict[str, Any]:
        return self.plan.document() | {"tables": self.tables, "left_out": self.left_out}


def gather(conn: Connection, dsn: str, settings: Settings, request: Request) -> Report:
    every = actions.of_run(conn, request.run)
    plan = engine.reverse_run(conn, dsn, settings, request)
    (run,) = find_runs(conn, RunFilters(run=request.run), 1)
    effects = [verdict for verdict in plan.verdicts if "effect" in verdict.ops]
    listed, _ = worth_listing(plan.verdicts, MOST_ACTIONS)
    timeline = _entries(conn, listed, max(FEWEST_ROWS, min(MOST_ROWS, ROWS_IN_ALL // len(listed))))
    shown_rows = [row.pos for entry in timeline for row in entry.detail.rows]
    live = live_rows(conn, shown_rows)
    tables = table_totals(conn, request.run)
    request.report("Following dependencies", 0, 0)
    seeds, until = _worth_following(conn, every)
    picture = draw(dependents(conn, seeds, until=until), plan)
    drawn = [node.action.id for node in picture.nodes]
    attempts = conn.execute(ATTEMPTS, [request.run]).fetchall()
    writes = sample.spread(plan.writes, max(FEWEST_WRITES, sample.count_groups(plan.writes)))
    left_out = {
        "action": len(plan.verdicts) - len(timeline),
        "row change": run.changes - len(shown_rows),
        "row write": plan.write_count - len(writes),
        "external effect": len(effects) - MOST_EFFECTS,
        UNFOLLOWED: len(every) - len(seeds),
        "link": picture.links_left_out,
        "audit log line": attempts[0][-1] - len(attempts) if attempts else 0,
    }
    return Report(
        database=conn.info.dbname,
        made_at=scalar(conn, "SELECT now()"),
        run=run,
        plan=plan,
        timeline=timeline,
        effects=_entries(conn, worth_listing(effects, MOST_EFFECTS)[0], 0),
        writes=writes,
        live=live,
        tables=tables,
        picture=picture,
        followed_all=until is None and seeds == every,
        titles={id: detail.title for id, detail in zip(drawn, describe(conn, drawn, 0), strict=True)},
        attempts=[Attempt(*row[:-1]) for row in attempts],
        left_out={name: number for name, number in left_out.items() if number > 0},
    )


def _worth_following(conn: Connection, run: list[Action]) -> tuple[list[Action], int | None]:
    """The graph costs far more for each row than the plan does. These seeds, up to this position, keep it quick."""
    seeds = list(dropwhile(lambda action: action.changes > MOST_FOLLOWED_ROWS, run))
    tables, rows = {relation for action in seeds for relation in action.relations}, 0
    for action in actions.since(conn, seeds[0].id) if seeds else ():
        rows += 0 if tables.isdisjoint(action.relations) else action.changes
        if rows > MOST_FOLLOWED_ROWS:
            return [seed for seed in seeds if seed.id < action.id], action.id - 1
    return seeds, None


def _entries(conn: Connection, verdicts: list[Verdict], most_rows: int) -> list[ListedAction]:
    verdicts = sorted(verdicts, key=lambda verdict: verdict.action.seq)
    troubled = [verdict.troubled_change for verdict in verdicts if verdict.troubled_change]
    details = describe(conn, [verdict.action.id for verdict in verdicts], most_rows, troubled)
    return [ListedAction(*pair) for pair in zip(verdicts, details, strict=True)]
