"""Run the tests in js/test, each file against a database of its own."""

import json

import psycopg
import pytest

from gmonk.sdk import tagging
from gmonk.sdk.scope import Tag
from tests import node
from tests.javascript.project import tcp_url
from tests.pgbouncer import pgbouncer
from tests.sdk.witness import TABLE

STATEMENTS = [
    "select 1",
    "BEGIN;",
    " begin ; ; ",
    "begin; delete from t",
    "/* a */ -- b\n vacuum",
    "/* a */ update t set n = 1 /* b */ vacuum",
    "-- vacuum",
    "settle()",
    "create unique index\nconcurrently i on t (n)",
    "create index i on t (n)",
    "alter table t detach partition p\nconcurrently",
    "alter system set work_mem = 1",
    "",
]
RULES = """
import { isScript, setLocal, standsAlone } from "./src/tagging.mjs";
const statements = JSON.parse(process.argv[1]);
const tags = [undefined, { runId: "it's", label: "a", dependsOn: ["b", "c"], stepNumber: "1" }];
console.log(JSON.stringify([statements.map(isScript), statements.map(standsAlone), tags.map(setLocal)]));
"""


@pytest.fixture
def dsn(database):
    node.installed(node.TESTS)
    with psycopg.connect(database) as conn:
        conn.execute(TABLE)
    return database


def assert_passes(file, dsn):
    assert "\n# fail 0\n" in node.run("node", "--test-reporter=tap", file, cwd=node.TESTS, DATABASE_URL=tcp_url(dsn))


@pytest.mark.parametrize("file", sorted(path.name for path in node.TESTS.glob("*.test.mjs")))
def test_file(dsn, file):
    if file == "prisma.test.mjs":
        node.run("node", "node_modules/.bin/prisma", "generate", cwd=node.TESTS, DATABASE_URL=tcp_url(dsn))
    assert_passes(file, dsn)


def test_behind_pgbouncer(dsn):
    with pgbouncer(dsn) as pooled:
        assert_passes("pgbouncer.mjs", pooled)


def test_both_sdks_send_the_same_tag_with_the_same_statements():
    answer = node.run("node", "--input-type=module", "--eval", RULES, json.dumps(STATEMENTS), cwd=node.SDK)
    assert json.loads(answer) == [
        list(map(tagging.is_script, STATEMENTS)),
        list(map(tagging.stands_alone, STATEMENTS)),
        [tagging.set_local(None), tagging.set_local(Tag("it's", "a", ("b", "c"), "1"))],
    ]
