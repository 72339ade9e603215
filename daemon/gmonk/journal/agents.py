"""Login roles whose every write belongs to a run."""

from dataclasses import dataclass
from datetime import UTC, datetime

from psycopg.rows import class_row

from gmonk.database import Connection, scalar
from gmonk.errors import GmonkError

IDLE_MINUTES = 30

AGENTS = """
SELECT a.role, a.added_at,
       CASE WHEN r.last_at IS NULL OR r.last_at > now() - make_interval(mins => %s) THEN r.run_id END AS run
FROM gmonk.agent a LEFT JOIN gmonk.agent_run r USING (role) ORDER BY 1"""


@dataclass(frozen=True)
class Agent:
    role: str
    added_at: datetime
    run: str | None


def generated_run_id(role: str, at: datetime) -> str:
    return f"{role}-{at.astimezone(UTC):%Y%m%d-%H%M%S}-{at.microsecond // 1000:03}"


def agents(conn: Connection) -> list[Agent]:
    return conn.cursor(row_factory=class_row(Agent)).execute(AGENTS, [IDLE_MINUTES]).fetchall()


def add(conn: Connection, role: str) -> bool:
    """Whether the role is powerful enough to get around gmonk, which the caller should say."""
    powerful: bool | None = scalar(
        conn,
        "SELECT rolsuper OR pg_has_role(oid, 'gmonk_operator', 'MEMBER') OR pg_has_role(oid, 'pg_read_all_data', "
        "'MEMBER') FROM pg_roles WHERE rolname = %s",
        role,
    )
    if powerful is None:
        raise GmonkError(f"There is no role named {role}. Create it first: CREATE ROLE ... LOGIN")
    conn.execute("SELECT gmonk.set_agent(%s, true)", [role])
    return powerful


def remove(conn: Connection, role: str) -> None:
    _require_agent(conn, role)
    conn.execute("SELECT gmonk.set_agent(%s, false)", [role])


def start(conn: Connection, role: str, run: str | None) -> str:
    _require_agent(conn, role)
    run = generated_run_id(role, datetime.now(UTC)) if run is None else run
    conn.execute("SELECT gmonk.start_agent_run(%s, %s)", [role, run])
    return run


def _require_agent(conn: Connection, role: str) -> None:
    known = [agent.role for agent in agents(conn)]
    if role not in known:
        raise GmonkError(f"{role} is not an agent role. There are: {', '.join(known) or 'none'}. See: gmonk agent add")
