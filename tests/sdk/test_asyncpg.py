import asyncio

import asyncpg
import pytest

import gmonk
from tests.sdk.witness import seen, url

INSERT = "INSERT INTO seen (n) VALUES ($1)"


@pytest.mark.parametrize("options", [{}, {"statement_cache_size": 0}, {"max_cacheable_statement_size": 1}], ids=str)
def test_every_way_to_write_is_tagged_and_the_tag_ends_with_the_run(dsn, options):
    async def main():
        conn = gmonk.attach(await asyncpg.connect(url(dsn), **options))
        prepared = await conn.prepare(INSERT)
        async with gmonk.run("r1"):
            assert await conn.execute("INSERT INTO seen (n) VALUES (1)") == "INSERT 0 1"
            assert await conn.fetchval(INSERT + " RETURNING n", 2) == 2
            await conn.executemany(INSERT, [[3], [4]])
            await prepared.fetch(5)
            await conn.copy_records_to_table("seen", records=[[6]], columns=["n"])
            with pytest.raises(asyncpg.UniqueViolationError):
                await conn.execute(INSERT, 1)
            await conn.execute("VACUUM seen")
            async with conn.transaction(isolation="serializable"):
                await conn.execute(INSERT, 7)
                with gmonk.step("last"):
                    assert [row["n"] async for row in conn.cursor(INSERT + " RETURNING n", 8)] == [8]
        await conn.execute(INSERT, 9)
        await conn.close()

    asyncio.run(main())
    assert seen(dsn) == {**dict.fromkeys(range(1, 9), "r1"), 9: None}
    assert seen(dsn, "step")[8] == "last"


def test_a_tag_set_in_a_savepoint_outlives_its_rollback(dsn):
    async def main():
        conn = gmonk.attach(await asyncpg.connect(url(dsn)))
        async with conn.transaction():
            await conn.execute(INSERT, 1)
            with gmonk.run("r1"):
                with pytest.raises(asyncpg.UniqueViolationError):
                    async with conn.transaction():
                        await conn.execute(INSERT, 1)
                await conn.execute(INSERT, 2)
            await conn.execute(INSERT, 3)
        await conn.close()

    asyncio.run(main())
    assert seen(dsn) == {1: None, 2: "r1", 3: None}


def test_a_statement_that_times_out_leaves_no_transaction_open(dsn):
    async def main():
        conn = gmonk.attach(await asyncpg.connect(url(dsn)))
        with gmonk.run("r1"), pytest.raises(TimeoutError):
            await conn.execute("SELECT pg_sleep($1)", 5, timeout=0.1)
        await conn.execute(INSERT, 1)
        await conn.close()

    asyncio.run(main())
    assert seen(dsn) == {1: None}


def test_tasks_that_share_a_pool_keep_their_own_runs(dsn):
    async def main():
        async def agent(n):
            with gmonk.run(f"r{n}"):
                await pool.execute(INSERT, n)

        async with asyncpg.create_pool(url(dsn), min_size=2, max_size=2, init=gmonk.attach_async) as pool:
            await asyncio.gather(*(agent(n) if n % 2 else pool.execute(INSERT, n) for n in range(30)))

    asyncio.run(main())
    assert seen(dsn) == {n: f"r{n}" if n % 2 else None for n in range(30)}
