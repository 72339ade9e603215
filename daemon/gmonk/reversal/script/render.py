"""Putting a plan's writes into one transaction for psql."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from gmonk.database import INPUT_SETTINGS, OUTPUT_SETTINGS, PINNED, Connection
from gmonk.reversal import engine
from gmonk.reversal.model import Mode, Plan, Request, Status
from gmonk.reversal.script.quoting import Quoting, block, comment, commented
from gmonk.reversal.script.rows import TableWrites
from gmonk.reversal.script.statements import Statements
from gmonk.settings import Settings

MOST_NOTES = 30
SETTINGS = {
    **OUTPUT_SETTINGS,
    **INPUT_SETTINGS,
    **{name: PINNED[name] for name in ("xmloption", "row_security", "jit", "statement_timeout", "gmonk.run_id")},
    "lock_timeout": "500ms",  # under the default deadlock_timeout, so that the script gives way and not the application
    "session_replication_role": "replica",
}
OPENING = r"""-- An undo by gmonk, as one transaction for psql -f. If any row is not as expected, nothing is changed.
\set ON_ERROR_STOP on
BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;
SET LOCAL client_encoding = '{encoding}';"""
FOR_REVIEW = "This undo changes the schema or restores saved rows, which only gmonk reverse-run can do."
REFUSED = "This undo is all or nothing, and something is in its way."


@dataclass(frozen=True)
class Script:
    """The script of a preview whose request writes one."""

    plan: Plan

    @property
    def refusal(self) -> str | None:
        """Why it only shows the undo, and fails if it is run."""
        return REFUSED if self.plan.refused else FOR_REVIEW if self.plan.script.ddl else None

    def chunks(self) -> Iterator[bytes]:
        return (f"{text}\n".encode(self.plan.script.codec) for text in self.texts())

    def texts(self) -> Iterator[str]:
        """Statements and comments, each without its last newline."""
        quoting = Quoting(self.plan.script.encoding)
        yield OPENING.format(encoding=self.plan.script.encoding)
        yield ""
        yield from map(comment, _notes(self.plan))
        yield ""
        if self.refusal:
            yield block(f"BEGIN\n    RAISE 'Nothing was changed: this script is only for review. {self.refusal}';\nEND")
            yield from _for_review(self.plan, quoting)
            yield "\nROLLBACK;"
        else:
            yield from _to_run(self.plan.script.tables, quoting)
            yield "\nCOMMIT;"


def script_for(conn: Connection, dsn: str, settings: Settings, request: Request) -> Script:
    """Preview the request, whatever its mode, and give the script that does what `reverse-run` would."""
    return Script(engine.reverse_run(conn, dsn, settings, replace(request, mode=Mode.PREVIEW, writes_script=True)))


def _notes(plan: Plan) -> Iterator[str]:
    rows = sum(map(len, plan.script.tables))
    selection = "".join(f" {option} {value}" for option, value in plan.request.selection.options())
    yield f"Run: {plan.request.run}{selection}"
    yield f"Rows to write: {rows:,}"
    left = [v for v in plan.verdicts if v.left or ("effect" in v.ops and v.status is not Status.NOOP)]
    for verdict in left[:MOST_NOTES]:
        why = verdict.reason or "A script calls no compensation."
        yield f"Not undone, or not wholly: action {verdict.action.seq} ({verdict.status}). {why}"
    if left[MOST_NOTES:]:
        yield f"Nor are {len(left) - MOST_NOTES:,} more actions."
    yield from plan.blind_spots


def _to_run(tables: Sequence[TableWrites], quoting: Quoting) -> Iterator[str]:
    if not tables:
        return
    numbers = count(1)
    writers = [(table, Statements(table, quoting, numbers)) for table in tables]
    yield "-- Replica mode keeps triggers and cascades from firing. It takes a superuser, or GRANT SET ON PARAMETER."
    yield f"SET LOCAL search_path = {PINNED['search_path']};"
    yield from (f"SET LOCAL {name} = {quoting.literal(value)};" for name, value in SETTINGS.items())
    for facts in (table.facts for table in tables):
        if facts.deferrable:  # nothing would recheck a value against a writer that has not committed yet
            yield f"LOCK TABLE ONLY {facts.name} IN SHARE ROW EXCLUSIVE MODE;"
        if facts.disable:
            yield facts.disable
    for table, writer in writers:
        yield from writer.before_writes()
        yield from _with_path(table, chain(writer.writes(), writer.deferrable_checks()), quoting)
    references = chain.from_iterable(writer.reference_checks() for _, writer in writers)
    yield from _headed("Check the foreign keys, which replica mode suspends.", references)
    yield from (table.facts.enable for table in tables if table.facts.enable)
    sequences = chain.from_iterable(writer.raised_sequences() for _, writer in writers)
    yield from _headed("Raise the sequences past the restored ids. This comes last, as it cannot roll back.", sequences)


def _for_review(plan: Plan, quoting: Quoting) -> Iterator[str]:
    """Everything as comments, newest first, so that no part of it can be run by mistake."""
    numbers = count(1)
    parts: list[tuple[int, Iterable[str]]] = [
        (pos, [text if text.startswith("--") else f"{text};" for text in ddl]) for pos, ddl in plan.script.ddl
    ]
    parts += [(table.pos, Statements(table, quoting, numbers).writes()) for table in plan.script.tables]
    for _, texts in sorted(parts, key=lambda part: -part[0]):
        yield from chain.from_iterable(map(commented, texts))


def _with_path(table: TableWrites, texts: Iterable[str], quoting: Quoting) -> Iterator[str]:
    if table.facts.path:
        yield "\n" + comment(f"Functions in the checks and indexes of {table.facts.name} may rely on the search path.")
        yield block(f"BEGIN\n    PERFORM set_config('search_path', {quoting.literal(table.facts.path)}, true);\nEND")
    yield from texts
    if table.facts.path:
        yield f"SET LOCAL search_path = {PINNED['search_path']};"


def _headed(heading: str, texts: Iterator[str]) -> Iterator[str]:
    if (first := next(texts, None)) is not None:
        yield from ("\n" + comment(heading), first)
        yield from texts
