"""Playing one history in the covered database and its twin."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import psycopg

from gmonk.database import scalar
from gmonk.errors import GmonkError, UsageError
from gmonk.inspect.adoption import adopt
from gmonk.inspect.untagged import Filters, find
from gmonk.journal.barrier import catch_up
from gmonk.repair.rrr import repair_run
from gmonk.retention.handover import alone
from gmonk.retention.policy import remove_unneeded
from gmonk.retention.runs import remove as remove_runs
from gmonk.reversal import engine
from gmonk.reversal.model import Mode, Request, Selection, Status
from gmonk.reversal.script.render import script_for
from gmonk.settings import Settings
from tests.histories import oracle, paths
from tests.histories.model import Excise, Redo, Repair, Save, Sql, Undo, UndoPart, Write
from tests.histories.oracle import BeyondJournal, Committed, Version, WrongResult
from tests.histories.twin import contents, is_ddl

ACTIONS = """
select run_id, seq, xid::text::bigint from gmonk.action a join gmonk.run r on r.id = a.run where run_id = any (%s)"""
UNSAVED = ("id", "region", "twice")  # an ORM assigns neither the key nor a generated column
MIGRATED = ("remark", "extra")
BROKEN_REFERENCES = """
select from pg_constraint where conrelid = to_regclass('item') and contype = 'f'
and exists (select from item where team not in (select id from team))"""
_numbers = itertools.count()


@dataclass(eq=False)
class Reversal:
    run_id: str | None
    replaced: dict = field(default_factory=dict)  # the version that each write had before it


class Player:
    """`log` tells what gmonk answered, and `tally` counts it."""

    def __init__(self, databases, history):
        self.db, self.history = databases, history
        self.log, self.tally = [], Counter()
        self._suffix = f"-{next(_numbers)}"
        self._writes, self._reversals, self._actions = [], [], {}
        self._definitions = bool(is_ddl(repr(history.steps)))
        self._read = partial(contents, definitions=self._definitions)

    def play(self):
        """Raises WrongResult."""
        self.db.prepare(self.history)
        self._began_at = scalar(self.db.side, "select clock_timestamp()")
        try:
            for step in self.history.steps:
                if isinstance(step, Write):
                    self._write(step)
                else:
                    self._reverse(step)
        except BeyondJournal as reason:
            self.tally[f"left out: {reason}"] += 1
        finally:
            self.db.finish()

    def _write(self, step):
        tagged = step.run and not self.history.adopted
        conn = self.db.agent if tagged else self.db.application
        for_twin, error = [], None
        if " type " in repr(self.history.steps):
            conn.execute("discard plans")  # as the twin does
        try:
            conn.execute(f"begin; set local gmonk.run_id = '{step.run}{self._suffix}'" if tagged else "begin")
            for statement in step.statements:
                sent, meant = _save(conn, statement) if isinstance(statement, Save) else (statement, statement)
                for_twin.append(meant)
                conn.execute(sent.text, sent.params)
            (xid,) = conn.execute("select pg_current_xact_id()::text::bigint; commit").fetchone()
        except psycopg.DatabaseError as failure:
            conn.execute("rollback")
            error = failure
        traces = self.db.twin.write(for_twin)
        if (traces is None) != bool(error):
            raise WrongResult("a write fails in only one of the databases", f"{step}: {error or 'in the twin'}")
        if traces:
            self._writes.append(Committed(step.run, xid, Version(tuple(for_twin), traces)))
            if step.run and not tagged:
                self._adopt(step.run, xid)

    def _adopt(self, run, xid):
        catch_up(self.db.side)
        if find(self.db.side, Filters(xids=[xid])):  # a write that changed no row left nothing to adopt
            self.tally["adopted"] += len(adopt(self.db.side, run + self._suffix, Filters(xids=[xid]), dry_run=False))

    def _prune(self):
        """The runs of earlier histories go first, since their evidence would include most of this one's writes."""
        conn = self.db.operator
        with alone(conn, patience=60):
            remove_runs(conn, self._began_at)
            self.tally["pruned changes"] += remove_unneeded(conn, scalar(conn, "select pos from gmonk.state"))

    def _reverse(self, step):
        catch_up(self.db.side)
        if self.history.pruned:
            self._prune()
        by_xid = {write.xid: write for write in self._writes}
        runs = list({write.run + self._suffix for write in self._writes if write.run})
        self._actions = {(run, seq): by_xid[xid] for run, seq, xid in self.db.side.execute(ACTIONS, [runs])}
        if isinstance(step, Redo):
            if self._reversals:
                self._redo(self._reversals[-1 - step.back % len(self._reversals)], step.path)
            return
        run = step.run + self._suffix
        if not (count := sum(name == run for name, _ in self._actions)):
            return
        if isinstance(step, Undo):
            self._undo(step, run)
            return
        seq = step.seq and (step.seq - 1) % count + 1
        if isinstance(step, UndoPart):
            self._undo_part(step, run, seq)
        elif isinstance(step, Excise):
            plan = self._command(engine.excise, Request("excise", run, Mode.APPLY, whole=True), step.path, [seq])
            if self.history.commutes and len(plan.verdicts) > 1:
                raise WrongResult("excise takes along a write that commutes")
            self._follow(plan)
        elif isinstance(step, Repair):
            self._repair(step, run, seq)

    def _undo(self, step, run):
        request = Request("reverse-run", run, Mode.APPLY)
        if step.flag:
            plain, _ = self._attempt(engine.reverse_run, replace(request, mode=Mode.PREVIEW), "direct", ())
            request = replace(request, **{step.flag: True})
            if plain.left:
                self._overrule(request, step)
                return
        plan = self._command(engine.reverse_run, request, step.path)
        # Exit status 0 says that nothing of the run is left, even a write of which gmonk has made no action.
        known = set(self._actions.values())
        unknown = [w for w in self._writes if w.run == step.run and w not in known and _changed_rows(w)]
        self._follow(plan, () if plan.left else unknown)

    def _undo_part(self, step, run, seq):
        """The twin can leave out an action. A smaller part is judged once the rest is undone too."""
        whole = Request("reverse-run", run, Mode.APPLY)
        if seq:
            request = replace(whole, selection=Selection([range(seq, seq + 1)]))
            self._follow(self._command(engine.reverse_run, request, step.path))
            return
        columns, key = [step.column] * bool(step.column), step.key and {"id": str(step.key)}
        request = replace(whole, partial=step.partial, selection=Selection((), [step.table], columns, key, step.where))
        plain, _ = self._attempt(engine.reverse_run, replace(whole, mode=Mode.PREVIEW), "direct", ())
        before = self._read(self.db.application)
        try:
            if plain.left:
                self._overrule(request, step)
                return
            part = self._command(engine.reverse_run, request, step.path)
        except UsageError:  # this design, or a migration, lacks the column
            return
        if not self._definitions:
            oracle.require_only_selected(step, before, self._read(self.db.application))
        self._require_nothing_twice(request)
        rest = self._command(engine.reverse_run, whole, step.path)
        if rest.left:
            raise BeyondJournal("the rest of a run was refused after a part of it")
        self.tally["undone in parts"] += bool(part.reversal and rest.reversal)
        self._follow(rest)
        if part.reversal:  # no one reversal would now redo the run
            self._reversals.clear()

    def _require_nothing_twice(self, request):
        catch_up(self.db.side)
        before = self._read(self.db.application)
        _, again = self._attempt(engine.reverse_run, request, "direct", (), self._read)
        if (again.rows or before) != before:
            raise WrongResult("the same undo writes a second time", oracle.difference(again.rows, before))

    def _overrule(self, request, step):
        """With a flag that passes conflicts, the result is by intent not the twin's. It must be reversible."""
        before = self._read(self.db.application)
        plan = self._command(engine.reverse_run, request, step.path)
        if not plan.reversal:
            return
        self.tally[f"passed by {getattr(step, 'flag', 'a selection')}"] += 1
        self._require_nothing_twice(request)
        own = [write.version for write in self._writes if write.run == step.run and write.version]
        if not self._definitions:
            oracle.require_only_own_columns(own, before, self._read(self.db.application))
            if self.db.application.execute(BROKEN_REFERENCES).fetchall():
                raise WrongResult("a flag broke a foreign key")
        catch_up(self.db.side)
        self._command(engine.reverse_run, Request("reverse-run", plan.reversal, Mode.APPLY), step.path)
        if (after := self._read(self.db.application)) != before:
            raise WrongResult(
                "reversing a reversal at once does not restore the rows", oracle.difference(after, before)
            )
        for verdict in plan.verdicts:  # older reversals of these writes are superseded, at least in part
            if verdict.applied and self._actions[verdict.action.run, verdict.action.seq].reversal:
                self._reversals.clear()

    def _repair(self, step, run, seq):
        request = Request("rrr", run, Mode.APPLY, whole=True)
        try:
            plan = self._command(repair_run, request, step.path, {seq: step.override})
        except GmonkError as error:
            if not (step.override and isinstance(error.__cause__, psycopg.DatabaseError)):
                raise
            self.log.append(f"rrr {step.run} {seq}: {error}")  # the override itself failed
            self._compare()
        else:
            if step.override and plan.reversal and self._actions[run, seq].version is None:
                self._reversals.clear()  # a redo would put the action beside its override, which the twin cannot do
            self._follow(plan, override=step.override and Version((Sql(step.override),), overrides=True), run=step.run)

    def _redo(self, earlier, path):
        plan = self._command(engine.reverse_run, Request("reverse-run", earlier.run_id, Mode.APPLY), path)
        versions = {write: version for write, version in earlier.replaced.items() if write.reversal is earlier}
        self._record(plan, {} if plan.left else versions)

    def _follow(self, plan, unknown=(), override=None, run=None):
        versions = dict.fromkeys(unknown)
        for verdict in plan.verdicts:
            if plan.refused and verdict.action.run.startswith("undo-"):  # an earlier reversal that is in the way
                continue
            write = self._actions[verdict.action.run, verdict.action.seq]
            if verdict.status is not Status.NOOP:
                self.tally["judged"] += 1
                self.tally["ready"] += verdict.status is Status.READY
                if _written_over(write, self._writes):
                    self.tally["judged under later writes"] += 1
                    self.tally["ready under later writes"] += verdict.status is Status.READY
            if verdict.applied or (verdict.status is Status.NOOP and not plan.refused):
                self.tally[verdict.treatment or "undone"] += verdict.applied
                version = {"replayed": write.version, "overridden": override}.get(verdict.treatment)
                if verdict.applied or version is not write.version:
                    versions[write] = version
        # DDL that only repeats an action of its own run is no action, and goes with that one.
        gone = {(write.run, write.version.statements) for write, new in versions.items() if write.version and not new}
        for write in set(self._writes) - set(self._actions.values()):
            if (
                write.version
                and (write.run, write.version.statements) in gone
                and is_ddl(repr(write.version.statements))
            ):
                versions[write] = None
        self._record(plan, versions, run)

    def _record(self, plan, versions, repaired_run=None):
        reversal = Reversal(plan.reversal)
        for write, version in versions.items():
            reversal.replaced[write], write.version, write.reversal = write.version, version, reversal
        if plan.reversal:
            self._reversals.append(reversal)
        self._compare(repaired_run)
        if self.history.commutes and plan.left:
            raise WrongResult("writes that commute are refused")

    def _compare(self, repaired_run=None):
        oracle.compare(self.db.twin, self._writes, self._read(self.db.application), self._definitions, repaired_run)

    def _attempt(self, work, request, path, args, read_rows=None):
        with paths.taking(path, self.db.side, read_rows) as observed:
            return work(self.db.operator, self.db.dsn, Settings(), request, *args), observed

    def _scripted(self, request, path):
        """The rows that `reverse-plan --sql` leads to; None where its script is only for review."""
        script, _ = self._attempt(script_for, request, path, ())
        if script.refusal:
            return None
        self.tally["scripts"] += 1
        try:
            return self.db.after_script(script, self._read)
        except psycopg.DatabaseError as error:
            raise WrongResult("the script fails", str(error)) from error

    def _command(self, work, request, choice, *args):
        """Preview it, rehearse it on every path that can take it but one, and commit it on that one."""
        before = self._read(self.db.application)
        mode = Mode.PREVIEW if work is engine.reverse_run else Mode.DRY_RUN
        preview, seen = self._attempt(work, replace(request, mode=mode), "direct", args)
        self.log.append(f"{request.command} {request.run} {args or ''}".replace(self._suffix, ""))
        is_thorough = choice < 6  # the spill and the script are slow, so half of the commands go without
        possible = sorted(seen.possible if is_thorough else seen.possible - {"spilled"})
        last = possible.pop(choice % len(possible))
        if last in ("composed", "spilled"):  # a large preview takes these too
            preview, _ = self._attempt(work, replace(request, mode=mode), last, args)
        scripted = self._scripted(request, last) if is_thorough and work is engine.reverse_run else None
        rehearsals = {}
        for path in possible:
            rehearsed, observed = self._attempt(work, request, path, args, self._read)
            rehearsals[path] = rehearsed, observed.rows or before
            self.tally[f"path: {observed.path}"] += 1
        plan, observed = self._attempt(work, request, last, args)
        self.tally[f"path: {observed.path}"] += 1
        for verdict in plan.verdicts:
            outcome = (
                f"{verdict.status}{', applied' * verdict.applied} {verdict.treatment or ''} {verdict.reason or ''}"
            )
            self.log.append(f"  {verdict.action.name}: {outcome}".replace(self._suffix, "").rstrip())
            if not verdict.reason and verdict.status in (Status.DRIFT, Status.BLOCKED):
                raise WrongResult("a refusal has no reason")
        after = self._read(self.db.application)
        if after != before and (plan.refused or not plan.reversal):
            raise WrongResult("rows changed with no reversal", oracle.difference(after, before, ("after", "before")))
        if _statuses(preview) != _statuses(plan):
            raise WrongResult("the preview's verdicts differ", f"{_statuses(preview)}, then {_statuses(plan)} ({last})")
        if scripted is not None and scripted != after:
            raise WrongResult("the script's rows differ", oracle.difference(scripted, after, ("script", "undo")))
        for path, (rehearsed, rows) in rehearsals.items():
            if _verdicts(rehearsed) != _verdicts(plan):
                raise WrongResult(
                    "the paths' verdicts differ", f"{path}: {_verdicts(rehearsed)}, {last}: {_verdicts(plan)}"
                )
            if rows != after:
                raise WrongResult("the paths' rows differ", oracle.difference(rows, after, (path, last)))
        return plan


def _statuses(plan):
    return [verdict.status.value for verdict in plan.verdicts]


def _verdicts(plan):
    return [(verdict.status.value, verdict.applied, verdict.left, verdict.conflicts) for verdict in plan.verdicts]


def _changed_rows(write):
    return write.version and any(trace.changes for trace in write.version.traces or ())


def _written_over(write, writes):
    """Whether someone else has since written one of its rows."""

    def rows(each):
        return {row for trace in (each.version and each.version.traces) or () for row in trace.matched}

    return any(rows(write) & rows(later) for later in writes[writes.index(write) :] if later.run != write.run)


def _save(conn, save):
    """The statement that an ORM sends, and what it means: the values that only went through the client are left be."""
    found = conn.execute(f"select * from item where {save.where}")
    if found.rowcount != 1:
        return Sql("select"), Sql("select")
    texts = (found.pgresult.get_value(0, index) for index in range(len(found.description)))
    row = {c.name: text if text is None else text.decode() for c, text in zip(found.description, texts, strict=True)}
    row = {name: value for name, value in row.items() if name not in UNSAVED}
    changed = {name: str(save.value) for name in row if name == save.column and row[name] != str(save.value)}
    sent = ", ".join(f"{name} = %s" for name in row)
    # An ORM goes by the columns that it finds, so it means nothing by one that a run has added or renamed.
    known = (name for name in row if name in changed or name not in MIGRATED)
    meant = ", ".join(f"{name} = {'%s' if name in changed else name}" for name in known)
    return (
        Sql(f"update item set {sent} where {save.where}", tuple((row | changed).values())),
        Sql(f"update item set {meant} where {save.where}", tuple(changed.values()) or None),
    )
