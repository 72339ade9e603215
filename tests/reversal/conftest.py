import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.conftest import drop_database
from tests.reversal.stories import Story
from tests.sessions import Sessions
from tests.support import World


@pytest.fixture(scope="module")
def theatre(cluster, tmp_path_factory):
    """A covered database and a plain one, which a module's stories use in turn."""
    names = [f"story_{uuid.uuid4().hex[:12]}" for _ in range(2)]
    with psycopg.connect(cluster.dsn, autocommit=True) as admin:
        for name in names:
            admin.execute(f"create database {name}")
    covered, plain = (World(make_conninfo(cluster.dsn, dbname=name), tmp_path_factory.mktemp(name)) for name in names)
    yield covered.start("select"), plain
    covered.kill_daemon()
    for name in names:
        drop_database(cluster, name)


@pytest.fixture(scope="module")
def sessions(theatre):
    with Sessions(theatre[0]) as covered, Sessions(theatre[1]) as plain:
        yield covered, plain


@pytest.fixture
def story(sessions):
    return lambda *setup: Story(*sessions, *setup)
