"""What the pages show is what happens. UPDATE_DOCS=1 writes the output into them anew."""

import re

from tests.docs.transcript import ROOT, check_transcripts, run, shell_environment

PRODUCTS = """
create table products(id int primary key, price numeric(8, 2), stock int); insert into products values (1, 24, 40)"""
AGENT = """
import psycopg
psycopg.connect(autocommit=True).execute("delete from products")
"""


def test_the_readme(world, cluster):
    readme, environment = ROOT / "README.md", shell_environment(world, cluster)
    world.write(PRODUCTS)
    before = world.snapshot()
    (world.folder / "agent.py").write_text(AGENT)
    for line in "".join(re.findall(r"```sh\n(.*?)```", readme.read_text(), re.DOTALL)).splitlines():
        command = line.partition("#")[0].strip()
        if command == "gmonk daemon &":
            world.start_daemon()
        elif command.startswith("make "):
            assert run(f"{command} --dry-run", ROOT, environment).returncode == 0
        elif command.startswith("gmonk "):
            done = run(command, world.folder, environment)
            assert done.returncode == 0, done.stdout
        else:  # tests/package installs it, and the PG* variables stand in for the URL
            assert command == "pipx install ." or command.startswith("export GMONK_DSN=")
    assert world.snapshot() == before
    assert world.journal("select state from gmonk.runs where run_id = 'nightly-7'") == [("undone",)]

    check_transcripts(readme, world.folder, environment)


def test_the_walk_through(world, cluster):
    def with_the_real_xid(command):
        newest = "select '--xid ' || xid from gmonk.changes order by pos desc limit 1"
        return re.sub(r"--xid \d+", lambda _: world.journal(newest)[0][0], command)

    world.start("select")
    environment = shell_environment(world, cluster)
    check_transcripts(ROOT / "docs/walk-through.md", world.folder, environment, with_the_real_xid)
    assert world.query("select price::text, stock from products order by id") == [("24.00", 37), ("35.00", 12)]
    assert world.query("select * from customers order by id") == [(1, "Ada", 100, None), (2, "Ben", 40, None)]


def test_the_table_of_later_writes(world):
    table = re.findall(
        r"^\| `(n = .*?)` \| `(.*?)` \| `(\w+)` \| (\d+) \|", (ROOT / "docs/concepts.md").read_text(), re.M
    )
    world.start("create table t(id int primary key, n int); insert into t select g, 100 from generate_series(0, 20) g")
    for row, (agent, other, _, _) in enumerate(table):
        world.write(f"update t set {agent} where id = {row}", "r")
        world.write(f"update t set {other} {'and' if 'WHERE' in other else 'where'} id = {row}")
    statuses = world.gmonk("reverse-run", "r").statuses
    values = [n for (n,) in world.query("select n::text from t where id < %s order by id", len(table))]
    assert table and list(zip(statuses, values, strict=True)) == [row[2:] for row in table]
