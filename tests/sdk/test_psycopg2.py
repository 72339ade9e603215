import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg2
import pytest
from psycopg2 import extras, pool, sql

import gmonk
from tests.sdk.witness import INSERT, seen

ODD = "it's 100%s \\ ü"
PUT = "CREATE FUNCTION put(int) RETURNS int LANGUAGE sql AS 'INSERT INTO seen (n) VALUES ($1) RETURNING n'"


@pytest.fixture(params=[False, True], ids=["transactions", "autocommit"])
def conn(dsn, request):
    with closing(gmonk.attach(gmonk.attach(psycopg2.connect(dsn)))) as attached:
        attached.autocommit = request.param
        yield attached


def test_every_way_to_write_is_tagged_and_answers_as_before(dsn, conn):
    cursor = conn.cursor()
    cursor.execute(PUT)

    def rows(cursor, query, *values):
        cursor.execute(query, values or None)
        return cursor.fetchall()

    writes = [
        (lambda: rows(cursor, "INSERT INTO seen (n) VALUES (%s) RETURNING n, '%%'", 1), [(1, "%")]),
        (lambda: rows(cursor, sql.SQL("SELECT put({}) % 5").format(sql.Literal(2))), [(2,)]),
        (lambda: (cursor.executemany(INSERT, [[3], [4]]), cursor.rowcount), (None, 2)),
        (lambda: (cursor.executemany(INSERT, []), cursor.execute(INSERT, vars=[5])), (None, None)),
        (lambda: (cursor.callproc("put", [6]), cursor.fetchall()), ([6], [(6,)])),
        (lambda: cursor.copy_from(io.StringIO("7\n"), "seen", columns=["n"]), None),
        (lambda: cursor.copy_expert("COPY seen (n) FROM STDIN", io.StringIO("8\n")), None),
        (
            lambda: extras.execute_values(cursor, "SELECT put %s", [[9]], fetch=True),
            [(9,)],
        ),
        (lambda: rows(conn.cursor(cursor_factory=extras.RealDictCursor), "SELECT put(10)"), [{"put": 10}]),
        (lambda: rows(conn.cursor(cursor_factory=extras.NamedTupleCursor), "SELECT put(11)")[0].put, 11),
        (lambda: rows(conn.cursor("named", withhold=True), "SELECT put(12)"), [(12,)]),
    ]
    for write, answer in writes:
        with gmonk.run(ODD):
            assert write() == answer
        conn.commit()
    cursor.execute(INSERT, [13])
    assert cursor.query == b"INSERT INTO seen (n) VALUES (13)"
    conn.commit()
    assert seen(dsn) == dict.fromkeys(range(1, 13), ODD) | {13: None}


def test_one_transaction_follows_runs_steps_and_savepoints(dsn, conn):
    with conn, conn.cursor() as cursor:
        cursor.execute(INSERT, [1])
        cursor.execute("SAVEPOINT s")
        with gmonk.run("r1"):
            cursor.execute(INSERT, [2])
            with pytest.raises(psycopg2.IntegrityError), gmonk.step("fails"):
                cursor.execute(INSERT, [1])
            cursor.execute("ROLLBACK TO s")
            cursor.execute(INSERT, [3])
            with gmonk.step("copy"):
                cursor.copy_expert("COPY seen (n) FROM STDIN", io.StringIO("4\n"))
        cursor.execute(INSERT, [5])
    assert seen(dsn) == {1: None, 3: "r1", 4: "r1", 5: None}
    assert seen(dsn, "step") == {1: None, 3: None, 4: "copy", 5: None}


def test_a_block_that_fails_takes_its_copy_with_it(dsn, conn):
    with pytest.raises(ZeroDivisionError), gmonk.run("r1"), conn:
        conn.cursor().copy_expert("COPY seen (n) FROM STDIN", io.StringIO("1\n"))
        raise ZeroDivisionError
    assert seen(dsn) == {}


def test_autocommit_keeps_its_meaning(dsn):
    with closing(gmonk.attach(psycopg2.connect(dsn))) as conn, gmonk.run("r1"):
        conn.autocommit = True
        cursor = conn.cursor()
        cursor.execute("CREATE INDEX CONCURRENTLY ON seen (step)")
        with pytest.raises(psycopg2.IntegrityError):
            cursor.executemany(INSERT, [[1], [1]])
        with pytest.raises(psycopg2.DataError):
            cursor.copy_expert("COPY seen (n) FROM STDIN", io.StringIO("x\n"))
        cursor.execute(INSERT, [2])
        assert (seen(dsn), conn.notices) == ({1: "r1", 2: "r1"}, [])


def test_threads_share_a_pool_and_an_unattached_connection_is_left_alone(dsn):
    def write(n):
        conn = gmonk.attach(connections.getconn())
        with gmonk.run(f"r{n}") if n % 2 else gmonk.step("outside a run"), conn:
            conn.cursor().execute(INSERT, [n])
        connections.putconn(conn)

    connections = pool.ThreadedConnectionPool(3, 3, dsn, cursor_factory=extras.DictCursor)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(write, range(12)))
    connections.closeall()
    with closing(psycopg2.connect(dsn, cursor_factory=extras.DictCursor)) as plain, plain, gmonk.run("r1"):
        plain.cursor().execute(INSERT, [12])
    assert seen(dsn) == {n: f"r{n}" if n % 2 else None for n in range(13)}


def test_the_journal_still_reads_a_statement_behind_its_tag(world):
    with closing(gmonk.attach(psycopg2.connect(world.start().dsn))) as conn, gmonk.run("r1"), conn:
        conn.cursor().execute("update t set n = n + %s where id = 1", [5])
        with gmonk.step("create"):
            conn.cursor().execute("create table u (id int)")
    world.write("update t set n = n + 1 where id = 1")
    assert world.gmonk("reverse-run", "r1").applied == ["r1:1", "r1:2"]
    assert world.query("select n, to_regclass('u') from t where id = 1") == [(101, None)]
