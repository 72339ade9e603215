"""A PostgreSQL cluster in a temporary folder."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from psycopg.conninfo import make_conninfo

from gmonk.errors import GmonkError
from gmonk_demo.sandbox.programs import server_programs

StopMode = Literal["smart", "fast", "immediate"]

DEFAULT_SETTINGS = {
    "wal_level": "logical",
    "max_replication_slots": 64,
    "max_wal_senders": 64,
    "max_prepared_transactions": 16,
    "timezone": "UTC",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def server_account() -> dict[str, Any]:
    """Arguments for `subprocess` that run a server which refuses to be root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Cluster:
    """`with Cluster() as cluster:` starts a server, and afterwards removes it with all its data.

    Logins need no password, so by default the only way in is a socket in a private folder.
    `tcp=True` also opens `port` on 127.0.0.1, to every user of the machine.
    """

    def __init__(
        self, settings: Mapping[str, object] | None = None, *, tcp: bool = False, version: int | None = None
    ) -> None:
        self.bin = server_programs(version)
        # Not under TMPDIR: a socket's path is limited to about 100 bytes, and the server's account must reach it.
        self.directory = Path(tempfile.mkdtemp(prefix="gmonk-", dir="/tmp"))
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        self.port = free_port() if tcp else 5432
        self.dsn = make_conninfo(host=str(self.directory), port=self.port, user="postgres", dbname="postgres")
        self._settings = {
            **DEFAULT_SETTINGS,
            "listen_addresses": "127.0.0.1" if tcp else "",
            "port": self.port,
            "unix_socket_directories": self.directory,
            **(settings or {}),
        }
        if account := server_account():
            os.chown(self.directory, account["user"], account["group"])

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def start(self) -> None:
        if not self.data.exists():
            self._initialise()
        self._run("pg_ctl", "start", "--wait", f"--log={self.log}")

    def stop(self, mode: StopMode = "fast") -> None:
        """`immediate` is a crash: the next start recovers from the WAL."""
        if (self.data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def remove(self) -> None:
        try:
            self.stop("immediate")
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _initialise(self) -> None:
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        with (self.data / "postgresql.conf").open("a") as conf:
            for name, value in self._settings.items():
                quoted = str(value).replace("'", "''")
                conf.write(f"{name} = '{quoted}'\n")

    def _run(self, program: str, *arguments: str) -> None:
        # The caller's PGPORT or PGOPTIONS are meant for another server.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        command = [str(self.bin / program), *arguments, f"--pgdata={self.data}"]
        try:
            subprocess.run(
                command, cwd=self.directory, env=env, capture_output=True, text=True, check=True, **server_account()
            )
        except PermissionError as error:
            raise GmonkError(
                f"The server's account may not run {command[0]}. Set PG_BIN to a copy that every user can read."
            ) from error
        except subprocess.CalledProcessError as error:
            log = self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""
            raise GmonkError(f"{program} failed for the cluster in {self.directory}:\n{error.stderr}{log}") from error
