import asyncio

import asyncpg
import psycopg
import psycopg2
import pytest

import gmonk
from tests.pgbouncer import pgbouncer
from tests.sdk.witness import INSERT, seen, url


@pytest.fixture
def pooled(dsn):
    with pgbouncer(dsn) as through:
        yield through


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


@pytest.mark.parametrize("autocommit", [False, True])
def test_so_do_they_with_psycopg2(dsn, pooled, autocommit):
    agent = gmonk.attach(psycopg2.connect(pooled))
    agent.autocommit = autocommit
    with psycopg.connect(pooled, autocommit=True, prepare_threshold=None) as bystander:
        for n in range(0, 6, 2):
            with gmonk.run("r1"):
                agent.cursor().execute(INSERT, [n])
                agent.commit()
            bystander.execute(INSERT, [n + 1])
    agent.close()
    assert seen(dsn) == {n: None if n % 2 else "r1" for n in range(6)}
