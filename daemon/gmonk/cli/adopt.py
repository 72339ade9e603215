"""The commands `untagged` and `adopt`."""

from collections.abc import Sequence
from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import Dsn, Json, SettingsFile, Target, answer
from gmonk.errors import UsageError
from gmonk.next_command import command

if TYPE_CHECKING:
    from gmonk.database import Connection
    from gmonk.inspect.adoption import Adopted
    from gmonk.inspect.untagged import Filters, Transaction

MOST_LISTED = 30

Since = Annotated[str | None, typer.Option(metavar="TIME", help="Committed since a time, or an age like 15m.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Committed up to a time or an age.")]
Tables = Annotated[
    list[str] | None,
    typer.Option("--table", metavar="TABLE", help="That wrote to this table; repeat for any of several."),
]


def untagged(
    since: Since = None,
    until: Until = None,
    table: Tables = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="List at most this many.")] = 20,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """List transactions in no run, largest first.

    With no time given, those of the last 24 hours.

    Example: gmonk untagged --since 15m
    """
    from gmonk.inspect.untagged import find

    since = "24h" if since is None and until is None else since
    with Target(dsn, settings).journal() as conn:
        found = find(conn, _filters(conn, since, until, table or [], []), limit + 1)
    listed, more = found[:limit], len(found) > limit

    def render() -> None:
        from gmonk.display.screen import line

        if not listed:
            further = f" This looked back to {since}; --since can look further." if since else ""
            line(f"No untagged transaction matches.{further}")
            return
        _list(listed)
        if more:
            line("There are more. Raise --limit, or filter with --since, --until or --table.", "dim")
        line(f"To make one undoable: {command('adopt RUN --xid XID')}", wrap=False)

    answer(json, {"transactions": [transaction.document() for transaction in listed], "more": more}, render)


def adopt(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run to make, or to add to.")],
    since: Since = None,
    until: Until = None,
    table: Tables = None,
    xid: Annotated[
        list[int] | None, typer.Option(min=0, max=2**63 - 1, metavar="N", help="This transaction; repeat for several.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be adopted.")] = False,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """Make a run out of untagged transactions.

    Each transaction that meets all the filters becomes one action, whole, and can then be undone.

    Example: gmonk adopt oops --since 15m --table orders --dry-run
    """
    from gmonk.inspect import adoption

    target = Target(dsn, settings)
    if since is None and until is None and not table and not xid:
        raise UsageError("Give at least one of --since, --until, --table and --xid. To find them: gmonk untagged")
    with target.journal(writes=not dry_run) as conn:
        adopted = adoption.adopt(conn, run, _filters(conn, since, until, table or [], xid or []), dry_run)
    actions = [{"run": run, "seq": each.seq} | each.transaction.document() for each in adopted]
    answer(json, {"run": run, "adopted": not dry_run, "actions": actions}, lambda: _report(run, adopted, dry_run))


def _filters(conn: "Connection", since: str | None, until: str | None, tables: list[str], xids: list[int]) -> "Filters":
    from gmonk.inspect.times import moment
    from gmonk.inspect.untagged import Filters

    start, end = (None if text is None else moment(conn, text) for text in (since, until))
    if start and end and start > end:
        raise UsageError(f"--since {since} is later than --until {until}.")
    return Filters(start, end, tables, xids)


def _list(transactions: Sequence["Transaction"], seqs: Sequence[int] = ()) -> None:
    from gmonk.display.screen import table
    from gmonk.display.words import when
    from gmonk.inspect.untagged import ALTERED

    def deeds(transaction: "Transaction") -> str:
        shown = [deed for deed in transaction.deeds if not deed.recorded or deed.what != ALTERED]
        told = list(dict.fromkeys(f"{deed.table} {deed.what}" for deed in shown))
        for change in transaction.schema_changes:
            if change.detail["op"] not in ("truncate", "drop-table") or not shown:
                told.append(shorten(change.statement or change.detail["op"], 60, placeholder=" ..."))
        for name, counts in transaction.counts.items():
            told.append(f"{name} {', '.join(f'{n:,} {deed}' for deed, n in counts.items())}")
        more = f"; and {len(told) - 4:,} more" if told[4:] else ""
        return "; ".join(told[:4]) + more + (" (not saved)" if transaction.blocked else "")

    rows = [
        (seqs[n] if seqs else None, t.xid, when(t.committed_at), f"{t.rows + t.removed_rows:,}", deeds(t))
        for n, t in enumerate(transactions)
    ]
    table(("SEQ", "XID", "COMMITTED (UTC)", "ROWS", "TABLES"), rows, right=("SEQ", "XID", "ROWS"))


def _report(run: str, adopted: list["Adopted"], dry_run: bool) -> None:
    from gmonk.display.screen import line
    from gmonk.display.words import count

    shown = sorted(adopted, key=lambda each: each.transaction.weight, reverse=True)[:MOST_LISTED]
    shown.sort(key=lambda each: each.seq)
    _list([each.transaction for each in shown], [each.seq for each in shown])
    if len(adopted) > len(shown):
        line(f"... and {len(adopted) - len(shown):,} smaller ones, which --json lists", "dim")
    rows = sum(each.transaction.rows + each.transaction.removed_rows for each in adopted)
    size = f"{count(len(adopted), 'transaction')} with {count(rows, 'row')}"
    line(f"Would adopt {size} as run {run}. Nothing was changed." if dry_run else f"Adopted {size} as run {run}.")
    if blocked := [each for each in adopted if each.transaction.blocked]:
        first = f"Action {blocked[0].seq}: {blocked[0].transaction.blocked}."
        line(f"What was not saved leaves {count(len(blocked), 'action')} blocked. {first}", "drift")
    if not dry_run:
        line(f"To preview the undo: {command('reverse-plan', run)}", wrap=False)
