"""The actions of runs, and the queries that find them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg.rows import args_row

from gmonk.database import Connection
from gmonk.errors import GmonkError
from gmonk.journal.spans import literal
from gmonk.kinds import WRITE_KINDS, ChangeKind
from gmonk.next_command import command
from gmonk.ops import op_of


@dataclass(frozen=True, slots=True)
class Action:
    """A row of gmonk.action. It owns the positions from `id` to `last_pos`."""

    id: int
    last_pos: int
    run: str
    seq: int
    kind: str
    committed_at: datetime
    role: str
    label: str | None
    changes: int
    undone: bool
    relations: list[int]
    codes: str
    adopted: bool

    @property
    def first_pos(self) -> int:
        """The first position that can hold a change. A captured action has a position to itself, and an adopted one has
        none.
        """
        return self.id if self.adopted else self.id + 1

    @property
    def name(self) -> str:
        return f"action {self.seq} of run {self.run}"

    @property
    def ops(self) -> set[str]:
        if self.kind == "effect":
            return {"effect"}
        return {ChangeKind(c).name.lower() if c in WRITE_KINDS else op_of(c).value for c in self.codes}

    @property
    def has_relative_ops(self) -> bool:
        return any(op_of(code).is_relative for code in self.codes)


SELECT = """
SELECT a.id, a.last_pos, r.run_id, a.seq, a.kind, a.committed_at, a.role, a.label, a.changes, a.undone,
       a.relations, a.ops, a.adopted
FROM gmonk.action a JOIN gmonk.run r ON r.id = a.run """


MOST = 2_000_000  # in one plan, which takes about 2 kB for each, or in one dependency graph, which takes 5 kB


def _select(conn: Connection, condition: str, *params: object) -> list[Action]:
    """The actions that meet an SQL condition, oldest first."""
    cursor = conn.cursor(row_factory=args_row(Action), binary=True)
    return cursor.execute(f"{SELECT} WHERE {condition} ORDER BY a.id", params).fetchall()


def of_run(conn: Connection, run: str) -> list[Action]:
    """A run's actions, oldest first. An unknown run is an error that lists the recent ones."""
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
    if conn.execute("SELECT FROM gmonk.action WHERE id >= %s OFFSET %s LIMIT 1", [pos, MOST]).rowcount:
        raise GmonkError(
            f"Over {MOST:,} actions have followed this one, which is more than gmonk searches for dependents. "
            "reverse-run --seq undoes it, and with --by-value never makes that search."
        )
    return _select(conn, "a.id >= %s", pos)


def at_positions(conn: Connection, positions: Collection[int]) -> dict[int, Action]:
    """The action that each position belongs to. Untagged ones are left out."""
    query = """SELECT p, a.id FROM unnest(%b::bigint[]) p, gmonk.action_at(p) a"""
    owners = dict(conn.execute(query, [list(positions)]).fetchall()) if positions else {}
    actions = {action.id: action for action in by_id(conn, set(owners.values()))} if owners else {}
    return {pos: actions[owner] for pos, owner in owners.items()}


def numbered(actions: Sequence[Action], seqs: Collection[int]) -> list[Action]:
    """Those of one run's actions that have these seqs."""
    if missing := sorted(set(seqs) - {action.seq for action in actions}):
        first, last = min(a.seq for a in actions), max(a.seq for a in actions)
        has = f"actions {first} to {last}" if first != last else f"only action {first}"
        raise GmonkError(
            f"Run {actions[0].run} has no action {missing[0]}: it has {has}. See: {command('show', actions[0].run)}"
        )
    wanted = set(seqs)
    return [action for action in actions if action.seq in wanted]


def describe_writers(conn: Connection, positions: set[int]) -> dict[int, str]:
    """Say for each position who wrote the change there, and when."""
    if not positions:
        return {}
    tagged = at_positions(conn, positions)
    query = "SELECT pos, committed_at, xid::bigint & 4294967295 FROM gmonk.changes_at(%s::bigint[])"
    return {
        pos: f"{tagged[pos].name if pos in tagged else f'an untagged write (xid {xid})'} at {at:%Y-%m-%d %H:%M:%S} UTC"
        for pos, at, xid in conn.execute(query, [literal(positions)])
    }
