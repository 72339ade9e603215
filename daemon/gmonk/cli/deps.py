"""The `deps` command, which shows an action's dependents."""

import gc
from typing import TYPE_CHECKING, Annotated

import typer

from gmonk.cli.common import Dsn, Json, Run, SettingsFile, Target, answer
from gmonk.errors import UsageError
from gmonk.next_command import command

if TYPE_CHECKING:
    from gmonk.display.graph import Outline

MOST_UNTAGGED = 10


def deps(
    run: Run,
    seqs: Annotated[
        list[int] | None, typer.Argument(metavar="[SEQ]...", help="The actions to start from; else all of the run.")
    ] = None,
    dot: Annotated[bool, typer.Option("--dot", help="Print the whole graph for Graphviz.")] = False,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Draw at most this many actions.")] = 40,
    dsn: Dsn = None,
    settings: SettingsFile = None,
    json: Json = False,
) -> None:
    """What depends on some actions, and why.

    Example: gmonk deps nightly-7 4
    """
    from gmonk.display.graph import Outline
    from gmonk.graph import dependents
    from gmonk.journal import actions

    if dot and json:
        raise UsageError("Give only one of --dot and --json.")
    gc.disable()  # a graph makes millions of objects, and all of them are needed to the end
    with Target(dsn, settings).journal() as conn:
        every = actions.of_run(conn, run)
        outline = Outline(conn, dependents(conn, actions.numbered(every, seqs) if seqs else every))
    if dot:
        print("\n".join(outline.dot()))
    else:
        document = json and {"run": run, **outline.graph.document(), "radius": outline.radius}
        answer(json, document, lambda: _render(outline, run, seqs or [], limit))


def _render(outline: "Outline", run: str, seqs: list[int], limit: int) -> None:
    from gmonk.display.screen import line
    from gmonk.display.words import count, when

    for prefix, text, is_action in outline.tree(limit, whole_run=not seqs):
        line(prefix + text, "bold" if is_action else "", wrap=False)
    radius, in_the_way = outline.radius, outline.graph.in_the_way
    line()
    line(
        f"Blast radius: {count(radius.actions, 'action')} in {count(len(radius.runs), 'run')}, "
        f"{count(radius.rows, 'row')} in {count(len(radius.tables), 'table')}, "
        + (f"{count(radius.schema_changes, 'schema change')}, " if radius.schema_changes else "")
        + f"{count(radius.effects, 'external effect')}, {count(radius.untagged, 'untagged write')} in the way."
    )
    for name, listed in (("Runs", radius.runs if len(radius.runs) > 1 else []), ("Tables", radius.tables)):
        if listed:
            line(
                f"{name}: {', '.join(listed[:10])}{f' and {len(listed) - 10:,} more' if listed[10:] else ''}", indent=2
            )
    if in_the_way:
        line("Untagged writes are never undone as dependents. These would make an excise refuse:", "drift")
    for write in in_the_way[:MOST_UNTAGGED]:
        who = f"{when(write.committed_at)} UTC" + (f", xid {write.xid}" if write.xid else "")
        line(f"{who}, after {write.source.run}:{write.source.seq}: {write.why}", indent=2)
    if radius.untagged > MOST_UNTAGGED:
        listed_in_json = ", which --json lists" if radius.untagged == len(in_the_way) else ""
        line(f"... and {radius.untagged - MOST_UNTAGGED:,} more{listed_in_json}", indent=2)
    for gap in radius.gaps:
        line(f"The journal has a gap since then, so dependents may be missing: {gap}.", "blocked")
    if seqs and radius.actions:
        line(f"To preview their removal: {command('excise', run, *seqs, '--dry-run')}", wrap=False)
