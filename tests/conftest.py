"""Every test gets a real PostgreSQL: one server for each worker, one database for each test."""

import gc
import os
import time
import uuid
from collections.abc import Iterator

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

from gmonk_demo.sandbox import Cluster
from tests.support import World

SETTINGS = {"fsync": "off"}


def pytest_addoption(parser):
    parser.addoption("--fuzz", type=int, default=1, help="Multiply the rounds of tests/fuzz by this.")
    parser.addoption("--fuzz-seed", type=int, default=0, help="The seed of their first round.")
    parser.addoption("--huge", action="store_true", help="Also run the tests that need several GB of memory.")


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    if image := os.environ.get("GMONK_TEST_CONTAINER"):
        from tests.container import container_cluster

        server = container_cluster(image, SETTINGS)
    else:
        server = Cluster(SETTINGS, tcp=True)
    with server as running:
        yield running


@pytest.fixture(autouse=True)
def young_heap() -> None:
    """gmonk collects garbage after each page of rows, and would otherwise walk all that earlier tests have loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def database(cluster: Cluster) -> Iterator[str]:
    """The DSN of a fresh, empty database."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(cluster.dsn, autocommit=True) as admin:
        admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    yield make_conninfo(cluster.dsn, dbname=name)
    drop_database(cluster, name)


def drop_database(cluster: Cluster, name: str) -> None:
    # DROP DATABASE takes idle slots with it, but even FORCE refuses while one is being read.
    deadline = time.monotonic() + 10
    with psycopg.connect(cluster.dsn, autocommit=True) as admin:
        while True:
            admin.execute(
                "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = %s", [name]
            )
            try:
                admin.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))
                return
            except psycopg.errors.ObjectInUse:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)


@pytest.fixture
def world(database, tmp_path) -> Iterator[World]:
    """Call `world.start(setup)` to install gmonk in it."""
    made = World(database, tmp_path)
    yield made
    made.kill_daemon()
    if (log := tmp_path / "daemon.log").exists():
        print(log.read_text())
