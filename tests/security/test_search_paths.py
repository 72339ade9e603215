import re
import subprocess

import pglast

from gmonk.database import connect
from gmonk.install import scripts
from gmonk.install.migrations import migrate
from tests.tools import tool

# They run with the caller's own rights and path, and qualify every name.
UNPINNED = {"may_be_tagged", "needs_signed_marker", "note_caller", "fire_deferred"}
GENERATED = {"may_be_tagged", "needs_signed_marker"}  # by gmonk.define_conditions
# No other role may call it, and gmonk_hooks.mark has pinned the path.
INHERITING = {"emit_marker"}
LOOSE = """
select proname, prosecdef, pg_get_functiondef(oid) from pg_proc where gmonk.is_own_schema(pronamespace)
   and (prosecdef or prosqlbody is null) and ('search_path=pg_catalog, pg_temp' = any (proconfig)) is not true"""


def pgspot(script, *options):
    """Its findings, for a script that runs as an install does."""
    prologue = "SET search_path = pg_catalog, pg_temp; CREATE SCHEMA gmonk;\n"
    done = subprocess.run([tool("pgspot"), *options], input=prologue + script, capture_output=True, text=True)
    assert "Errors: 0" in done.stdout and not done.stderr, done.stdout + done.stderr
    return set(re.findall(r"^(PS\d+): .*?(\w+)\(", done.stdout, re.MULTILINE))


def test_pgspot_finds_only_the_functions_that_qualify_their_own_names(database):
    texts = [*(file.read_text() for file in scripts.migrations().values()), *scripts.repeatable()]
    statements = [each for text in texts for each in pglast.split(text)]
    # pgspot reads neither SQL-standard bodies, which bind their names when they are created, nor PL/pgSQL that uses
    # a field of a row type. The catalog answers for those: their path is pinned, or else their bodies are read below.
    script = ";\n".join(each for each in statements if not getattr(pglast.parse_sql(each)[0].stmt, "sql_body", None))
    findings = {("PS005", name) for name in UNPINNED}
    assert pgspot(script, "--no-plpgsql") == {("PS005", name) for name in UNPINNED - GENERATED | INHERITING}

    with connect(database) as conn, conn.transaction():
        migrate(conn)
        loose = conn.execute(LOOSE).fetchall()
    assert {(name, definer) for name, definer, _ in loose} == {(name, False) for name in UNPINNED | INHERITING}
    unpinned = [text for name, _, text in loose if name in UNPINNED]
    assert pgspot(";\n".join(["CREATE SCHEMA gmonk_hooks", *unpinned]), "--plpgsql") == findings
