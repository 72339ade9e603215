import asyncio
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import gmonk
from gmonk_demo.sandbox.cluster import free_port, server_account
from tests.sdk.witness import INSERT, seen, url
from tests.tools import tool

CONFIG = """
[databases]
shop = host={host} port={port} dbname={dbname} user={user}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""


@pytest.fixture
def pooled(dsn):
    """The DSN of a PgBouncer whose clients all share one server connection."""
    port = free_port()
    with tempfile.NamedTemporaryFile("w", dir="/tmp", suffix=".ini") as config:
        config.write(CONFIG.format(listen_port=port, **conninfo_to_dict(dsn)))
        config.flush()
        Path(config.name).chmod(0o644)
        command = [tool("pgbouncer"), config.name]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **server_account()) as pgbouncer:
            try:
                assert any("process up" in line for line in pgbouncer.stderr)
                yield make_conninfo(host="127.0.0.1", port=port, user="postgres", dbname="shop")
            finally:
                pgbouncer.kill()


@pytest.mark.parametrize("autocommit", [False, True])
def test_an_agent_and_a_bystander_share_one_server_connection(dsn, pooled, autocommit):
    with (
        gmonk.attach(psycopg.connect(pooled, autocommit=autocommit, prepare_threshold=None)) as agent,
        psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as bystander,
    ):
        for n in range(0, 20, 2):
            with gmonk.run("r1"):
                agent.execute(INSERT, [n])
                agent.commit()
            bystander.execute(INSERT, [n + 1])
    assert seen(dsn) == {n: None if n % 2 else "r1" for n in range(20)}
    assert len(set(seen(dsn, "backend").values())) == 1


def test_so_do_they_with_asyncpg(dsn, pooled):
    async def main():
        agent = gmonk.attach(await asyncpg.connect(url(pooled), statement_cache_size=0))
        bystander = await asyncpg.connect(url(pooled), statement_cache_size=0)
        for n in range(0, 20, 2):
            with gmonk.run("r1"):
                await agent.execute("INSERT INTO seen (n) VALUES ($1)", n)
            await bystander.execute("INSERT INTO seen (n) VALUES ($1)", n + 1)
        await asyncio.gather(agent.close(), bystander.close())

    asyncio.run(main())
    assert seen(dsn) == {n: None if n % 2 else "r1" for n in range(20)}
    assert len(set(seen(dsn, "backend").values())) == 1
