import os
import re
import shlex
import subprocess
from pathlib import Path

import psycopg
import pytest

from gmonk.errors import GmonkError
from gmonk_demo import payments, shop, story
from gmonk_demo.environment import Environment
from gmonk_demo.sandbox import Cluster
from tests.support import GMONK


def test_it_undoes_the_run_and_stays_up_when_asked(tmp_path):
    elsewhere = {"GMONK_DSN": f"host={tmp_path}", "PGOPTIONS": "-c default_transaction_read_only=on"}
    done = subprocess.run(
        [GMONK, "demo", "--keep"], cwd=tmp_path, env=os.environ | elsewhere, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    removal = done.stdout.splitlines()[-1]
    try:
        assert "$ gmonk excise spring-sale 2" in done.stdout and "Called billing.refund" in done.stdout
        _, dsn = shlex.split(re.search(r".*/psql .*", done.stdout)[0])
        with psycopg.connect(dsn) as conn:
            assert conn.execute("select state from gmonk.runs where run_id = 'spring-sale'").fetchall() == [("undone",)]
            assert conn.execute("select count(*) from reviews").fetchall() == [(3,)]
    finally:
        subprocess.run(removal, shell=True, check=True)
    assert not any(Path(folder).exists() for folder in shlex.split(removal)[-2:])


def test_its_check_notices_a_wrong_result(tmp_path):
    with Cluster({"fsync": "off"}) as cluster:
        stage = Environment(cluster, tmp_path)
        payments.charge(stage.ledger, 4900)
        with pytest.raises(GmonkError, match=r"payments are \[4900\]"):
            story.check_undo(stage, [])
        with psycopg.connect(stage.dsn) as conn:
            conn.execute(shop.STEPS["restock"])
        with pytest.raises(GmonkError, match="products holds"):
            story.check_undo(stage, [])
