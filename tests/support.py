"""A covered database with a daemon, and the few verbs that the tests' stories need."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psycopg

from gmonk.database import connect
from gmonk.install.installer import install
from gmonk.journal.barrier import catch_up
from tests.forked import Forked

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


def snapshot_on(conn):
    """Every user table's rows, as text."""
    tables = [row[0] for row in conn.execute(USER_TABLES)]
    return {t: sorted(row[0] for row in conn.execute(f"select format('%s', r.*) from only {t} r")) for t in tables}


class World:
    def __init__(self, dsn, folder, may_fork=True):
        self.dsn = dsn
        self.may_fork = may_fork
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

    @property
    def forks(self):
        """A test that sets variables gets a new interpreter, which may read them as it starts."""
        return self.may_fork and self.env.keys() == {"GMONK_DSN"}

    def start_daemon(self, *args):
        path = self.folder / "daemon.log"
        with path.open("ab") as log:
            if self.forks:
                self.daemon = Forked([GMONK, "daemon", *args], os.environ | self.env, self.folder, path, path)
                return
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
        with connect(self.dsn) as conn:
            return snapshot_on(conn)

    def cli(self, *args, **options):
        """The command as a person types it."""
        command = [GMONK, *map(str, args)]
        if self.forks and not options and "--" not in args:
            return self._forked_cli(command)
        done = subprocess.run(
            command,
            env=os.environ | self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            **{"input": ""} | options,
        )
        return Answer(done.returncode, done.stdout, done.stderr)

    def _forked_cli(self, command):
        with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
            process = Forked(command, os.environ | self.env, self.folder, stdout.name, stderr.name)
            try:
                return Answer(process.wait(timeout=120), stdout.read(), stderr.read())
            finally:
                process.kill()

    def spawn(self, *args):
        """The command in the background, for a test that will interrupt it."""
        return subprocess.Popen([GMONK, *args], env=os.environ | self.env, cwd=self.folder, stdout=subprocess.DEVNULL)

    def gmonk(self, *args):
        return self.cli(*args, "--json")
