"""The entry points of `reverse-plan`, `reverse-run` and `excise`, which differ only in what they select."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import psycopg

from gmonk.database import Connection, connect, server_encoding
from gmonk.errors import GmonkError
from gmonk.journal import actions
from gmonk.journal.actions import Action
from gmonk.journal.barrier import catch_up
from gmonk.journal.reader import open_journal
from gmonk.journal.spans import without
from gmonk.reversal import audit, blind_spots, reasons, selection
from gmonk.reversal.context import Context
from gmonk.reversal.couplings import Couplings, Unexamined
from gmonk.reversal.model import Mode, Plan, Request, ScriptParts, Status, Verdict
from gmonk.reversal.remaining_rows import remaining_rows
from gmonk.reversal.rewind import Known, Rewind, Rewound, StartAgain
from gmonk.reversal.segment import RepairRules
from gmonk.reversal.transaction import Done, lock_runs, new_run_id, transact
from gmonk.reversal.worklist import Worklist, split_at_ddl, unknowable
from gmonk.settings import Settings

if TYPE_CHECKING:
    from gmonk.effects.verdict import EffectVerdict

# What a reversal does once its actions are undone, in the same transaction. It may add to what stays.
Then = Callable[[Context, Rewound], None]

REVERSED_RUNS = """
SELECT DISTINCT r.run_id FROM gmonk.reversal v JOIN gmonk.reversed_action m ON m.reversal = v.id
JOIN gmonk.action a ON a.id = m.action JOIN gmonk.run r ON r.id = a.run WHERE v.run_id = %s"""


def reverse_run(conn: Connection, dsn: str, settings: Settings, request: Request) -> Plan:
    with session(conn, dsn, request) as side:
        compensations = _compensations_of(conn, request.run)
        if compensations and not actions.exists(conn, request.run):  # it wrote no rows
            return Plan(request, compensations)
        selected = selection.numbered(actions.of_run(conn, request.run), request.selection)
        plan = reverse(conn, side, settings, request, selected)
        plan.verdicts += [] if request.selection else compensations
        return plan


def excise(conn: Connection, dsn: str, settings: Settings, request: Request, seqs: Sequence[int]) -> Plan:
    with session(conn, dsn, request) as side:
        from gmonk.graph import dependents

        named = actions.numbered(actions.of_run(conn, request.run), seqs)
        return reverse(conn, side, settings, request, dependents(conn, named, in_the_way=False).affected)


def _compensations_of(conn: Connection, run: str) -> list[Verdict]:
    """Reversing a reversal never repeats an external call: each of its compensations is flagged instead."""
    if not run.startswith("undo-"):
        return []
    from gmonk.effects.plan import compensated_by

    verdicts = []
    for seq, done in enumerate(compensated_by(conn, run), 1 + actions.exists(conn, run)):
        (effect,) = actions.numbered(actions.of_run(conn, done.run_id), [done.seq])
        reason = (
            f"This reversal compensated {done.tool} ({effect.name}) by calling {done.call.tool}. "
            f"gmonk never repeats an external call: if {done.tool} is wanted again, a person must make it."
        )
        verdicts.append(Verdict(replace(effect, run=run, seq=seq), Status.BLOCKED, ["effect"], reason, left=True))
    return verdicts


@contextmanager
def session(conn: Connection, dsn: str, request: Request) -> Iterator[Connection]:
    """Hold the run's lock, catch up behind it, and audit a failure. Yields a second connection."""
    conn.prepare_threshold = None  # the user's code, run during a write, could replace a prepared statement
    conn.execute("SET work_mem = '64MB'; SET temp_buffers = '128MB'" if _may_size(conn) else "SET work_mem = '64MB'")
    gc.disable()  # a plan makes millions of objects and no cycles
    try:
        with connect(dsn) as side:
            try:
                if request.mode is Mode.APPLY:
                    lock_runs(conn, [request.run, *(row[0] for row in conn.execute(REVERSED_RUNS, [request.run]))])
                    catch_up(side)
                yield side
            except (Exception, KeyboardInterrupt) as error:
                if request.mode is Mode.APPLY:
                    with suppress(psycopg.Error):
                        audit.record_failure(side, request, error)
                raise
    finally:
        gc.enable()


def _may_size(conn: Connection) -> bool:
    """temp_buffers is fixed once a session has used a temporary table."""
    return conn.execute("SELECT pg_my_temp_schema() = 0").fetchall() == [(True,)]


def reverse(
    conn: Connection,
    side: Connection,
    settings: Settings,
    request: Request,
    selected: list[Action],
    then: Then | None = None,
    rules: RepairRules | None = None,
) -> Plan:
    if len(selected) > actions.MOST:
        raise GmonkError(f"A plan takes at most {actions.MOST:,} actions. Undo them in parts with --seq, newest first.")
    applying = request.mode is Mode.APPLY
    if applying and (others := {action.run for action in selected} - {request.run}):
        lock_runs(conn, others)
    worklist = split_at_ddl(conn, selected)
    unseen = blind_spots.of_run(conn, selected, record=applying)
    if request.selection.tables:
        selected = selection.narrow(open_journal(side), request.selection, selected, worklist)
    rows = remaining_rows(conn, selected, worklist)
    blocked, incomplete = unknowable(conn, worklist, selected, request.partial)
    effects = _judge_effects(conn, settings, selected)
    coupled = Couplings(open_journal(conn), request, selected, worklist)
    rehearses = request.mode is Mode.DRY_RUN and bool(worklist.schema or then)
    run_id = new_run_id() if applying or rehearses else None
    known = Known(blocked, thorough=run_id is None, final=applying and not (worklist.schema or then))
    known.incomplete, known.names = incomplete, {action.id: action.name for action in selected}
    known.relative = {action.id for action in selected if action.has_relative_ops}
    if rules:
        known.rules, spared = rules, sorted(rules.spared)
        worklist.spans = {relation: left for relation, own in worklist.spans.items() if (left := without(own, spared))}

    def work(context: Context) -> Done[Plan]:
        rewound = Rewind(context, worklist, known).run()
        if broken := coupled.broken(rewound.staying):
            if not request.force:
                known.staying |= broken
                raise StartAgain
            rewound.obstacles = broken | rewound.obstacles
        if then:
            then(context, rewound)
        plan = Plan(request, _verdicts(side, request, selected, worklist, rewound, effects))
        for verdict in plan.verdicts:
            verdict.rows = rows.get(verdict.action.id, verdict.action.changes)
        plan.refused = request.whole and plan.left
        plan.blind_spots = unseen  # no reason to refuse: nothing that the operator could do would clear them
        plan.writes, plan.write_count, plan.restored = rewound.writes, rewound.write_count, rewound.restored
        if request.mode is Mode.DRY_RUN:
            plan.destroyed = list(islice(rewound.overwritten, request.most_writes))
            plan.destroyed_count = sum(1 for _ in rewound.overwritten)
        plan.script = ScriptParts(rewound.table_writes, rewound.ddl, server_encoding(conn), conn.info.encoding)
        if not applying or plan.refused:
            return Done(plan, commit=False)
        for verdict in plan.verdicts:
            verdict.applied = verdict.action.id in rewound.effective
        if rewound.effective:
            plan.reversal = run_id
        # Any other changes of such a reversal had been superseded.
        spent = [v.action.id for v in plan.verdicts if v.applied and not v.left and v.action.kind == "reversal"]
        if spent and not request.selection.tables:
            conn.execute("UPDATE gmonk.action SET undone = true WHERE id = ANY (%s)", [spent])
        audit.record(conn, plan, rewound.overwritten)
        return Done(plan, commit=True)

    try:
        plan = transact(conn, side, request, run_id, work)
    except Unexamined:
        coupled.examine()
        plan = transact(conn, side, request, run_id, work)
    if applying and plan.refused:
        audit.record(conn, plan)
    elif applying and request.approve and effects:
        _compensate(conn, settings, plan, run_id)
    return plan


def _judge_effects(conn: Connection, settings: Settings, selected: list[Action]) -> "dict[int, EffectVerdict]":
    ids = [action.id for action in selected if action.kind == "effect"]
    if not ids:
        return {}
    from gmonk.effects.plan import judge

    return judge(conn, settings, ids)


def _verdicts(
    conn: Connection,
    request: Request,
    selected: list[Action],
    worklist: Worklist,
    rewound: Rewound,
    effects: "dict[int, EffectVerdict]",
) -> list[Verdict]:
    rewound.effective -= rewound.staying
    why = reasons.explain(conn, rewound.obstacles, request)
    schema_ops: dict[int, set[str]] = {}
    for step in worklist.schema:
        schema_ops.setdefault(step.action, set()).add(step.op)
    verdicts = []
    for action in sorted(selected + rewound.unselected, key=lambda a: a.id) if rewound.unselected else selected:
        verdict = Verdict(action, Status.NOOP, sorted(action.ops.union(schema_ops.get(action.id, ()))))
        verdict.treatment = rewound.treatments.get(action.id)
        effect = effects.get(action.id)
        if effect and not (action.id in rewound.staying and Status(effect.status) is Status.READY):
            verdict.status, verdict.reason = Status(effect.status), effect.reason
            verdict.compensation = effect.call.descriptor() if effect.call else None
            unapproved = verdict.status is Status.READY and not request.approve and request.mode is not Mode.PREVIEW
            if unapproved:
                verdict.reason = "Its compensation is called only with --approve-compensations."
            verdict.left = unapproved or verdict.status is Status.BLOCKED
        elif obstacle := rewound.obstacles.get(action.id):
            if not action.undone or verdict.treatment == "overridden":
                verdict.status, verdict.reason = obstacle.status, why[action.id]
                verdict.conflicts = obstacle.conflicts
                verdict.conflict_kind = obstacle.listed_kind
                verdict.conflict_counts, verdict.conflict_entries = obstacle.items()
                verdict.troubled_change = None if isinstance(obstacle.detail, str) else obstacle.detail[1].change.pos
                verdict.compensation = effect.call.descriptor() if effect and effect.call else None
                verdict.left = action.id in rewound.staying or action.id in rewound.incomplete
        elif action.id in rewound.effective:
            verdict.status = Status.READY
        verdicts.append(verdict)
    return verdicts


def _compensate(conn: Connection, settings: Settings, plan: Plan, run_id: str | None) -> None:
    from gmonk.effects.plan import compensate

    due = {v.action.id: v for v in reversed(plan.verdicts) if v.action.kind == "effect" and v.status is Status.READY}
    for action, failure in compensate(conn, settings, list(due), run_id).items():
        due[action].applied, due[action].left, due[action].reason = failure is None, failure is not None, failure
        if failure is None:
            plan.reversal = run_id
