import os
import shlex
import signal
import subprocess
import sys

import pytest

from tests.pgbouncer import pgbouncer
from tests.sdk.witness import url
from tests.security.roles import become, new_role
from tests.support import GMONK, SIMPLE, World

# A program whose tag is lost, as if it had a driver that ignores PGOPTIONS and a URL of its own.
UNTAGGED = "import sys, psycopg; psycopg.connect(open('url').read(), autocommit=True).execute(sys.argv[1])"
RUNS = "select run_id, changes from gmonk.runs"


def test_a_libpq_program_is_tagged_and_keeps_its_output_and_status(world, cluster):
    psql = [cluster.bin / "psql", "-XAt", world.dsn, "-v", "ON_ERROR_STOP=1", "-f", "-"]
    done = world.start().cli("exec", "--run", "night run", "--", *psql, input="update t set n = 0; select 1/0;")
    assert (done.code, done.stdout) == (3, "UPDATE 3\n")
    assert "run night run: actions: 1, rows changed: 3, external effects: 0." in done.stderr
    assert "WARNING" not in done.stderr
    assert world.query(RUNS) == [("night run", 3)]


def untagged(world, statement):
    (world.folder / "url").write_text(url(world.dsn))
    return ["env", "-i", sys.executable, "-c", UNTAGGED, statement]


def follow(world, line):
    return world.cli(*shlex.split(line)[1:])


def test_a_driver_that_ignores_pgoptions_is_tagged_through_its_url(world, cluster):
    world.start().env["DATABASE_URL"] = url(world.dsn)
    program = f'env -u PGOPTIONS {cluster.bin}/psql -X "$DATABASE_URL" -c "update t set n = 0 where id < 3"'
    done = world.cli("exec", "sh", "-c", program, "--run", "the program's own")
    ((run_id, changes),) = world.query(RUNS)
    assert (done.code, run_id[:5], changes) == (0, "exec-", 2)
    assert f"gmonk reverse-plan {run_id}" in done.stderr


def test_a_lost_tag_is_warned_of_with_the_command_that_claims_the_writes(world):
    world.start().write("delete from t where id = 3")
    done = world.cli("exec", "--run", "r1", "--", *untagged(world, "update t set n = n + 1 where id < 3"))
    assert "WARNING: no tagged write arrived, but untagged writes did: public.t (2)." in done.stderr
    world.write("delete from t where id = 2")
    assert follow(world, done.stderr.splitlines()[-1]).code == 0
    assert world.journal(RUNS) == [("r1", 2)]


def test_untagged_destruction_is_named_beside_tagged_writes_and_can_be_adopted(world, cluster):
    world.start(f"{SIMPLE}; create table u as select 1 id; create table v as select generate_series(1, 2) id")
    psql = [str(cluster.bin / "psql"), "-X", world.dsn, "-c"]
    steps = [
        [*psql, "truncate v"],
        untagged(world, "drop table t; truncate u"),
        untagged(world, "insert into u values (5)"),
        [*psql, "insert into u values (6)"],
    ]
    done = world.cli("exec", "--run", "r1", "--", "sh", "-c", " && ".join(map(shlex.join, steps)))
    assert "actions: 2, rows changed: 1, rows truncated or dropped: 2, external effects: 0." in done.stderr
    assert "\n  drop-table public.t (3 rows)\n  truncate public.u (1 row)\n" in done.stderr
    assert follow(world, done.stderr.splitlines()[-1]).code == 0
    assert (world.cli("reverse-run", "r1").code, world.snapshot()) == (0, world.initial)


def test_a_login_that_cannot_read_the_journal_is_still_told_of_untagged_ddl(world):
    become(world.start(), new_role(world, "agent"))
    for command in ("exec", "mcp"):
        done = world.cli(command, "--run", "r1", "--", *untagged(world, f"create table by_{command} ()"))
        assert (done.code, f"create-table public.by_{command}" in done.stderr) == (0, True), done.stderr
        assert done.stderr.splitlines()[-1].startswith("  gmonk adopt r1 --since")


def test_a_signal_is_passed_on(world):
    command = [GMONK, "exec", "--run", "r1", "--", "sh", "-c", "echo started; exec sleep 60"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | world.start().env, **pipes) as wrapper:
        assert wrapper.stdout.readline() == "started\n"
        wrapper.terminate()
        assert wrapper.wait(20) == 128 + signal.SIGTERM
        assert "run r1: actions: 0" in wrapper.stderr.read()


def test_a_program_is_not_started_where_nothing_could_be_undone(world):
    done = world.cli("exec", "--", "touch", "ran")
    assert (done.code, "gmonk install" in done.stderr) == (1, True)
    assert not (world.folder / "ran").exists()


def test_a_url_in_dot_env_is_pointed_out_and_loaded_only_when_asked(world, cluster):
    (world.start().folder / ".env").write_text(f'DATABASE_URL="{url(world.dsn)}"\nWHO=file\n')
    world.env["WHO"] = "environment"
    unasked = world.cli("exec", "--", "sh", "-c", 'echo "url: $DATABASE_URL" >&2')
    assert "./.env sets DATABASE_URL" in unasked.stderr.splitlines()[0]
    assert unasked.stderr.splitlines()[1] == "url: "

    program = f'echo $WHO; env -u PGOPTIONS {cluster.bin}/psql -XAt "$DATABASE_URL" -c "update t set n = 0"'
    asked = world.cli("exec", "--run", "r1", "--env-file", ".env", "--", "sh", "-c", program)
    assert (asked.stdout, ".env" in asked.stderr) == ("environment\nUPDATE 3\n", False)
    assert world.query(RUNS) == [("r1", 3)]


@pytest.mark.parametrize("mode", ["session", "transaction", "statement"])
def test_a_program_behind_pgbouncer_works_and_is_pointed_to_agent_roles(world, cluster, mode):
    with pgbouncer(world.start().dsn, mode) as pooled:
        world.env["DATABASE_URL"] = url(pooled)
        done = world.cli("exec", "--", "sh", "-c", f'{cluster.bin}/psql -X "$DATABASE_URL" -c "update t set n = 0"')
    assert (done.code, done.stdout) == (0, "UPDATE 3\n")
    before_the_start = done.stderr.partition("gmonk: run ")[0]
    assert "no tag can pass through 127.0.0.1" in before_the_start and "gmonk agent add ROLE" in before_the_start


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_gmonk_itself_leaves_no_setting_in_a_pooled_session(world, cluster, mode):
    with pgbouncer(world.start().dsn, mode) as pooled:
        done = world.cli("exec", "--dsn", pooled, "--", cluster.bin / "psql", "-X", pooled, "-c", "delete from t")
        assert (done.stdout, "untagged writes did: public.t (3)" in done.stderr) == ("DELETE 3\n", True), done.stderr
        assert World(pooled, world.folder).query("select count(*) from t") == [(0,)]
