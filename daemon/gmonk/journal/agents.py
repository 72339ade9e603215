"""Login roles whose every write belongs to a run."""

from dataclasses import dataclass
from datetime import UTC, datetime

from psycopg.rows import class_row

from gmonk.database import Connection
from gmonk.errors import GmonkError
from gmonk.next_command import command
from gmonk.next_command import command as next_command

IDLE_MINUTES = 30

AGENTS = """
SELECT a.role, a.added_at,
       CASE WHEN r.last_at IS NULL OR r.last_at > now() - make_interval(mins => %s) THEN r.run_id END AS run,
       EXISTS (SELECT FROM gmonk.stop WHERE kind = 'role' AND name = a.role) AS stopped
FROM gmonk.agent a LEFT JOIN gmonk.agent_run r USING (role) ORDER BY 1"""
ROLE = """
SELECT rolcanlogin, rolreplication OR gmonk.is_trusted(oid) OR pg_has_role(oid, 'gmonk_operator', 'MEMBER')
                    OR pg_has_role(oid, 'pg_read_all_data', 'MEMBER') OR pg_has_role(oid, 'pg_write_all_data', 'MEMBER')
FROM pg_roles WHERE rolname = %s::text"""
AUDIT = """
INSERT INTO gmonk.audit (command, run_id, flags, outcome)
VALUES (%s, %s, jsonb_build_object('role', %s::text), 'done')"""
END_PERIOD = "UPDATE gmonk.run_period SET ended_at = now() WHERE agent = %s AND ended_at IS NULL"
BEGIN_PERIOD = "INSERT INTO gmonk.run_period (agent, run_id) VALUES (%s, %s)"


@dataclass(frozen=True)
class Agent:
    role: str
    added_at: datetime
    run: str | None
    stopped: bool


def generated_run_id(role: str, at: datetime) -> str:
    return f"{role}-{at.astimezone(UTC):%Y%m%d-%H%M%S}-{at.microsecond // 1000:03}"


def agents(conn: Connection) -> list[Agent]:
    return conn.cursor(row_factory=class_row(Agent)).execute(AGENTS, [IDLE_MINUTES]).fetchall()


def add(conn: Connection, role: str) -> bool:
    """Whether the role is powerful enough to get around gmonk, which the caller should say."""
    found = conn.execute(ROLE, [role]).fetchone()
    if found is None:
        raise GmonkError(f"There is no role named {role}. Create it first: CREATE ROLE ... LOGIN")
    logs_in, powerful = found
    if not logs_in:
        raise GmonkError(
            f"{role} cannot log in, and a write counts as its login role's. Add each of its members instead."
        )
    _change(conn, "agent add", "SELECT gmonk.set_agent(%(role)s, true)", role)
    conn.execute("SELECT gmonk.grant_backup_access()")  # an agent has none
    return bool(powerful)


def remove(conn: Connection, role: str) -> None:
    if require_agent(conn, role).stopped:  # its untagged writes would pass, and its tagged ones not
        raise GmonkError(f"{role} is stopped. Resume it first: {next_command('resume', None, '--role', role)}")
    _change(conn, "agent remove", "SELECT gmonk.set_agent(%(role)s, false)", role)


def start(conn: Connection, role: str, run: str | None) -> str:
    require_agent(conn, role)
    run = generated_run_id(role, datetime.now(UTC)) if run is None else run
    _change(conn, "agent start", "SELECT gmonk.start_agent_run(%(role)s, %(run)s)", role, run)
    return run


def _change(conn: Connection, command: str, statement: str, role: str, run: str | None = None) -> None:
    with conn.transaction():
        conn.execute(statement, {"role": role, "run": run})
        conn.execute(AUDIT, [command, run, role])
        if command != "agent add":
            conn.execute(END_PERIOD, [role])
        if run is not None:
            conn.execute(BEGIN_PERIOD, [role, run])
        conn.execute("SELECT gmonk.stop_open_runs()")


def require_agent(conn: Connection, role: str) -> Agent:
    known = {agent.role: agent for agent in agents(conn)}
    if role not in known:
        others = ", ".join(known) or "none"
        raise GmonkError(f"{role} is not an agent role. There are: {others}. To add it: {command('agent add', role)}")
    return known[role]
