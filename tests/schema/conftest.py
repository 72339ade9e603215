import pytest

from tests.conftest import drop_database
from tests.support import World


@pytest.fixture
def elsewhere(cluster, world, tmp_path):
    """A second database, empty and without gmonk."""
    name = world.query("select current_database()")[0][0] + "_copy"
    world.write(f"create database {name}")
    other = World(f"{world.dsn} dbname={name}", tmp_path)
    yield other
    other.kill_daemon()
    drop_database(cluster, name)
