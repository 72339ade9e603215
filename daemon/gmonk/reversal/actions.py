"""Finding actions."""

from collections.abc import Collection, Sequence

from psycopg.rows import args_row

from gmonk.database import Connection
from gmonk.errors import GmonkError
from gmonk.reversal.model import Action

SELECT = """
SELECT a.id, a.last_pos, r.run_id, a.seq, a.kind, a.committed_at, a.role, a.label, a.changes, a.undone,
       a.relations, a.ops
FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run """


def _select(conn: Connection, condition: str, *params: object) -> list[Action]:
    cursor = conn.cursor(row_factory=args_row(Action), binary=True)
    return cursor.execute(f"{SELECT} WHERE {condition} ORDER BY a.id", params).fetchall()


def of_run(conn: Connection, run: str) -> list[Action]:
    """Oldest first. An unknown run is an error that lists the recent ones."""
    if found := _select(conn, "r.run_id = %s", run):
        return found
    recent = [row[0] for row in conn.execute("SELECT run_id FROM gmonk.run ORDER BY id DESC LIMIT 5")]
    known = f"The latest are: {', '.join(recent)}. See: gmonk runs" if recent else "No run has been recorded."
    raise GmonkError(f"There is no run {run}. {known}")


def exists(conn: Connection, run: str) -> bool:
    return conn.execute("SELECT FROM gmonk.run WHERE run_id = %s", [run]).rowcount > 0


def by_id(conn: Connection, ids: Collection[int]) -> list[Action]:
    return _select(conn, "a.id = ANY (%b::bigint[])", list(ids))


def since(conn: Connection, pos: int) -> list[Action]:
    """Every run's actions from this position on."""
    return _select(conn, "a.id >= %s", pos)


def at_positions(conn: Connection, positions: Collection[int]) -> dict[int, Action]:
    """The action that each position belongs to. Untagged ones are left out."""
    query = """SELECT p, a.id FROM unnest(%b::bigint[]) p,
               LATERAL (SELECT id, last_pos FROM gmonk.action WHERE id <= p ORDER BY id DESC LIMIT 1) a
               WHERE last_pos >= p"""
    owners = dict(conn.execute(query, [list(positions)]).fetchall()) if positions else {}
    actions = {action.id: action for action in by_id(conn, set(owners.values()))} if owners else {}
    return {pos: actions[owner] for pos, owner in owners.items()}


def numbered(actions: Sequence[Action], seqs: Collection[int]) -> list[Action]:
    """Those of one run's actions that have these seqs."""
    if missing := sorted(set(seqs) - {action.seq for action in actions}):
        first, last = min(a.seq for a in actions), max(a.seq for a in actions)
        has = f"actions {first} to {last}" if first != last else f"only action {first}"
        raise GmonkError(
            f"Run {actions[0].run} has no action {missing[0]}: it has {has}. See: gmonk show {actions[0].run}"
        )
    wanted = set(seqs)
    return [action for action in actions if action.seq in wanted]
