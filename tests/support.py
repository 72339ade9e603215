"""A covered database with a daemon, and the few verbs that the tests' stories need."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psycopg

from gmonk.database import connect
from gmonk.install.installer import install
from gmonk.journal.barrier import catch_up

GMONK = str(Path(sys.executable).with_name("gmonk"))
SIMPLE = """
create table t(id int primary key, n int, note text);
insert into t values (1, 100, 'a'), (2, 200, 'b'), (3, 300, 'c');
"""
USER_TABLES = """
select c.oid::regclass::text from pg_class c join pg_namespace n on n.oid = relnamespace
where relkind = 'r' and nspname !~ '^(pg_|information_schema$|gmonk$)'"""


@dataclass
class Answer:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code in (0, 3), self.stderr
        return json.loads(self.stdout)

    @property
    def statuses(self):
        return [action["status"] for action in self.json["actions"]]

    @property
    def applied(self):
        return [f"{action['run']}:{action['seq']}" for action in self.json["actions"] if action["applied"]]

    @property
    def reasons(self):
        return " ".join(action["reason"] or "" for action in self.json["actions"])


def snapshot(dsn):
    """Every user table's rows, as text."""
    with connect(dsn) as conn:
        tables = [row[0] for row in conn.execute(USER_TABLES)]
        return {t: sorted(row[0] for row in conn.execute(f"select format('%s', r.*) from only {t} r")) for t in tables}


class World:
    def __init__(self, dsn, folder):
        self.dsn = dsn
        self.folder = folder
        self.env = {"GMONK_DSN": dsn}
        self.daemon = None
        self.initial = {}

    def start(self, setup=SIMPLE, settings=None):
        """Create the tables, install gmonk and start its daemon."""
        self.write(setup)
        self.initial = self.snapshot()
        with connect(self.dsn) as conn:
            install(conn, settings, patience=5)
        self.start_daemon()
        return self

    def start_daemon(self, *args):
        with (self.folder / "daemon.log").open("ab") as log:
            self.daemon = subprocess.Popen(
                [GMONK, "daemon", *args], env=os.environ | self.env, cwd=self.folder, stdout=log, stderr=log
            )

    def kill_daemon(self):
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()
            self.daemon = None

    def connect(self, run=None, **options):
        tag = {"options": "-c gmonk.run_id=" + run.replace("\\", "\\\\").replace(" ", "\\ ")} if run else {}
        return psycopg.connect(self.dsn, autocommit=True, client_encoding="UTF8", **tag | options)

    def write(self, statement, run=None, params=None, **options):
        """One transaction, by a run or by someone else."""
        with self.connect(run, **options) as conn:
            conn.execute(statement, params)

    def query(self, statement, *params):
        with self.connect() as conn:
            return conn.execute(statement, params or None).fetchall()

    def journal(self, statement, *params):
        """A query on the journal, once it has caught up."""
        with connect(self.dsn) as conn:
            catch_up(conn)
        return self.query(statement, *params)

    def snapshot(self):
        return snapshot(self.dsn)

    def cli(self, *args, **options):
        """The command as a person types it."""
        done = subprocess.run(
            [GMONK, *map(str, args)],
            env=os.environ | self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            **{"input": ""} | options,
        )
        return Answer(done.returncode, done.stdout, done.stderr)

    def spawn(self, *args):
        """The command in the background, for a test that will interrupt it."""
        return subprocess.Popen([GMONK, *args], env=os.environ | self.env, cwd=self.folder, stdout=subprocess.DEVNULL)

    def gmonk(self, *args):
        return self.cli(*args, "--json")
