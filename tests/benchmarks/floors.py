"""The least that other designs of capture would cost. Each leaves out work that a real one would have to do."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

from gmonk.capture.session import FEW_MESSAGES, READ_BYTES, UNTAGGED_SECONDS
from gmonk.capture.stream import Stream
from gmonk.database import connect, scalar
from tests.benchmarks.harness import Figure
from tests.benchmarks.writers import AUDIT_TRIGGER, KEYS, await_writers, load, pgbench_database, without_autovacuum

PUBLISH = [
    "create schema trial; create table trial.raw(data bytea compression lz4)",
    *(f"alter table pgbench_{table} replica identity full" for table in KEYS),
    "create publication trial for table " + ", ".join(f"pgbench_{table}" for table in KEYS),
]
WAL_END = "select (pg_current_wal_flush_lsn() - '0/0')::bigint"
POLL = """
insert into trial.raw select string_agg(data, '') from pg_logical_slot_get_binary_changes(
    current_database(), null, null, 'proto_version', '1', 'publication_names', 'trial', 'messages', 'true')"""


def undecoded(db, conn, is_done):
    """Store the stream as it comes, without so much as finding each row's key."""
    with closing(connect(db.dsn, replication="database")) as replication:
        stream = Stream(replication, conn.info.dbname, ["trial"], 0, binary=False)
        pieces, stored_at, end = [], time.monotonic(), None
        while end is None or stream.wal_end < end:
            messages, _ = stream.read(READ_BYTES)
            pieces += messages
            if len(messages) < FEW_MESSAGES:
                time.sleep(0.001) if messages else stream.wait(0.01)
            if time.monotonic() - stored_at > UNTAGGED_SECONDS:
                conn.execute("insert into trial.raw values (%b)", [b"".join(pieces)])
                stream.confirm(stream.wal_end)
                pieces, stored_at = [], time.monotonic()
                end = end or (scalar(conn, WAL_END) if is_done.is_set() else None)


def polled(db, conn, is_done):
    """The same inside the server, with no walsender and no message sent."""
    while not is_done.wait(UNTAGGED_SECONDS):
        conn.execute(POLL)
    conn.execute(POLL)


def spent_by(bench, transactions, setup=(), consumer=None, has_markers=False):
    """Microseconds of CPU for each transaction, in the server and the consumer."""
    with pgbench_database(bench) as db, connect(db.dsn) as conn, ThreadPoolExecutor() as threads:
        db.each(setup)
        if has_markers:
            db.install(daemon=False)
        db.settle()
        if consumer:
            conn.execute("select pg_create_logical_replication_slot(current_database(), 'pgoutput')")
        is_done, server, own = Event(), bench.server_cpu(), time.process_time()
        consuming = consumer and threads.submit(consumer, db, conn, is_done)
        load(bench, db, transactions)
        is_done.set()
        if consuming:
            consuming.result()
        own = time.process_time() - own
        await_writers(db)
        return 1e6 * (bench.server_cpu().total() - server.total() + own) / transactions


def floors(bench):
    transactions = bench.size(60_000)
    designs = {
        "the stream stored undecoded": (PUBLISH, undecoded, True),
        "the same with no markers": (PUBLISH, undecoded, False),
        "the slot polled in SQL, undecoded": (PUBLISH, polled, True),
    }
    cases = {"plain": (), "trigger": ([AUDIT_TRIGGER],)} | designs
    without_autovacuum(bench)
    m = bench.medians(lambda: {name: spent_by(bench, transactions, *case) for name, case in cases.items()})
    theirs = m["trigger"] - m["plain"]
    for name in designs:
        added = m[name] - m["plain"]
        yield Figure(f"CPU / the trigger's: {name}", added / theirs, "", f"{added:.0f} µs to {theirs:.0f}")


BENCHMARKS = [floors]
