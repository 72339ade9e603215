import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from gmonk.wrap.environment import Tagger
from tests.sdk.witness import url

ODD = "it's a \\ run & 100% ü+"
TAG = "options=-c%20gmonk.run_id%3Dr1"


@pytest.mark.parametrize(
    ("written", "inherited"),
    [
        (lambda dsn: url(dsn), "-c work_mem=7MB"),
        (lambda dsn: url(dsn, "postgres") + "&options=-c%20work_mem%3D7MB%20-c%20gmonk.run_id%3Dold", ""),
        (lambda dsn: url(dsn) + "&options=-c+work_mem%3D7MB", ""),
        (lambda dsn: dsn + " options='-c work_mem=7MB'", ""),
        (lambda dsn: dsn, "-c work_mem=7MB"),
    ],
    ids=["url", "url with options", "form-encoded url", "keywords with options", "keywords"],
)
def test_the_server_gets_the_run_id_and_the_options_that_were_there(database, monkeypatch, written, inherited):
    tagged = Tagger(ODD, inherited).environment({"DATABASE_URL": written(database), "PGOPTIONS": inherited})
    monkeypatch.setenv("PGOPTIONS", tagged["PGOPTIONS"])
    with psycopg.connect(tagged["DATABASE_URL"]) as conn:
        found = conn.execute("SELECT current_setting('gmonk.run_id'), current_setting('work_mem')").fetchone()
    assert found == (ODD, "7MB")


@pytest.mark.parametrize(
    "value", ["mysql://db/shop", "postgresql+asyncpg://db/shop", "see postgres://db", "options=fast", "dbname=shop"]
)
def test_other_values_are_left_alone(value):
    assert Tagger("r1", use_pgoptions=False).environment({"X": value})["X"] == value


def test_a_question_mark_in_a_password_is_not_the_query():
    tagged = conninfo_to_dict(Tagger("r1").environment({"X": "postgres://me:a?b@db/shop"})["X"])
    assert (tagged["password"], tagged["options"]) == ("a?b", "-c gmonk.run_id=r1")


def test_urls_among_the_arguments_are_tagged():
    command = ["server", "postgres://db/shop", "--url=jdbc:postgresql://db/shop?ssl=true"]
    assert Tagger("r1").command(command) == [
        "server",
        f"postgres://db/shop?{TAG}",
        f"--url=jdbc:postgresql://db/shop?ssl=true&{TAG}",
    ]


def test_a_url_whose_options_have_no_percent_sign_gets_none():
    (tagged,) = Tagger("r1").command(["postgresql+psycopg2://db/shop?options=-csearch_path=a,b"])
    assert tagged == "postgresql+psycopg2://db/shop?options=-csearch_path=a,b+-c+gmonk.run_id=r1"
