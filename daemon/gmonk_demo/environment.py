"""The demo's surroundings: a server, a daemon, a folder with settings, and a way to type commands."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from gmonk.display.screen import line
from gmonk.errors import GmonkError
from gmonk_demo import payments, shop
from gmonk_demo.sandbox import Cluster

GMONK = (sys.executable, "-m", "gmonk")


class Environment:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.folder = folder
        self.ledger = folder / "payments.json"
        self.dsn, self.twin_dsn = (make_conninfo(cluster.dsn, dbname=name) for name in ("shop", "twin"))
        refund = [sys.executable, "-m", payments.__name__, str(self.ledger)]
        settings = {"dsn": self.dsn, "executors": {"billing.refund": {"command": refund}}, "monitor": {"port": 0}}
        (folder / "gmonk.yaml").write_text(json.dumps(settings, indent=2))
        (folder / "gmonk.compensations.json").write_text(json.dumps([payments.COMPENSATION], indent=2))
        with psycopg.connect(cluster.dsn, autocommit=True) as admin:
            admin.execute("CREATE DATABASE shop")
            with psycopg.connect(self.dsn, autocommit=True) as conn:
                shop.create(conn)
            admin.execute("CREATE DATABASE twin TEMPLATE shop")

    def type(self, *words: str) -> None:
        line()
        line(f"$ gmonk {shlex.join(words)}", "bold cyan", wrap=False)
        sys.stdout.flush()
        if status := subprocess.run([*GMONK, *words], cwd=self.folder).returncode:
            raise GmonkError(f"The demo went wrong: gmonk {words[0]} exited with {status}.")


@contextmanager
def environment(keep: bool) -> Iterator[Environment]:
    _forget_the_users_database()
    with ExitStack() as cleanup:
        cluster = cleanup.enter_context(Cluster({"fsync": "off"}))
        folder = Path(tempfile.mkdtemp(prefix="gmonk-demo-"))
        cleanup.callback(shutil.rmtree, folder)
        demo = Environment(cluster, folder)
        demo.type("install")
        line()
        line("$ gmonk daemon &", "bold cyan")
        with (folder / "daemon.log").open("wb") as log:
            daemon = subprocess.Popen(
                [*GMONK, "daemon"], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        cleanup.callback(daemon.wait)
        cleanup.callback(daemon.kill)
        yield demo
        if keep:
            cleanup.pop_all()
            _say_how_to_go_on(demo, cluster, daemon.pid)


def _forget_the_users_database() -> None:
    """PGHOSTADDR or GMONK_DSN would otherwise point the demo's agent and commands at a real server."""
    for name in list(os.environ):
        if name.startswith(("PG", "GMONK_")) and name not in ("PG_BIN", "GMONK_PG_VERSION"):
            del os.environ[name]


def _say_how_to_go_on(demo: Environment, cluster: Cluster, daemon: int) -> None:
    server = (cluster.data / "postmaster.pid").read_text().split()[0]
    folders = shlex.join(map(str, (demo.folder, cluster.directory)))
    line()
    line("The server and the daemon are still running. To look around:")
    line(shlex.join([str(cluster.bin / "psql"), demo.dsn]), "cyan", 2, wrap=False)
    line(f"cd {shlex.quote(str(demo.folder))} && {shlex.join(GMONK)} runs", "cyan", 2, wrap=False)
    line("To remove them:")
    line(f"kill {daemon}; kill -QUIT {server}; sleep 1; rm -rf {folders}", "cyan", 2, wrap=False)
