"""A real PgBouncer before a test's database."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from gmonk_demo.sandbox.cluster import free_port, server_account
from tests.tools import tool

CONFIG = """
[databases]
shop = host={host} port={port} dbname={dbname} user={user}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = any
default_pool_size = 1
log_connections = 0
log_disconnections = 0
"""


@contextmanager
def pgbouncer(dsn, pool_mode="transaction", **settings):
    """The DSN of a PgBouncer whose clients all share one server connection."""
    port = free_port()
    with tempfile.NamedTemporaryFile("w", dir="/tmp", suffix=".ini") as config:
        config.write(CONFIG.format(listen_port=port, **conninfo_to_dict(dsn)))
        config.writelines(f"{name} = {value}\n" for name, value in (settings | {"pool_mode": pool_mode}).items())
        config.flush()
        Path(config.name).chmod(0o644)
        command = [tool("pgbouncer"), config.name]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **server_account()) as process:
            try:
                assert any("process up" in line for line in process.stderr)
                yield make_conninfo(host="127.0.0.1", port=port, user="postgres", dbname="shop")
            finally:
                process.kill()
