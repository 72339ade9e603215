import psycopg
import pytest

from gmonk.errors import GmonkError
from gmonk_demo.sandbox import Cluster, server_programs


def test_a_cluster_survives_a_crash_and_leaves_nothing_behind():
    with Cluster({"work_mem": "7MB"}) as cluster:
        with psycopg.connect(cluster.dsn) as conn:
            conn.execute("CREATE TABLE kept AS SELECT 42 AS n")
        cluster.restart("immediate")
        with psycopg.connect(cluster.dsn) as conn:
            found = conn.execute(
                "SELECT n, current_setting('work_mem'), current_setting('listen_addresses') FROM kept"
            ).fetchone()
    assert found == (42, "7MB", "")
    assert not cluster.directory.exists()


def test_a_database_with_a_slot_can_be_dropped(database):
    with psycopg.connect(database, autocommit=True) as conn:
        slot = conn.execute("SELECT slot_name FROM pg_create_logical_replication_slot('left_behind', 'pgoutput')")
        assert slot.fetchone() == ("left_behind",)


@pytest.mark.parametrize(("name", "value"), [("PG_BIN", "/no/such/folder"), ("GMONK_PG_VERSION", "9.6")])
def test_a_wrong_choice_of_server_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(GmonkError, match=f"{name} is .*{value}"):
        server_programs()
