"""What the tables must hold: the twin's replay of the history, without the writes that gmonk says it took back."""

import json
from collections import Counter
from dataclasses import dataclass, replace

from tests.histories.model import Sql
from tests.histories.twin import Trace, contents


class WrongResult(AssertionError):
    """gmonk broke its promise. `kind` says how, in words that are the same for every history."""

    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}\n{detail}".strip())
        self.kind = kind


class BeyondJournal(Exception):
    """The databases differ for a reason that no journal can see, so the history says nothing more."""


@dataclass(eq=False)
class Version:
    """A transaction's statements, and what they did when they first ran. An override is a second version."""

    statements: tuple
    traces: list[Trace] | None = None
    overrides: bool = False


@dataclass(eq=False)
class Committed:
    """A transaction of the history. Its `version` is None while it is undone."""

    run: str | None
    xid: int
    version: Version | None
    reversal: object = None  # the newest one that touched it


def difference(found, expected, names=("gmonk", "twin")):
    sides = zip(names, (found - expected, expected - found), strict=True)
    return "\n".join(f"only {name}: {table} {row}" for name, rows in sides for table, row in sorted(rows.elements()))


def compare(twin, writes, found, definitions, repaired_run=None):
    """Replay the writes that stand, and raise unless the twin then holds the rows that were `found`."""
    twin.restart()
    standing = [write for write in writes if write.version]
    replays = [twin.write(write.version.statements) for write in standing]
    for write, traces in zip(standing, replays, strict=True):
        write.version.traces = write.version.traces or traces
    whole, expected = found, _with_audit_rows(contents(twin.conn, definitions), standing)
    if any(write.version.overrides for write in standing):  # an override is audited among the later writes' values
        found, expected = (_without(rows, "audit", "image") for rows in (found, expected))
    if found == expected:
        return
    only_money = _without(found, "item", "m") == _without(expected, "item", "m")
    rounded = any(trace.rounded for write in writes for trace in (write.version and write.version.traces) or ())
    for write, traces in zip(standing, replays, strict=True):
        for first, again in zip(write.version.traces or (), traces or (), strict=False):
            # `rrr` replays the run's own later statements, so it must notice the rows that they would now match.
            if again.matched - first.matched and not (repaired_run and write.run == repaired_run and first.matched):
                raise BeyondJournal("a statement matches a row that it had not matched")
            if write.run is None and again.copied != first.copied:
                raise BeyondJournal("an untagged writer copied a value into another row")
            rounded |= again.rounded
    if rounded and only_money:
        raise BeyondJournal("a bound operand was rounded")
    muted = [_without_unseen_merges(write, traces) for write, traces in zip(standing, replays, strict=True)]
    if muted != standing:
        compare(twin, muted, whole, definitions, repaired_run)  # they must account for all of the difference
        raise BeyondJournal("a MERGE that wrote nothing inserts a row")
    kind = "a later write fails in the twin" if None in replays else "the rows differ from the twin's"
    raise WrongResult(kind, difference(found, expected))


def _without_unseen_merges(write, replayed):
    """The write itself, unless it has a MERGE that wrote nothing at first, and inserts when it is replayed."""
    version, nothing = write.version, Sql("select")
    statements = tuple(
        nothing if again.merged_in and not (first.matched or first.changes) else again.statement
        for first, again in zip(version.traces or (), replayed or (), strict=False)
    )
    if not statements or statements == version.statements:
        return write
    return replace(write, version=replace(version, statements=statements))


def _with_audit_rows(rows, standing):
    """An audit row is a copy of what its writer saw. It stays as it was written for as long as that write stands."""
    traces = (trace for write in standing for trace in write.version.traces or ())
    audited = Counter((table, after) for trace in traces for table, _, after in trace.changes if table == "audit")
    return Counter({key: count for key, count in rows.items() if key[0] != "audit"}) + audited


def _without(rows, prefix, column):
    def strip(row):
        return json.dumps({name: value for name, value in json.loads(row, parse_float=str).items() if name != column})

    return Counter((table, strip(row) if table.startswith(prefix) else row) for table, row in rows.elements())


def require_only_own_columns(versions, before, after):
    """Even --force changes only the columns that these writes changed, in tables where they moved no row in or out."""
    written = set()
    for trace in (trace for version in versions for trace in version.traces or ()):
        if not trace.changes and not trace.matched:  # TRUNCATE and DDL leave no trace
            return
        for table, old, new in trace.changes:
            old, new = json.loads(old or "{}"), json.loads(new or "{}")
            written |= {(table[:4], name) for name in old | new if not (old and new) or old[name] != new[name]}

    def cells(rows):
        images = ((table[:4], json.loads(row)) for table, row in rows.elements() if table != "definitions")
        every = ((table, name, str(value)) for table, image in images for name, value in image.items())
        return Counter(cell for cell in every if cell[:2] not in written)

    if Counter(table for table, _ in before.elements()) == Counter(table for table, _ in after.elements()) and cells(
        before
    ) != cells(after):
        raise WrongResult(
            "a flag changed a column that the run had not", difference(after, before, ("after", "before"))
        )


def require_only_selected(part, before, after):
    """A selection changes no other table, and with a column, nothing else but what is generated from it."""
    if part.column:
        for column in part.column, "twice":
            before, after = _without(before, part.table, column), _without(after, part.table, column)
    changed = (before - after) + (after - before)
    if any(part.column or not table.startswith(part.table) for table, _ in changed):
        raise WrongResult("a selection changed something else", difference(after, before, ("after", "before")))
