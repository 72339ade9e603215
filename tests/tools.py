"""Find a program that tests need, installing it if the machine lacks it.

`python -m tests.tools` fetches them all ahead of a test run.
"""

import os
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gmonk.errors import GmonkError
from gmonk.sandbox import packages, server_programs


@dataclass(frozen=True)
class Source:
    debian: str
    conda_forge: str | None = None
    libraries: tuple[str, ...] = ()
    """Debian packages to unpack beside the program for a user who cannot install it."""


SOURCES = {
    "promtool": Source(debian="prometheus", conda_forge="prometheus"),
    "systemd-analyze": Source(debian="systemd"),
    "pgbouncer": Source(debian="pgbouncer", libraries=("libevent-2.1-7", "libc-ares2")),
}


@cache
def tool(name: str) -> Path:
    if found := _find(name):
        return found
    with packages.install_lock():
        if not _find(name):
            _install(name, SOURCES[name])
    if found := _find(name):
        return found
    raise GmonkError(f"The tests need {name}, which could not be installed. Install it and put it on PATH.")


def tool_environment(name: str) -> dict[str, str]:
    """The environment in which an unpacked program finds the libraries that were unpacked with it."""
    libraries = os.pathsep.join(map(str, (packages.cache_dir() / name).glob("usr/lib/*-linux-gnu")))
    return {**os.environ, "LD_LIBRARY_PATH": libraries} if libraries else dict(os.environ)


def _find(name: str) -> Path | None:
    prefix = packages.cache_dir() / name
    folders = [*os.get_exec_path(), "/usr/sbin", prefix / "bin", prefix / "usr/bin", prefix / "usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def _install(name: str, source: Source) -> None:
    prefix = packages.cache_dir() / name
    if source.conda_forge and packages.from_conda_forge(source.conda_forge, prefix):
        return
    if not packages.from_debian(source.debian):
        packages.unpack_from_debian([source.debian, *source.libraries], prefix)


if __name__ == "__main__":
    print(server_programs(), *map(tool, SOURCES), sep="\n")
