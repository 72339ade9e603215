"""The test server in a Docker container, for GMONK_TEST_CONTAINER=postgres:18."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from psycopg.conninfo import make_conninfo
from testcontainers.postgres import PostgresContainer

from gmonk_demo.sandbox import server_programs
from gmonk_demo.sandbox.cluster import DEFAULT_SETTINGS


@dataclass(frozen=True)
class ContainerCluster:
    dsn: str
    port: int

    @property
    def bin(self) -> Path:
        """Clients such as pgbench still run on the host."""
        return server_programs()


@contextmanager
def container_cluster(image: str, settings: Mapping[str, object]) -> Iterator[ContainerCluster]:
    options = " ".join(f"-c {name}={value}" for name, value in {**DEFAULT_SETTINGS, **settings}.items())
    container = PostgresContainer(image, username="postgres", password="postgres", dbname="postgres", driver=None)
    with container.with_env("POSTGRES_HOST_AUTH_METHOD", "trust").with_command(f"postgres {options}"):
        port = int(container.get_exposed_port(5432))
        host = container.get_container_host_ip()
        yield ContainerCluster(make_conninfo(host=host, port=port, user="postgres", dbname="postgres"), port)
