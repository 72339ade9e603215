"""Programs that work without gmonk work under it, and are tagged wherever a tag can pass. No journal is needed."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from gmonk.wrap.launch import LaunchRequest, prepared
from tests.pgbouncer import pgbouncer
from tests.sdk.witness import url

RUN = "it's 100% ü"
TAG = "select current_setting('gmonk.run_id', true)"

DRIVERS = f'''
import asyncio, os, sys, asyncpg, psycopg, psycopg2
TAG = "{TAG}"
async def asynchronous(url):
    async with asyncpg.create_pool(url, min_size=1, max_size=1, statement_cache_size=0) as pool:
        print(await pool.fetchval(TAG))
    async with await psycopg.AsyncConnection.connect(url) as conn:
        print((await (await conn.execute(TAG)).fetchone())[0])
for url in [os.environ.get(name) or open(name).read() for name in sys.argv[1:]]:
    asyncio.run(asynchronous(url))
    for driver in psycopg, psycopg2:
        conn = driver.connect(url)
        cursor = conn.cursor()
        cursor.execute(TAG)
        print(cursor.fetchone()[0])
        conn.close()
'''
ALEMBIC = f'''
import asyncio, os, sys, sqlalchemy as sa
from alembic.config import Config
from sqlalchemy.ext.asyncio import create_async_engine
url = os.environ["DATABASE_URL"]
assert url == sys.argv[1]
config = Config()
config.set_main_option("sqlalchemy.url", url)
own_options = {{"options": "-c work_mem=7MB"}}
with sa.create_engine(config.get_main_option("sqlalchemy.url"), connect_args=own_options).connect() as conn:
    print(*conn.exec_driver_sql("{TAG}, current_setting('work_mem')").one())
async def main():
    engine = create_async_engine(url.replace("postgresql://", "postgresql+asyncpg://"))
    async with engine.connect() as conn:
        print(await conn.scalar(sa.text("{TAG}")))
    await engine.dispose()
asyncio.run(main())
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def psql(cluster):
    return [str(cluster.bin / "psql"), "-XAtc"]


def wrapped(*command, **options):
    """The program's lines, and all that its user is told."""
    with prepared(LaunchRequest(command, RUN, **options)) as launch:
        done = subprocess.run(launch.command, env=launch.environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), "\n".join(launch.notices) + done.stderr


def test_python_may_give_its_url_to_alembic_or_turn_it_into_one_for_asyncpg(database, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url(database))
    assert wrapped(sys.executable, "-c", ALEMBIC, url(database)) == ([f"{RUN} 7MB", RUN], "")


def test_python_drivers_are_tagged_with_a_url_from_a_file_unless_a_pooler_refuses(database):
    with pgbouncer(database) as pooled:
        Path("direct").write_text(url(database))
        Path("pooled").write_text(url(pooled))
        lines, told = wrapped(sys.executable, "-c", DRIVERS, "direct", "pooled")
    assert lines == [RUN] * 4 + ["None"] * 4
    assert told.count("a pooler refused the tag") == 1


def test_the_children_of_python_get_the_tagged_url(database, monkeypatch, psql):
    monkeypatch.setenv("DATABASE_URL", url(database))
    program = """
import os, subprocess, sys
shell = ["sh", "-c", 'env -u PGOPTIONS "$@" "$DATABASE_URL"', "sh", *sys.argv[1:]]
subprocess.run(shell)
subprocess.run(shell, env=os.environ.copy())
subprocess.run([*sys.argv[1:], os.environ["DATABASE_URL"]], env={"HOME": "."})
os.execvpe("sh", shell, os.environ)
"""
    assert wrapped(sys.executable, "-c", program, *psql, TAG) == ([RUN] * 4, "")


def test_a_sitecustomize_of_the_programs_own_still_runs(monkeypatch, tmp_path):
    Path("sitecustomize.py").write_text("print('own')")
    Path("asyncpg.py").write_text("print('not the driver')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert wrapped(sys.executable, "-c", "import asyncpg") == (["own", "not the driver"], "")


@pytest.mark.parametrize(
    ("variables", "argument"),
    [
        ({"PGSERVICE": "shop"}, ""),
        ({"PGSERVICE": "shop"}, "postgres://"),
        ({}, "service=shop"),
        ({}, "postgres://?service=shop"),
    ],
)
def test_a_service_keeps_its_options_and_gets_the_tag(database, monkeypatch, psql, variables, argument):
    lines = ["[shop]", *map("=".join, conninfo_to_dict(database).items()), "options=-c search_path=sales"]
    Path(".pg_service.conf").write_text("\r\n".join(lines))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert wrapped(*psql, f"{TAG}, current_setting('search_path')", argument) == ([f"{RUN}|sales"], "")


def test_pgbouncer_is_found_however_it_is_named(database, monkeypatch, psql):
    with pgbouncer(database) as pooled:
        port = conninfo_to_dict(pooled)["port"]
        for arguments in ([pooled], [url(pooled)], ["-h127.0.0.1", "--port", port, "shop", "postgres"]):
            lines, told = wrapped(*psql, "select 1", *arguments)
            assert (lines, f"127.0.0.1:{port} (named by the command), which refuses" in told) == (["1"], True)

        Path("vars").write_text(f"PGHOST=127.0.0.1\nPGPORT={port}\nPGUSER=postgres\nPGDATABASE=shop")
        assert "(named by PGHOST, PGPORT)" in wrapped(*psql, "select 1", env_files=[Path("vars")])[1]

        Path("own").write_text(pooled)
        hidden = ["sh", "-c", '"$@" "$(cat own)"', "sh", *psql, "select 1"]
        assert wrapped(*hidden, keep_pgoptions=True) == (["1"], "")

        monkeypatch.setenv("PRISMA_URL", f"{url(pooled)}&pgbouncer=true&schema=public")
        monkeypatch.setenv("DIRECT_URL", url(database))
        assert wrapped(*psql, TAG, database)[0] == [RUN]
        assert wrapped(sys.executable, "-c", DRIVERS, "DIRECT_URL")[0] == [RUN] * 4


def test_a_pooler_that_drops_the_tag_is_named_and_one_that_is_busy_holds_nothing_up(database, monkeypatch, psql):
    with pgbouncer(database, ignore_startup_parameters="options") as pooled:
        lines, told = wrapped(*psql, TAG, url(pooled))
        assert (lines, "which drops startup options" in told, "gmonk agent add" in told) == ([""], True, True)
        with psycopg.connect(pooled) as holder:
            holder.execute("select")
            monkeypatch.setattr("gmonk.wrap.probe.PATIENCE", 0.2)
            assert wrapped("true", url(pooled)) == ([], "")


def test_the_url_in_an_unloaded_file_is_not_tried(database):
    with pgbouncer(database) as pooled:
        Path(".env").write_text(f"DATABASE_URL={url(pooled)}")
        _, told = wrapped("true")
    assert "--env-file .env" in told and "no tag can pass" not in told


def test_urls_can_be_kept_for_a_program_that_appends_to_them(database, monkeypatch, psql):
    monkeypatch.setenv("DATABASE_URL", url(database))
    assert wrapped("sh", "-c", 'echo "$DATABASE_URL"', keep_urls=True)[0] == [url(database)]
