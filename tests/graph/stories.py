"""Asking for a graph without the cost of a command."""

from gmonk.database import connect
from gmonk.graph import dependents
from gmonk.journal import actions
from gmonk.journal.barrier import catch_up


def graph(world, run, *seqs):
    with connect(world.dsn) as conn:
        catch_up(conn)
        every = actions.of_run(conn, run)
        return dependents(conn, actions.numbered(every, seqs) if seqs else every)


def edges(found):
    return sorted(f"{edge.source.seq}>{edge.target.seq} {edge.kind}" for edge in found.edges)


def play(world, run, steps):
    """Each step is a transaction of the run or, after a "!", someone else's."""
    with world.connect(run) as agent, world.connect() as other:
        for step in steps:
            (other if step.startswith("!") else agent).execute(step.lstrip("!"))
