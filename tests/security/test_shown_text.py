from psycopg.conninfo import make_conninfo

from tests.retention.stories import holders, retain
from tests.security.roles import new_role

PASSWORD = "correct-horse"


def test_a_password_reaches_no_log_message_or_journal(world):
    world.env["GMONK_DSN"] = make_conninfo(world.dsn, password=PASSWORD)
    world.start()
    world.write(f"update t set n = 0; alter role {new_role(world, 'app')} password '{PASSWORD}'", "r1")
    world.write(f"create table made as select 'postgresql://app:{PASSWORD}@db' as password", "r2")
    assert holders(world, PASSWORD) == set()

    missing = make_conninfo(world.dsn, password=PASSWORD, dbname="missing")
    answers = [world.gmonk("doctor"), world.cli("daemon", "--dsn", missing), world.cli("runs", "--dsn", f"{missing} =")]
    assert [answer.code for answer in answers[1:]] == [1, 1]
    world.write("select pg_terminate_backend(active_pid) from pg_replication_slots where database = current_database()")
    world.journal("select")
    log = (world.folder / "daemon.log").read_text()
    assert "interrupted" in log
    assert PASSWORD not in log + "".join(answer.stdout + answer.stderr for answer in answers)


def test_a_run_id_cannot_steer_the_terminal(world):
    world.start()
    run = "\x1b[2J[bold]r1"
    world.write("update t set n = 0", run)
    retain(world, run_days=0)
    for command in ["prune", "--dry-run"], ["pin", run], ["erase", "t", "--key", "id=1"]:
        assert r"\x1b[2J[bold]r1" in world.cli(*command).stdout
