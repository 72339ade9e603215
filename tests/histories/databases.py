"""A covered database with its daemon, and a twin, which serve one history after another."""

import secrets
from contextlib import ExitStack

import psycopg
from psycopg.conninfo import make_conninfo

from gmonk.database import connect
from gmonk.install.installer import install
from tests.conftest import drop_database
from tests.histories.twin import INSPECTION, TRACING, Twin, is_ddl
from tests.support import World

SERVER_SETTINGS = {"fsync": "off", "full_page_writes": "off", "jit": "off", "log_min_error_statement": "panic"}


class Databases(ExitStack):
    """The tables' owner is an ordinary role. Without `superuser`, so is gmonk's installer, as on a managed service."""

    def __init__(self, cluster, folder, superuser):
        super().__init__()
        name = f"histories_{secrets.token_hex(4)}"
        self.superuser, self._owner = superuser, f"{name}_owner"
        installer = "postgres" if superuser else f"{name}_installer"
        with psycopg.connect(cluster.dsn, autocommit=True) as admin:
            admin.execute(f"create role {self._owner} login")
            if not superuser:
                admin.execute(f"create role {installer} login createrole replication in role {self._owner}")
            for database in (name, f"{name}_twin"):
                admin.execute(f"create database {database}")
                admin.execute(f"grant create on database {database} to {installer}")
                self.callback(drop_database, cluster, database)
        covered, plain = (make_conninfo(cluster.dsn, dbname=database) for database in (name, f"{name}_twin"))
        self.dsn = make_conninfo(covered, user=installer)
        self._admin, self._twin_admin = self._open(covered), self._open(plain)
        self._admin.execute(INSPECTION)
        self._twin_admin.execute(INSPECTION + TRACING)
        # A session that has ever set gmonk.run_id is marked differently, so the application has one of its own.
        self.application, self.agent = (self._open(covered, user=self._owner) for _ in range(2))
        self.twin = Twin(self._open(plain, user=self._owner))
        self._install()
        self.operator, self.side = (self.enter_context(connect(self.dsn)) for _ in range(2))
        world = World(self.dsn, folder, may_fork=False)
        world.start_daemon()
        self.callback(world.kill_daemon)
        self._schema, self._rows, self._routines = None, None, set()

    def _open(self, dsn, **options):
        conn = psycopg.connect(dsn, autocommit=True, prepare_threshold=None, **options)
        self.callback(conn.close)
        conn.execute("set client_min_messages = error")
        return conn

    def _install(self):
        with connect(self.dsn) as conn:
            install(conn, None, patience=60)

    def prepare(self, history):
        """Give both databases the history's schema and first rows, with as little DDL as will do."""
        changes_schema = is_ddl(repr(history.steps))
        if rebuilding := changes_schema or history.schema != self._schema:
            self._rows, self._routines = None, set()
            for conn in (self._admin, self._twin_admin):
                conn.execute(f"drop schema public cascade; create schema public authorization {self._owner}")
        wanted = [*history.schema * bool(rebuilding), *(r for r in history.routines if r not in self._routines)]
        for conn in (self.application, self.twin.conn) if wanted else ():
            conn.execute(";".join(wanted))
        self._schema = None if changes_schema else history.schema
        self._routines.update(history.routines)
        if rebuilding:
            self._twin_admin.execute("select inspection.trace_tables()")
            if not self.superuser:  # no event trigger has covered the new tables
                self._install()
        elif wanted and not self.superuser:  # as the daemon does within a minute
            self._admin.execute("select gmonk.record_definitions()")
        refill = f"set local session_replication_role = replica; call inspection.empty_tables(); {history.rows}"
        self._admin.execute(refill)
        if history.rows != self._rows:
            self._twin_admin.execute(refill)
            self._rows = history.rows
        self.twin.conn.execute("begin")

    def after_script(self, script, read_rows):
        """What the tables would hold once a superuser had run this output of --sql."""
        text, commit = "\n".join(script.texts()).replace("\\set ON_ERROR_STOP on", "").rsplit(None, 1)
        assert commit == "COMMIT;"
        try:
            self._admin.execute(text)
            return read_rows(self._admin)
        finally:
            self._admin.execute("rollback")

    def finish(self):
        """An open transaction would hold up the next slot's creation, and a reversal keeps its run's lock."""
        self.twin.conn.execute("rollback")
        self.operator.execute("select pg_advisory_unlock_all()")
