import asyncio
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import gmonk
from tests.sdk.witness import INSERT, seen

ODD = 'it\'s 100% \\ "odd", {ü}; --'


@pytest.fixture(params=[False, True], ids=["transactions", "autocommit"])
def conn(dsn, request):
    with gmonk.attach(psycopg.connect(dsn, autocommit=request.param)) as conn:
        yield conn


def test_every_way_to_write_is_tagged_and_the_tag_ends_with_the_run(conn, dsn):
    notices = []
    conn.add_notice_handler(notices.append)
    with gmonk.run(ODD):
        for n in range(1, 9):  # Past the threshold at which psycopg prepares a statement.
            assert conn.execute(INSERT + " RETURNING n", [n]).fetchall() == [(n,)]
        conn.cursor().executemany(INSERT, [[9], [10]])
        with conn.cursor().copy("COPY seen (n) FROM STDIN") as copy:
            copy.write_row([11])
        assert list(conn.cursor().stream(INSERT + " RETURNING n", [12])) == [(12,)]
        script = conn.execute("INSERT INTO seen (n) VALUES (13) RETURNING n; INSERT INTO seen (n) VALUES (14)")
        assert script.fetchall() == [(13,)]
        with conn.pipeline() as pipeline:
            conn.execute(INSERT, [15])
            pipeline.sync()
            conn.execute(INSERT, [16])
        with conn.transaction():
            conn.execute(INSERT, [17])
    conn.execute(INSERT, [18])
    conn.commit()
    assert seen(dsn) == {**dict.fromkeys(range(1, 18), ODD), 18: None}
    assert notices == []


def test_an_error_keeps_its_type_and_the_connection_stays_usable(conn, dsn):
    with gmonk.run("r1"):
        conn.execute(INSERT, [1])
        conn.commit()
        with pytest.raises(psycopg.errors.UniqueViolation):
            conn.execute(INSERT, [1])
        conn.rollback()
        with pytest.raises(psycopg.errors.UndefinedTable):
            conn.execute("SELECT * FROM missing", prepare=True)
        conn.rollback()
        assert conn.execute(INSERT, [2]).rowcount == 1
    conn.commit()
    assert seen(dsn) == {1: "r1", 2: "r1"}


def test_a_tag_set_in_a_savepoint_outlives_its_rollback(conn, dsn):
    with conn.transaction():
        conn.execute(INSERT, [1])
        with gmonk.run("r1"):
            with conn.transaction(force_rollback=True):
                conn.execute(INSERT, [2])
            conn.execute(INSERT, [3])
        conn.execute("SAVEPOINT mine")
        conn.execute(INSERT, [4])
        conn.execute("ROLLBACK TO mine")
        conn.execute(INSERT, [5])
    assert seen(dsn) == {1: None, 3: "r1", 5: None}


def test_steps_label_their_writes_within_one_transaction(conn, dsn):
    with gmonk.run("r1"), conn.transaction():
        with gmonk.step(ODD):
            conn.execute(INSERT, [1])
        with gmonk.step("ship", depends_on=[ODD, "NULL"]):
            conn.execute(INSERT, [2])
        conn.execute(INSERT, [3])
    assert seen(dsn, "step") == {1: ODD, 2: "ship", 3: None}
    assert seen(dsn, "depends_on") == {1: [], 2: [ODD, "NULL"], 3: []}


def test_statements_that_steer_or_refuse_a_transaction_still_work(dsn):
    with gmonk.attach(psycopg.connect(dsn, autocommit=True)) as conn, gmonk.run("r1"):
        conn.execute("/* tidy */ VACUUM seen")
        conn.execute("CREATE INDEX CONCURRENTLY ON seen (run)")
        conn.execute("BEGIN")
        conn.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        conn.execute(INSERT, [1])
        conn.execute("COMMIT AND CHAIN")
        conn.execute(INSERT, [2])
        conn.execute("COMMIT")
    assert seen(dsn) == {1: "r1", 2: "r1"}


def test_tagging_adds_no_round_trip(conn, tmp_path):
    def round_trips(n):
        with (tmp_path / "trace").open("w+") as trace:
            conn.pgconn.trace(trace.fileno())
            conn.execute(INSERT, [n])
            conn.commit()
            conn.pgconn.untrace()
            trace.seek(0)
            messages = trace.read()
        assert "Flush" not in messages  # after a Sync, it would hold on to a server connection of PgBouncer
        return messages.count("ReadyForQuery")

    untagged = round_trips(1)
    with gmonk.run("r1"), gmonk.step("one"):
        assert round_trips(2) == untagged == (1 if conn.autocommit else 3)


def run_of(n):
    return f"r{n % 3}" if n % 3 else None


def test_threads_that_share_a_pool_keep_their_own_runs(dsn):
    def write(n):
        with pool.connection() as conn:
            conn.execute(INSERT, [n])

    def work(n):
        if not run_of(n):
            return write(n)
        with gmonk.run(run_of(n)):
            return write(n)

    with ConnectionPool(dsn, min_size=2, configure=gmonk.attach, open=True) as pool, ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(60)))
    assert seen(dsn) == {n: run_of(n) for n in range(60)}


def test_tasks_that_share_a_pool_or_one_connection_keep_their_own_runs(dsn):
    async def work(n, write):
        if not run_of(n):
            return await write(n)
        async with gmonk.run(run_of(n)):
            return await write(n)

    async def main():
        async def pooled(n):
            async with pool.connection() as conn:
                await conn.execute(INSERT, [n])

        async with AsyncConnectionPool(dsn, min_size=2, configure=gmonk.attach_async, open=False) as pool:
            await asyncio.gather(*(work(n, pooled) for n in range(30)))
        async with gmonk.attach(await psycopg.AsyncConnection.connect(dsn, autocommit=True)) as shared:
            await asyncio.gather(*(work(n, lambda n: shared.execute(INSERT, [n])) for n in range(30, 61)))
            with gmonk.run("r1"):
                async with shared.cursor().copy("COPY seen (n) FROM STDIN") as copy:
                    await copy.write_row([61])
            with gmonk.run("r2"):
                assert [row async for row in shared.cursor().stream(INSERT + " RETURNING n", [62])] == [(62,)]

    asyncio.run(main())
    assert seen(dsn) == {n: run_of(n) for n in range(63)}
