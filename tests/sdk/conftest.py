import psycopg
import pytest

from tests.sdk.witness import TABLE


@pytest.fixture
def dsn(database):
    with psycopg.connect(database) as conn:
        conn.execute(TABLE)
    return database
