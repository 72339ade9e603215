"""Saving a table before a run drops it, and restoring it, against a plain copy of the table with its indexes."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from gmonk_demo.sandbox import Cluster
from tests.conftest import drop_database
from tests.support import World

DATABASE = "schema_copies"
TABLE = """
create table orders(id bigint primary key, customer int not null, total numeric(10, 2), placed timestamptz, note text);
insert into orders
select n, n * 7919 % 50000, n % 100000 / 100.0, '2020-01-01'::timestamptz + n * interval '1 s', md5(n::text)
from generate_series(1::bigint, {rows}) n;
create index on orders (customer)"""
# Rows first and indexes after, which is the quickest way.
PLAIN_COPY = "create table copy as table orders; alter table copy add primary key (id); create index on copy (customer)"
CHECKSUM = "select count(*), sum(hashtext(o::text)::bigint) from orders o"


def measure(cluster: Cluster, rows: int) -> dict[str, float]:
    """Seconds for the whole statement, and for the whole `reverse-run` command.

    Once there is a slot, its reader goes through any copy's WAL and takes a core from it. So the plain copy is
    timed both beside the daemon, as the other two are, and before the install.
    """
    with psycopg.connect(cluster.dsn, autocommit=True) as admin:
        admin.execute(f"create database {DATABASE}")
    with tempfile.TemporaryDirectory() as folder:
        world = World(make_conninfo(cluster.dsn, dbname=DATABASE), Path(folder), may_fork=False)
        try:
            return _measure(world, rows)
        finally:
            world.kill_daemon()
            drop_database(cluster, DATABASE)


def _measure(world: World, rows: int) -> dict[str, float]:
    def timed(work: Callable[[], object]) -> float:
        world.write("checkpoint")
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    world.write(TABLE.format(rows=rows))
    world.write("vacuum analyze orders")
    wanted = world.query(CHECKSUM)
    seconds = {"plain copy before the install": timed(lambda: world.write(PLAIN_COPY))}
    world.write("drop table copy")
    assert world.cli("install").code == 0
    world.start_daemon()
    world.journal("select")
    seconds["plain copy"] = timed(lambda: world.write(PLAIN_COPY))
    world.write("drop table copy")
    world.journal("select")
    seconds["save"] = timed(lambda: world.write("drop table orders", run="r1"))
    world.journal("select")
    seconds["restore"] = timed(lambda: world.gmonk("reverse-run", "r1"))
    assert world.query(CHECKSUM) == wanted
    return seconds
